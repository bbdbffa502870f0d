/* cuMemAlloc, its pitched form and cuMemFree, from pieces. */
#include "client/shim/swap/allocate.h"

#include "client/shim/books.h"
#include "client/shim/callback.h"
#include "client/shim/hooks.h"
#include "client/shim/swap/calls.h"
#include "client/shim/swap/gate.h"
#include "client/shim/swap/hooks.h"
#include "client/shim/swap/retired.h"
#include "common/bytes.h"
#include "common/clock.h"

enum { PITCH_ALIGNMENT = 512, CALLBACK_WAIT_MS = 5 };

CUresult serve(struct heap *heap, uint64_t size, CUdeviceptr *address) {
    SPARE_CAPTURES;
    const int device = heap->context.device;
    uint64_t given = 0;
    if (retired_reap(device, &given)) {
        CUresult result = heap_allocate(heap, size, IF_SPARE, address);
        if (result != CUDA_ERROR_OUT_OF_MEMORY)
            return result;
        given = 0;
        for (unsigned round = 0; retired_reap(device, &given) && given < size; round++)
            poll_pause(round);
        if ((result = gate_step_in(true)) != CUDA_SUCCESS)
            return result;
    }
    return heap_allocate(heap, size, NEEDED, address);
}

/* NULL if the current context's blocks are not served. */
static struct heap *current_heap(void) {
    struct context context;
    if (!context_find(NULL, &context) || !swap_serves(context.device))
        return NULL;
    served_lock();
    struct heap *heap = heap_of_context(&context);
    served_unlock();
    return heap;
}

CUresult swap_allocate(const struct call *call, CUdeviceptr *address, size_t size) {
    struct heap *heap = address && size_is_chargeable(size) ? current_heap() : NULL;
    if (!heap)
        return on_allocate(call, address, size);
    const CUresult result = captures_object();
    return result ? result : serve(heap, size, address);
}

CUresult swap_allocate_rows(const struct call *call, CUdeviceptr *address, size_t *pitch,
                            size_t width, size_t height, word element_size) {
    const unsigned element = (unsigned)element_size;
    uint64_t size = 0;
    const bool is_valid =
        address && pitch && (element == 4 || element == 8 || element == 16) &&
        size_is_chargeable(width) &&
        !__builtin_mul_overflow(align_up(width, PITCH_ALIGNMENT), height, &size) &&
        size_is_chargeable(size);
    struct heap *heap = is_valid ? current_heap() : NULL;
    if (!heap)
        return on_allocate_rows(call, address, pitch, width, height);
    CUresult result = captures_object();
    if (result == CUDA_SUCCESS && (result = serve(heap, size, address)) == CUDA_SUCCESS)
        *pitch = align_up(width, PITCH_ALIGNMENT);
    return result;
}

/* ---- Freeing, which wakes nothing ---- */

struct served *take_for_free(CUdeviceptr address, bool *is_served) {
    served_lock();
    struct served *block = served_at(address);
    *is_served = block;
    if (block && block->is_live && block->span.start == address)
        served_set_live(block, false);
    else
        block = NULL;
    served_unlock();
    return block;
}

/* The driver's free waits for the device, and programs rely on that. */
static CUresult await_users(struct served *block) {
    const struct heap *heap = block->heap;
    unsigned long long current;
    served_lock();
    const bool is_private = !heap->pool && !heap->peers;
    served_unlock();
    const bool is_own = is_private && cuda.context_id(NULL, &current) == CUDA_SUCCESS &&
                        current == heap->context.id;
    const CUresult result = drain_begin(&block->drain, is_own ? &heap->context : NULL);
    block->needs_drain = result != CUDA_SUCCESS;
    if (result == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
        return CUDA_SUCCESS;
    if (result != CUDA_SUCCESS || !is_in_callback())
        return result ? result : drain_wait(&block->drain, TIME_NEVER);
    /* A kernel may wait for a thread that needs the framework's lock. The block can go later. */
    drain_wait(&block->drain, clock_ms() + CALLBACK_WAIT_MS);
    return CUDA_SUCCESS;
}

CUresult swap_free(const struct call *call, CUdeviceptr address) {
    served_lock();
    bool is_served = served_at(address);
    served_unlock();
    if (!is_served)
        return on_free(call, address);
    CUresult result = captures_object();
    struct served *block = result ? NULL : take_for_free(address, &is_served);
    if (!block)
        return result ? result : CUDA_ERROR_INVALID_VALUE;
    const int device = block->heap->context.device;
    result = await_users(block);
    retire(block);
    retired_reap(device, &(uint64_t){0});
    return result;
}
