/* The streams that the process uses, and the CUDA events behind their timelines.
 *
 * A stream that we know nothing about may be destroyed at any time, so it is known by its id and an
 * event is recorded at each free. One that is sure to last is lazy: a free need only note the
 * timeline's epoch, and an event is recorded when the block is wanted elsewhere.
 *
 * A stream may have twins: further timelines under the same handle, which are always lazy. The
 * events of a wide one stand for all the work in the process's contexts. */
#pragma once

#include <pthread.h>

#include "client/src/base/fence.h"
#include "client/src/gpu/gpu.h"
#include "common/map.h"

enum { STREAM_EVENTS = 8 };

struct stream {
    struct timeline timeline;
    gpu_stream handle;
    uint64_t key;        /* never used for another stream */
    gpu_context context; /* once that has ended, all the stream's fences are complete */
    bool is_twin, is_wide;
    atomic_bool lazy, owes_event; /* the second: for an epoch that is closed */
    atomic_uint home;             /* the arena of a lazy stream */

    /* While the ring is full and nobody looks at it, a hit records its newest event again under the
     * same number, with no lock. The number is 0 otherwise. */
    _Atomic uint64_t open_number;
    _Atomic(gpu_event) open_event;

    pthread_mutex_t lock; /* for the rest */
    bool will_record;     /* it is lazy, or its detach has yet to record */
    int failure;          /* the first; no fence completes after it, unless it was a shortage */
    struct {
        gpu_event event;
        uint64_t number;
    } events[STREAM_EVENTS]; /* a ring of those recorded and not yet seen complete */
    unsigned oldest, recorded;

    struct map_entry by_key, by_handle; /* in the registry; by handle only while attached */
};

static inline struct stream *stream_of(struct timeline *timeline) {
    return CONTAINER_OF(timeline, struct stream, timeline);
}

/* It comes with one reference. NULL if memory runs out. */
struct stream *stream_new(gpu_stream handle, uint64_t key, gpu_context context);
void stream_free(struct stream *stream);

/* A fence for the work now on the stream, which the caller knows to exist and not to be capturing.
 * Returns 0, or the stream's first CUDA error. */
int stream_record(struct stream *stream, struct fence *fence);
/* The same for a hit, which has just found the stream alive. It needs no scope, unless it must
 * make an event. */
int stream_record_for_hit(struct stream *stream, uint64_t *fence_number);
/* A cheaper try at the same, which holds no lock. Whoever looks at the events ends the number
 * first, so if it still stands after the record, they will all see that record. */
ALWAYS_INLINE bool stream_record_again(const struct stream *stream, uint64_t *fence_number) {
    const uint64_t number = *fence_number = stream->open_number;
    return number && gpu_event_record(stream->open_event, stream->handle) == 0 &&
           stream->open_number == number;
}
/* As stream_record(), for the legacy stream, where the event also orders the blocking streams.
 * Returns GPU_NOT_READY while one of those may be capturing. */
int stream_record_legacy(struct stream *stream, struct fence *fence);
/* The same for a hit, which has just found the stream's context current. */
int stream_record_legacy_for_hit(struct stream *stream, uint64_t *fence_number);
/* As stream_record(), but without a CUDA call if the stream is lazy. */
int stream_fence(struct stream *stream, struct fence *fence);

/* A fence for all that a stream was given while it was lazy, even if it is gone now. */
struct fence stream_fence_while_lazy(struct stream *stream);
int stream_failure(struct stream *stream);

/* For whoever has just opened the first capture at the gate; on a wide stream, only if no other
 * capture is open. */
void stream_record_if_lazy(struct stream *stream);

/* Asks CUDA how far each stream has come, recording lazy fences if no capture forbids it. Returns
 * whether all have completed. */
bool fences_poll(const struct fence_set *set);
/* Under a driver that cannot record a context, a wide fence completes only by a wait for the
 * device. This makes that wait, as do the next two. */
void fences_force(const struct fence_set *set);
/* Polls until then at the latest. */
bool fences_await(const struct fence_set *set, uint64_t deadline_ms);
/* Makes work queued on `waiter` from now on follow the fences. `context` tells which default stream
 * is meant. Returns 0, GPU_NOT_READY if a lazy fence cannot be recorded now, or a CUDA error. */
int fences_order_before(const struct fence_set *set, gpu_stream waiter, gpu_context context);
/* Whether each has an event. A lazy one gets none during a capture. */
bool fences_are_recorded(const struct fence_set *set);
/* Whether waiting for one is in vain. */
bool fences_have_failed(const struct fence_set *set);
