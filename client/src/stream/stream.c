#include "client/src/stream/stream.h"

#include <pthread.h>
#include <stdlib.h>

#include "client/src/stream/context.h"
#include "client/src/stream/gate.h"
#include "client/src/stream/registry.h"
#include "common/bytes.h"
#include "common/clock.h"

struct stream *stream_new(gpu_stream handle, uint64_t key, gpu_context context) {
    struct stream *stream = malloc(sizeof *stream);
    if (stream)
        *stream = (struct stream){.timeline = {.epoch = 1, .references = 1},
                                  .handle = handle,
                                  .key = key,
                                  .context = context,
                                  .lock = PTHREAD_MUTEX_INITIALIZER};
    return stream;
}

void stream_free(struct stream *stream) {
    if (stream->events[0].event) {
        struct gpu_scope scope;
        gpu_enter(&scope, stream->context);
        for (size_t i = 0; i < STREAM_EVENTS && stream->events[i].event; i++)
            gpu_event_destroy(stream->events[i].event);
        gpu_leave(&scope);
    }
    free(stream);
}

/* With the lock held. The context took its work and its events with it. */
static void settle_if_ended(struct stream *stream) {
    if (!gpu_context_has_ended(stream->context))
        return;
    atomic_store(&stream->timeline.completed, UINT64_MAX);
    stream->oldest = stream->recorded = 0;
    stream->failure = 0;
}

/* With the lock held, before another try. A shortage passes, where a fault does not. */
static void forget_shortage(struct stream *stream) {
    if (stream->failure == GPU_OUT_OF_MEMORY)
        stream->failure = 0;
}

static void enter(struct stream *stream, struct gpu_scope *scope) {
    gpu_enter(scope, stream->context);
    pthread_mutex_lock(&stream->lock);
    stream->open_number = 0;
    settle_if_ended(stream);
    if (stream->lazy || !stream->owes_event) /* or only a free can bring the event */
        forget_shortage(stream);
}

static void leave(struct stream *stream, const struct gpu_scope *scope) {
    settle_if_ended(stream);
    pthread_mutex_unlock(&stream->lock);
    gpu_leave(scope);
}

static unsigned ring_position(const struct stream *stream, unsigned age) {
    return (stream->oldest + age) % STREAM_EVENTS;
}

static int record_event(const struct stream *stream, gpu_event event) {
    return stream->is_wide ? contexts_record(event, stream->context)
                           : gpu_event_record(event, stream->handle);
}

/* With the ring full the newest event is recorded again, which only makes its fence later. */
static unsigned next_position(const struct stream *stream) {
    return ring_position(stream, stream->recorded - (stream->recorded == STREAM_EVENTS));
}

static void record_as(struct stream *stream, uint64_t number) {
    const bool is_full = stream->recorded == STREAM_EVENTS;
    const unsigned position = next_position(stream);
    gpu_event *event = &stream->events[position].event;
    gpu_event created;
    if (!stream->failure && !*event && (stream->failure = gpu_event_create(&created)) == 0)
        *event = created;
    stream->owes_event = stream->failure || (stream->failure = record_event(stream, *event));
    if (stream->owes_event)
        return;
    stream->events[position].number = number;
    stream->recorded += !is_full;
}

/* The epoch moves before the event is recorded. So a lazy free that read the old number had queued
 * its work before the event, and one that comes later reads the new number. */
static uint64_t close_epoch(struct stream *stream) {
    return atomic_fetch_add(&stream->timeline.epoch, 1);
}

static int record_in_scope(struct stream *stream, uint64_t *fence_number) {
    pthread_mutex_lock(&stream->lock);
    stream->open_number = 0;
    *fence_number = close_epoch(stream);
    forget_shortage(stream);
    record_as(stream, *fence_number);
    stream->will_record = stream->lazy;
    if (stream->failure)
        settle_if_ended(stream);
    const int status = stream->failure;
    pthread_mutex_unlock(&stream->lock);
    return status;
}

int stream_record(struct stream *stream, struct fence *fence) {
    struct gpu_scope scope;
    gpu_enter(&scope, stream->context);
    fence->timeline = &stream->timeline;
    const int status = record_in_scope(stream, &fence->number);
    gpu_leave(&scope);
    return status;
}

static void open_newest(struct stream *stream) {
    stream->open_event = stream->events[next_position(stream)].event;
    stream->open_number = stream->events[next_position(stream)].number;
}

int stream_record_for_hit(struct stream *stream, uint64_t *fence_number) {
    pthread_mutex_lock(&stream->lock);
    stream->open_number = 0;
    bool needs_scope = !stream->events[next_position(stream)].event || stream->failure;
    if (!needs_scope) {
        *fence_number = close_epoch(stream);
        record_as(stream, *fence_number);
        stream->will_record = stream->lazy;
        needs_scope = stream->failure == GPU_NONE_CURRENT;
        if (needs_scope)
            stream->failure = 0;
        else if (stream->recorded == STREAM_EVENTS && !stream->failure)
            open_newest(stream);
    }
    int status = stream->failure;
    pthread_mutex_unlock(&stream->lock);
    if (!needs_scope)
        return status;
    struct fence fence;
    status = stream_record(stream, &fence);
    *fence_number = fence.number;
    return status;
}

int stream_record_legacy_for_hit(struct stream *stream, uint64_t *fence_number) {
    if (!gate_enter(GATE_LEGACY))
        return GPU_NOT_READY;
    bool is_capturing;
    int status = gpu_stream_is_capturing(stream->handle, &is_capturing);
    if (status == 0)
        status = is_capturing ? GPU_NOT_READY : stream_record_for_hit(stream, fence_number);
    gate_leave();
    return status;
}

int stream_record_legacy(struct stream *stream, struct fence *fence) {
    if (!gate_enter(GATE_LEGACY))
        return GPU_NOT_READY;
    struct gpu_scope scope;
    bool is_capturing;
    gpu_enter(&scope, stream->context);
    int status = gpu_stream_is_capturing(stream->handle, &is_capturing);
    fence->timeline = &stream->timeline;
    if (status == 0)
        status = is_capturing ? GPU_NOT_READY : record_in_scope(stream, &fence->number);
    gpu_leave(&scope);
    gate_leave();
    return status;
}

int stream_fence(struct stream *stream, struct fence *fence) {
    *fence = (struct fence){&stream->timeline, atomic_load(&stream->timeline.epoch)};
    /* Still lazy after the epoch was read, so a detach has yet to record it. */
    return atomic_load(&stream->lazy) ? 0 : stream_record(stream, fence);
}

struct fence stream_fence_while_lazy(struct stream *stream) {
    pthread_mutex_lock(&stream->lock);
    const uint64_t number = atomic_load(&stream->timeline.epoch) - !stream->will_record;
    pthread_mutex_unlock(&stream->lock);
    return (struct fence){&stream->timeline, number};
}

int stream_failure(struct stream *stream) {
    pthread_mutex_lock(&stream->lock);
    const int failure = stream->failure;
    pthread_mutex_unlock(&stream->lock);
    return failure;
}

/* Its handle may be gone. A capture that we could not see refuses the event, and then ends. */
static void record_wide(struct stream *stream) {
    if (stream->failure || !gpu_can_record_context())
        return;
    record_as(stream, close_epoch(stream));
    if (stream->failure == GPU_CAPTURE_FORBIDS) {
        stream->failure = 0;
        gate_notice_capture(stream);
    }
}

static void record_lazily(struct stream *stream) {
    if (stream->is_wide) {
        record_wide(stream);
        return;
    }
    /* Captures on a lazy stream should be announced. This catches most that were not. */
    bool capturing = false;
    if (stream->failure || !atomic_load(&stream->lazy) ||
        (stream->failure = gpu_stream_is_capturing(stream->handle, &capturing)) || capturing)
        return;
    const uint64_t number = close_epoch(stream);
    /* An event takes a moment to complete even on an idle stream, and the caller wants it now. */
    if (!stream->is_twin && gpu_stream_query(stream->handle) == 0) {
        atomic_store(&stream->timeline.completed, number);
        stream->oldest = stream->recorded = 0;
        stream->owes_event = false;
    } else {
        record_as(stream, number);
    }
}

void stream_record_if_lazy(struct stream *stream) {
    if (!atomic_load(&stream->lazy))
        return;
    struct gpu_scope scope;
    enter(stream, &scope);
    record_lazily(stream);
    leave(stream, &scope);
}

static bool is_recorded(struct fence fence) {
    return fence.number < atomic_load(&fence.timeline->epoch) &&
           !stream_of(fence.timeline)->owes_event;
}

/* Enters the stream, with an event recorded for the fence if that is possible now. */
static void enter_recorded(struct fence fence, struct gpu_scope *scope) {
    struct stream *stream = stream_of(fence.timeline);
    const bool may_record =
        !is_recorded(fence) && (stream->is_wide ? contexts_enter_gate() : gate_enter(GATE_RECORD));
    enter(stream, scope);
    if (!may_record)
        return;
    if (!is_recorded(fence))
        record_lazily(stream);
    gate_leave();
}

static void poll_stream(struct fence fence) {
    struct stream *stream = stream_of(fence.timeline);
    struct gpu_scope scope;
    enter_recorded(fence, &scope);
    while (stream->recorded > 0 && !stream->failure && !fence_is_complete(fence)) {
        const int status = gpu_event_query(stream->events[stream->oldest].event);
        if (status != 0) {
            stream->failure = status == GPU_NOT_READY ? 0 : status;
            break;
        }
        atomic_store(&stream->timeline.completed, stream->events[stream->oldest].number);
        stream->oldest = --stream->recorded ? ring_position(stream, 1) : 0;
    }
    leave(stream, &scope);
}

bool fences_poll(const struct fence_set *set) {
    bool complete = true;
    for (unsigned i = 0; i < set->count; i++) {
        if (!fence_is_complete(set->fences[i]))
            poll_stream(set->fences[i]);
        complete &= fence_is_complete(set->fences[i]);
    }
    return complete;
}

bool fences_have_failed(const struct fence_set *set) {
    for (unsigned i = 0; i < set->count; i++)
        if (!fence_is_complete(set->fences[i]) &&
            stream_failure(stream_of(set->fences[i].timeline)))
            return true;
    return false;
}

bool fences_are_recorded(const struct fence_set *set) {
    for (unsigned i = 0; i < set->count; i++)
        if (!is_recorded(set->fences[i]))
            return false;
    return true;
}

static void synchronize_for(struct stream *stream) {
    if (!contexts_enter_gate())
        return;
    const uint64_t number = close_epoch(stream);
    const int status = streams_synchronize();
    gate_leave();
    pthread_mutex_lock(&stream->lock);
    if (status != 0)
        stream->failure = status;
    else if (number > atomic_load(&stream->timeline.completed))
        atomic_store(&stream->timeline.completed, number);
    pthread_mutex_unlock(&stream->lock);
}

void fences_force(const struct fence_set *set) {
    for (unsigned i = 0; i < set->count; i++) {
        const struct fence fence = set->fences[i];
        if (!fence_is_complete(fence) && stream_of(fence.timeline)->is_wide &&
            !gpu_can_record_context())
            synchronize_for(stream_of(fence.timeline));
    }
}

bool fences_await(const struct fence_set *set, uint64_t deadline_ms) {
    fences_force(set);
    for (uint64_t pause_us = 20; !fences_poll(set); pause_us = min_u64(2 * pause_us, 1000)) {
        if (clock_ms() >= deadline_ms || fences_have_failed(set))
            return false;
        sleep_us((long)pause_us);
    }
    return true;
}

static int order_before(struct fence fence, gpu_stream waiter, gpu_context context) {
    struct stream *stream = stream_of(fence.timeline);
    struct gpu_scope scope, waiter_scope;
    enter_recorded(fence, &scope);
    int status = fence_is_complete(fence) ? 0 : stream->failure ? stream->failure : GPU_NOT_READY;
    for (unsigned age = 0; status == GPU_NOT_READY && age < stream->recorded; age++) {
        const unsigned position = ring_position(stream, age);
        if (stream->events[position].number >= fence.number) {
            gpu_enter(&waiter_scope, context);
            status = gpu_stream_wait(waiter, stream->events[position].event);
            gpu_leave(&waiter_scope);
        }
    }
    leave(stream, &scope);
    return status;
}

int fences_order_before(const struct fence_set *set, gpu_stream waiter, gpu_context context) {
    int status = 0;
    fences_force(set);
    for (unsigned i = 0; i < set->count && status == 0; i++)
        status = order_before(set->fences[i], waiter, context);
    return status;
}
