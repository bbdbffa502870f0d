#include "client/shim/tend.h"

#include "client/shim/cache.h"
#include "client/shim/capture.h"
#include "client/shim/hooks.h"
#include "client/shim/pools.h"
#include "client/shim/start.h"
#include "client/shim/swap/retired.h"
#include "client/shim/work.h"
#include "common/bytes.h"

/* Not every end of a context passes a hook, since the runtime has private calls too. */
bool end_lost_blocks(void) {
    bool has_found = false;
    for (struct context context; contexts_take_ended(&context); has_found = true) {
        cache_end_with(&context);
        blocks_end_with(&context);
        served_end_with(&context);
        books_shrink(context.device);
    }
    return has_found;
}

/* The steps, cheapest first, each only for what is still wanted. Returns the bytes given back. */
static uint64_t relieve(int device, uint64_t wanted) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    const bool is_relaxed = cuda.exchange_capture_mode(&mode) == CUDA_SUCCESS;
    uint64_t given = pools_settle(device, false);
    given += served_shrink(device);
    given += cache_evict(device, excess(wanted, given));
    given += books_shrink(device);
    if (given < wanted)
        given += pools_settle(device, true);
    if (is_relaxed)
        cuda.exchange_capture_mode(&mode);
    return given;
}

void tend(int device, uint64_t wanted) {
    end_lost_blocks();
    uint64_t given = relieve(device, wanted);
    /* What was freed on a stream is kept until the host has seen that complete. */
    if (given < wanted && (pools_have_unused(device) || retired_reap(device, &given)) &&
        work_await(device, false))
        relieve(device, excess(wanted, given));
}

bool give_back(int device) {
    bool has_given = end_lost_blocks();
    for (int each = 0; device_exists(each); each++)
        if (device < 0 || each == device)
            has_given |= relieve(each, UINT64_MAX) > 0;
    return has_given;
}

CUresult on_retain_context(const struct call *call, CUcontext *context, CUdevice device) {
    (void)context;
    const CUresult result = call_driver(call);
    return result == CUDA_ERROR_OUT_OF_MEMORY ? call_again_with_room(call, device) : result;
}

CUresult on_end_context(const struct call *call) {
    library->pause_callbacks(false);
    upkeep_lock();
    const CUresult result = call_driver(call);
    upkeep_unlock();
    library->resume_callbacks();
    end_lost_blocks();
    return result;
}
