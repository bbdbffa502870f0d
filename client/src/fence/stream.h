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

#include "client/src/fence/fence.h"
#include "client/src/gpu.h"
#include "common/list.h"
#include "common/map.h"

enum { STREAM_EVENTS = 8 };

struct stream {
    struct timeline timeline;
    gpu_stream handle;
    uint64_t key; /* never used for another stream */
    int device;
    bool is_twin, is_wide;
    atomic_bool lazy, owes_event; /* the second: for an epoch that is closed */
    atomic_uint home;             /* the arena of a lazy stream */

    pthread_mutex_t lock; /* for the rest */
    bool will_record;     /* it is lazy, or its detach has yet to record */
    int failure;          /* the first; no fence completes after it */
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

/* ---- Events (stream.c) ---- */

/* It comes with one reference. NULL if memory runs out. */
struct stream *stream_new(gpu_stream handle, uint64_t key, int device);
void stream_free(struct stream *stream);

/* A fence for the work now on the stream, which the caller knows to exist and not to be capturing.
 * Returns 0, or the stream's first CUDA error. */
int stream_record(struct stream *stream, struct fence *fence);
/* The same, for a caller that is in a scope on the stream's device. */
int stream_record_in_scope(struct stream *stream, uint64_t *fence_number);
/* As stream_record(), for the legacy stream, where the event also orders the blocking streams.
 * Returns GPU_NOT_READY while one of those may be capturing. */
int stream_record_legacy(struct stream *stream, struct fence *fence);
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
/* Makes work queued on `waiter` from now on follow the fences. `device` tells which default stream
 * is meant. Returns 0, GPU_NOT_READY if a lazy fence cannot be recorded now, or a CUDA error. */
int fences_order_before(const struct fence_set *set, gpu_stream waiter, int device);
/* Whether each has an event. A lazy one gets none during a capture. */
bool fences_are_recorded(const struct fence_set *set);
/* Whether one can never complete. */
bool fences_have_failed(const struct fence_set *set);

/* ---- The registry (registry.c). Each lookup returns a reference, or NULL. ---- */

struct stream *streams_legacy(int device);
struct stream *streams_attached(gpu_stream handle);
/* `device` is a guess, for runtimes that cannot tell a stream's own. */
struct stream *streams_by_key(gpu_stream handle, uint64_t key, int device);

struct stream *streams_wide_twin(const struct stream *stream);
/* A fence that no stream may pass without waiting: for the legacy stream's work, or if `is_wide`
 * for all. It makes no CUDA call, and returns 0 or GPU_OUT_OF_MEMORY. */
int streams_ownerless_fence(int device, bool is_wide, struct fence *fence);

void streams_note_device(int device);
/* A bit for each device that has had a stream, or on which the process has a context. */
uint64_t streams_find_devices(void);
/* Whether CUDA says so of an attached stream or of a blocking one. It cannot be asked of others. */
bool streams_are_capturing(void);

void streams_attach(struct stream *stream);
/* The caller must then record on it, for the frees that were lazy. */
void streams_detach(struct stream *stream);
/* Whether the program has attached the legacy streams, so that frees on them record nothing. */
void streams_set_legacy_attached(bool is_attached);
bool streams_legacy_is_attached(void);
/* Records on every lazy stream. */
void streams_record_lazy(void);

/* One fence that completes when all of the set and the events have. Returns as
 * fences_order_before() does. */
int streams_join(const struct fence_set *set, const gpu_event *events, size_t event_count,
                 int device, struct fence *fence);
/* Waits for the device and for each other that is in use, whose kernels may reach its memory.
 * Returns 0 or a CUDA error. */
int streams_synchronize(int device);

/* Arenas are shared out among threads and attached streams. The legacy streams use number 0. */
enum { ARENAS_MAX = 32 };
unsigned home_claim(unsigned lowest);
void home_release(unsigned home);

void streams_after_fork(void);
