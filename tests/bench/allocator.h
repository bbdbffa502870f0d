/* What the benchmark needs of an allocator. A peer's shared object exports one as `peer`. */
#pragma once

#include <cuda_runtime_api.h>
#include <errno.h>
#include <stddef.h>

/* The functions return 0, -ENOMEM or another error. Only `allocate` and `free` are required. */
struct allocator {
    int (*open)(void);
    int (*allocate)(void **ptr, size_t size, cudaStream_t stream);
    int (*free)(void *ptr, cudaStream_t stream, size_t size);
    int (*attach)(cudaStream_t stream);
    /* Gives idle memory to the daemon, and returns once the daemon has it. */
    int (*trim)(void);
    const char *(*last_error)(void);
};

/* A built-in allocator by its name, or a peer by its path. NULL leaves the cause in dlerror(). */
const struct allocator *allocator_find(const char *name);
