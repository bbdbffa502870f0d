/* An allocation or a free, as logs, traces and callbacks hear of it. */
#pragma once

#include "client/src/pool/pool.h"

struct observation {
    enum gpucache_action action;
    void *ptr;
    uint64_t requested, size;
    gpu_stream stream;
    const char *label;
    bool is_new; /* it needed a new segment */
};

/* The stream as logs and traces show it: 0 for the default one, and where there is none. */
static inline gpu_stream traced_stream(const gpucache_pool *pool, gpu_stream handle) {
    const bool is_none = pool->memory->kind == MEMORY_HOST || handle == GPUCACHE_STREAM_ANY;
    return is_none || handle == GPU_STREAM_LEGACY ? NULL : handle;
}
