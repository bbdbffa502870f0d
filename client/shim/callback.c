#include "client/shim/callback.h"

#include <pthread.h>

#include "client/shim/start.h"
#include "client/shim/work.h"

static _Atomic pthread_t thread; /* while it is in a callback */

/* Only that thread uses these. */
static bool has_context;
static struct list deferred = LIST_INIT(deferred);

bool is_in_callback(void) {
    return pthread_equal(thread, pthread_self());
}

/* With no context of its own, the runtime would make one on the first GPU. Kernels are waited for
 * here, so that few are left to wait for under the framework's lock. */
void callback_enter(int device, bool is_to_free) {
    struct context context;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    cuda.exchange_capture_mode(&mode);
    has_context = context_on(device, &context) && cuda.context_push(context.handle) == CUDA_SUCCESS;
    if (is_to_free)
        work_await(device, true);
    thread = pthread_self();
}

static void free_deferred(void) {
    work_await(-1, true);
    library->begin_drain(true);
    for (struct block *block; (block = LIST_POP(&deferred, struct block, by_age));) {
        if (block_free_in_driver(block))
            block_end(block);
        else
            block_add(block);
    }
    library->end_drain();
}

void callback_leave(void) {
    thread = 0;
    if (has_context)
        cuda.context_pop(&(CUcontext){NULL});
    if (!list_is_empty(&deferred))
        free_deferred();
}

/* A free waits for all kernels, and one of those may wait for what the program has yet to launch.
 */
bool callback_defer_free(struct block *block) {
    if (!is_in_callback() || !block->context.handle)
        return false;
    list_append(&deferred, &block->by_age);
    return true;
}

/* An unmap waits for nothing. PyTorch waits only for the stream that allocated the memory, though
 * others, of any GPU, may still read it: it counts on that stream being the next to use it. */
void callback_before_unmap(void) {
    if (is_in_callback())
        work_await(-1, true);
}
