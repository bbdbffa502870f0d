/* Contexts: all must be known to a drain, and peer access does not cover mapped memory by itself.
 */
#include "client/shim/capture.h"
#include "client/shim/hooks.h"
#include "client/shim/swap/calls.h"
#include "client/shim/swap/heap.h"
#include "client/shim/swap/holds.h"
#include "client/shim/swap/hooks.h"
#include "client/shim/tend.h"

static CUresult create(const struct call *call, word device) {
    CUresult result = call_driver(call);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        result = call_again_with_room(call, (int)device);
    if (result == CUDA_SUCCESS && !context_find(NULL, &(struct context){0}))
        hold_awake("it has a context whose work cannot be followed");
    return result;
}

CUresult swap_create_context(const struct call *call) {
    return create(call, call->words[2]);
}

CUresult swap_create_context_v3(const struct call *call) {
    return create(call, call->words[4]);
}

CUresult swap_create_context_v4(const struct call *call) {
    return create(call, call->words[3]);
}

/* The engine may be copying in that very context. */
CUresult swap_end_context(const struct call *call) {
    library->pause_callbacks(false);
    upkeep_lock();
    library->swap->stop_moves();
    const CUresult result = call_driver(call);
    library->swap->resume_moves();
    upkeep_unlock();
    library->resume_callbacks();
    end_lost_blocks();
    return result;
}

/* Access is by device, and another context there may have it too. So it is never taken back. */
CUresult swap_enable_peer(const struct call *call, CUcontext peer) {
    CUresult result = on_enable_peer(call);
    struct context own, other;
    if (result != CUDA_SUCCESS || !context_find(NULL, &own) || !context_find(peer, &other) ||
        !swap_serves(other.device))
        return result;
    SPARE_CAPTURES;
    served_lock();
    struct heap *heap = heap_of_context(&other);
    result = heap ? heap_add_peer(heap, own.device) : CUDA_ERROR_OUT_OF_MEMORY;
    served_unlock();
    return result;
}
