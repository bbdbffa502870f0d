#include "client/shim/work.h"

#include <pthread.h>

#include "client/shim/swap/calls.h"
#include "client/shim/swap/drain.h"
#include "common/clock.h"

enum { WAIT_MS = 500 };

static bool has_events;

static void find_calls(void) {
    has_events = shim_mode() == SHIM_SWAP ? driver.record_context != NULL : !swap_calls_find();
}

/* It holds up nothing, even behind a kernel that never ends. */
static CUresult await_events(int device, bool is_patient) {
    struct context context;
    const bool is_one = context_on(device, &context);
    struct drain drain = {0};
    CUresult result;
    for (unsigned round = 0; (result = drain_begin(&drain, is_one ? &context : NULL)) ==
                                 CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED &&
                             is_patient;
         round++)
        poll_pause(round);
    if (result == CUDA_SUCCESS)
        result = drain_wait(&drain, is_patient ? TIME_NEVER : clock_ms() + WAIT_MS);
    drain_drop(&drain);
    return result;
}

/* A capture would not survive this, and so cannot begin until it is over. */
static bool synchronize(int device, bool is_patient) {
    if (!library->begin_drain(is_patient))
        return false;
    struct context each;
    for (unsigned long long id = 0; context_from(id, &each); id = each.id + 1) {
        if ((device >= 0 && each.device != device) || context_has_ended(&each) ||
            cuda.context_push(each.handle) != CUDA_SUCCESS)
            continue;
        cuda.context_synchronize();
        cuda.context_pop(&(CUcontext){NULL});
    }
    library->end_drain();
    return true;
}

/* A driver from before CUDA 12.5 has no events for a whole context. */
bool work_await(int device, bool is_patient) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_calls);
    const CUresult result =
        has_events ? await_events(device, is_patient) : CUDA_ERROR_NOT_SUPPORTED;
    return result == CUDA_SUCCESS ||
           (result != CUDA_ERROR_NOT_READY && synchronize(device, is_patient));
}
