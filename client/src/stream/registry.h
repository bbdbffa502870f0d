/* The registry of streams. Each lookup returns a reference, or NULL. */
#pragma once

#include "client/src/stream/stream.h"

struct stream *streams_legacy(gpu_context context);
/* Its context may have ended, and the handle may then be another stream's. */
struct stream *streams_attached(gpu_stream handle);
/* `context` says whose default stream is meant. Any other stream is asked for its own. */
struct stream *streams_by_key(gpu_stream handle, uint64_t key, gpu_context context);

struct stream *streams_wide_twin(const struct stream *stream);
/* A fence that no stream may pass without waiting: for the legacy stream's work, or if `is_wide`
 * for all. It makes no CUDA call, and returns 0 or GPU_OUT_OF_MEMORY. */
int streams_ownerless_fence(gpu_context context, bool is_wide, struct fence *fence);

/* A bit for each device on which the process has a context. */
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
 * fences_order_before() does. It is made in `context` if that is alive, and else in any. */
int streams_join(const struct fence_set *set, const gpu_event *events, size_t event_count,
                 gpu_context context, struct fence *fence);
/* Waits for every context, since a kernel may use another's memory. Returns 0 or a CUDA error. */
int streams_synchronize(void);

/* Arenas are shared out among threads and attached streams. The legacy streams use number 0. */
enum { ARENAS_MAX = 32 };
unsigned home_claim(unsigned lowest);
void home_release(unsigned home);

void streams_after_fork(void);
