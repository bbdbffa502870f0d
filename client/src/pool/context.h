/* Which context a pool's memory lives in, and which one a call means.
 *
 * Like cudaMalloc's, a pool's GPU memory belongs to one context: that of its first allocation,
 * until it ends. Each context has a default pool of its own. */
#pragma once

#include "client/src/pool/pool.h"

static inline bool is_legacy_stream(gpu_stream handle) {
    return !handle || handle == GPU_STREAM_LEGACY;
}

static inline bool is_default_stream(gpu_stream handle) {
    return is_legacy_stream(handle) || handle == GPU_STREAM_PER_THREAD;
}

static inline bool is_real_stream(gpu_stream handle) {
    return handle != GPUCACHE_STREAM_ANY && handle != GPUCACHE_STREAM_OF_ALLOC;
}

/* The context that a call on the stream works in: the current one, or on a thread that has none,
 * the stream's own. GPU_NO_CONTEXT if that says nothing either. */
gpu_context context_of_call(gpu_stream handle);

/* Before a pool gives memory, once resets have been noticed: makes sure that it has a context. */
int pool_bind_context(gpucache_pool *pool, gpu_stream handle, struct error *error);

/* Whose default stream a call on the pool means: the current context's if that can use the memory,
 * and else the pool's own. GPU_NO_CONTEXT where there are no streams, as for host memory. */
gpu_context pool_stream_context(const gpucache_pool *pool);
