#include "client/shim/capture.h"

#include <pthread.h>

#include "client/shim/hooks.h"
#include "client/shim/start.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int captures;

void upkeep_lock(void) {
    pthread_mutex_lock(&lock);
}

void upkeep_unlock(void) {
    pthread_mutex_unlock(&lock);
}

bool is_capturing(void) {
    return captures > 0;
}

static void count_end(void) {
    captures--;
    library->resume_callbacks();
    library->observe_capture(false);
}

CUresult on_begin_capture(const struct call *call) {
    library->observe_capture(true);
    library->pause_callbacks(true);
    upkeep_lock();
    captures++;
    upkeep_unlock();
    const CUresult result = call_driver(call);
    if (result != CUDA_SUCCESS)
        count_end();
    return result;
}

bool capture_ends_with(CUresult result) {
    return result == CUDA_SUCCESS || result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED ||
           result == CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
}

CUresult on_end_capture(const struct call *call) {
    const CUresult result = call_driver(call);
    if (capture_ends_with(result))
        count_end();
    return result;
}
