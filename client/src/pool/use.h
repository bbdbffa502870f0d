/* What the stream that a call names turns out to be. */
#pragma once

#include "client/src/pool/context.h"
#include "client/src/pool/tcache.h"

struct use {
    gpu_stream handle; /* never 0 */
    /* Borrowed from the thread's entry, so valid until it resolves another. NULL for host memory,
     * and for a capturing stream that is not attached. */
    struct stream *stream;
    bool is_capturing;
    struct origin origin;
    struct tcache_entry *entry;
};

/* In an origin's key: the stream was lazy, so it may have been detached and destroyed since. */
#define ORIGIN_WAS_LAZY ((uint64_t)1 << 63)

/* `pool` is open, or NULL. `context` says whose default stream is meant, and is none for host
 * memory. Unless the stream is lazy, it must exist. */
int use_resolve(struct use *use, gpucache_pool *pool, gpu_stream handle, gpu_context context,
                struct error *error);
/* The same in the current context, for calls that have no pool. */
int use_resolve_current(struct use *use, gpu_stream handle, struct error *error);
/* A fence for a free on the stream, which is not capturing. Returns 0 or a CUDA error. */
int use_fence(const struct use *use, struct fence *fence);
/* For a hit that needs CUDA: whether the handle still names the entry's stream, which is alive
 * and not capturing. If so, and `fence_number` is not NULL, it records a fence. On any doubt or
 * failure it returns false, and use_resolve() has the answer. */
bool use_confirm(const struct tcache_entry *entry, uint64_t *fence_number);
/* The second half of that. Returns 0 or a CUDA error. */
int use_fence_for_hit(const struct tcache_entry *entry, uint64_t *fence_number);
/* Whether the stream is still the attached one of that origin. It makes no CUDA call. */
bool origin_is_attached(gpucache_pool *pool, const struct origin *origin, gpu_context context);

/* Takes the reference over, and returns one to the stream whose timeline the pool's frees use. */
struct stream *pool_fenced_as(const gpucache_pool *pool, struct stream *stream);
