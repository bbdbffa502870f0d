#include "tests/bench/allocator.h"

#include <dlfcn.h>
#include <gpucache.h>
#include <stdint.h>
#include <string.h>

#include "common/macros.h"

/* ---- gpucache ---- */

static gpucache_pool *pool;

static int device_open(void) {
    return gpucache_default_pool(&pool);
}

static int device_free(void *ptr, cudaStream_t stream, size_t size) {
    (void)size;
    return gpucache_free(ptr, stream);
}

static int host_open(void) {
    return gpucache_pool_open(&pool, "host", NULL);
}

static int host_allocate(void **ptr, size_t size, cudaStream_t stream) {
    return gpucache_pool_alloc(pool, ptr, size, stream);
}

static int host_free(void *ptr, cudaStream_t stream, size_t size) {
    (void)size;
    return gpucache_pool_free(pool, ptr, stream);
}

static int trim(void) {
    return gpucache_pool_trim(pool);
}

/* ---- CUDA's own ---- */

static int plain_allocate(void **ptr, size_t size, cudaStream_t stream) {
    (void)stream;
    return (int)cudaMalloc(ptr, size);
}

static int plain_free(void *ptr, cudaStream_t stream, size_t size) {
    (void)stream, (void)size;
    return (int)cudaFree(ptr);
}

/* By default the driver's pool keeps nothing over a synchronization. */
static int async_open(void) {
    cudaMemPool_t driver_pool;
    uint64_t keep = UINT64_MAX;
    return cudaDeviceGetDefaultMemPool(&driver_pool, 0) ||
           cudaMemPoolSetAttribute(driver_pool, cudaMemPoolAttrReleaseThreshold, &keep);
}

static int async_allocate(void **ptr, size_t size, cudaStream_t stream) {
    return (int)cudaMallocAsync(ptr, size, stream);
}

static int async_free(void *ptr, cudaStream_t stream, size_t size) {
    (void)size;
    return (int)cudaFreeAsync(ptr, stream);
}

static const char *cuda_last_error(void) {
    return cudaGetErrorString(cudaGetLastError());
}

/* ---- The benchmark's own loop ---- */

static int idle_allocate(void **ptr, size_t size, cudaStream_t stream) {
    (void)size, (void)stream;
    *ptr = NULL;
    return 0;
}

static int idle_free(void *ptr, cudaStream_t stream, size_t size) {
    (void)ptr, (void)stream, (void)size;
    return 0;
}

static const struct {
    const char *name;
    struct allocator allocator;
} built_in[] = {
    {"attached",
     {device_open, gpucache_malloc, device_free, gpucache_stream_attach, trim,
      gpucache_last_error}},
    {"unknown", {device_open, gpucache_malloc, device_free, NULL, trim, gpucache_last_error}},
    {"host", {host_open, host_allocate, host_free, NULL, trim, gpucache_last_error}},
    {"cudaMalloc", {NULL, plain_allocate, plain_free, NULL, NULL, cuda_last_error}},
    {"cudaMallocAsync", {async_open, async_allocate, async_free, NULL, NULL, cuda_last_error}},
    {"loop", {NULL, idle_allocate, idle_free, NULL, NULL, NULL}},
};

const struct allocator *allocator_find(const char *name) {
    for (size_t i = 0; i < LENGTH(built_in); i++)
        if (strcmp(name, built_in[i].name) == 0)
            return &built_in[i].allocator;
    void *library = dlopen(name, RTLD_NOW);
    return library ? dlsym(library, "peer") : NULL;
}
