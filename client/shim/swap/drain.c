#include "client/shim/swap/drain.h"

#include <sched.h>
#include <stdlib.h>

#include "client/shim/capture.h"
#include "client/shim/swap/calls.h"
#include "common/bytes.h"
#include "common/clock.h"

enum { YIELDS = 2, PAUSE_US_MAX = 500 };

/* It is used only under the upkeep lock, so its context cannot end meanwhile. */
struct drain_event {
    struct drain_event *next;
    struct context context;
    CUevent handle;
};

/* The calling thread may have no context. */
static CUresult call_on(const struct drain_event *event, PFN_cuEventQuery_v2000 function) {
    if (!event->handle || context_has_ended(&event->context))
        return CUDA_SUCCESS;
    CUresult result = cuda.context_push(event->context.handle);
    if (result == CUDA_SUCCESS) {
        result = function(event->handle);
        cuda.context_pop(&(CUcontext){NULL});
    }
    return result;
}

static void drop_first(struct drain *drain) {
    struct drain_event *event = drain->events;
    call_on(event, driver.event_destroy);
    drain->events = event->next;
    free(event);
}

static CUresult record(struct drain *drain, const struct context *context, const CUstream *stream) {
    if (context_has_ended(context))
        return CUDA_SUCCESS;
    struct drain_event *event = malloc(sizeof *event);
    CUresult result = event ? cuda.context_push(context->handle) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result != CUDA_SUCCESS) {
        free(event);
        return result;
    }
    *event = (struct drain_event){drain->events, *context, NULL};
    drain->events = event;
    if ((result = driver.event_create(&event->handle, CU_EVENT_DISABLE_TIMING)) == CUDA_SUCCESS)
        result = stream ? driver.event_record(event->handle, *stream)
                        : driver.record_context(context->handle, event->handle);
    cuda.context_pop(&(CUcontext){NULL});
    return result;
}

/* The runtime may have started one by a private call. Its event covers its green contexts too. */
static CUresult meet_primary(int device) {
    unsigned flags;
    int is_active = 0;
    CUcontext handle;
    CUresult result = driver.primary_state(device, &flags, &is_active);
    if (result != CUDA_SUCCESS || !is_active ||
        (result = driver.primary_retain(&handle, device)) != CUDA_SUCCESS)
        return result;
    result = context_find(handle, &(struct context){0}) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
    driver.primary_release(device);
    return result;
}

static CUresult record_all(struct drain *drain) {
    CUresult result = CUDA_SUCCESS;
    for (int device = 0; result == CUDA_SUCCESS && device_exists(device); device++)
        result = meet_primary(device);
    struct context each;
    for (unsigned long long id = 0; result == CUDA_SUCCESS && context_from(id, &each);
         id = each.id + 1)
        result = record(drain, &each, NULL);
    return result;
}

static CUresult unlock_with(struct drain *drain, CUresult result) {
    while (result != CUDA_SUCCESS && drain->events)
        drop_first(drain);
    upkeep_unlock();
    return result;
}

CUresult drain_begin(struct drain *drain, const struct context *context) {
    SPARE_CAPTURES;
    upkeep_lock();
    return unlock_with(drain, is_capturing() ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
                              : context      ? record(drain, context, NULL)
                                             : record_all(drain));
}

CUresult drain_begin_on(struct drain *drain, const struct context *context, CUstream stream) {
    SPARE_CAPTURES;
    upkeep_lock();
    return unlock_with(drain, record(drain, context, &stream));
}

static CUresult query(struct drain *drain) {
    CUresult result = CUDA_SUCCESS;
    upkeep_lock();
    while (drain->events && (result = call_on(drain->events, driver.event_query)) == CUDA_SUCCESS)
        drop_first(drain);
    upkeep_unlock();
    return result;
}

CUresult drain_query(struct drain *drain) {
    SPARE_CAPTURES;
    return query(drain);
}

void poll_pause(unsigned round) {
    if (round < YIELDS)
        sched_yield();
    else
        sleep_us((long)min_u64((uint64_t)round * round * round * 4, PAUSE_US_MAX));
}

CUresult drain_wait(struct drain *drain, uint64_t deadline_ms) {
    SPARE_CAPTURES;
    CUresult result;
    for (unsigned round = 0;
         (result = query(drain)) == CUDA_ERROR_NOT_READY && clock_ms() < deadline_ms; round++)
        poll_pause(round);
    return result;
}

void drain_drop(struct drain *drain) {
    if (!drain->events)
        return;
    SPARE_CAPTURES;
    upkeep_lock();
    while (drain->events)
        drop_first(drain);
    upkeep_unlock();
}
