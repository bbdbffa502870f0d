/* Stream-ordered allocation. A pool keeps freed memory up to its release threshold, and gives the
 * rest back as soon as the stream reaches the free. */
#include "pool.h"

#include "allocation.h"
#include "context.h"
#include "device.h"
#include "settings.h"
#include "vram.h"

enum { POOLS_MAX = 64, RESERVE_GRANULE = 2 << 20 };

/* CUDA's headers leave this type for the driver to define. */
struct CUmemPoolHandle_st {
    bool is_created;
    int device;
    uint64_t used, kept, threshold;
    struct ref kept_memory;
};

/* Those of graphs are not the program's to name. */
static struct CUmemPoolHandle_st defaults[DEVICES_MAX], of_graphs[DEVICES_MAX], created[POOLS_MAX];

static CUmemoryPool of_device(struct CUmemPoolHandle_st *pools, int device) {
    pools[device].device = device;
    return &pools[device];
}

static bool is_pool(CUmemoryPool pool) {
    return (uintptr_t)pool - (uintptr_t)defaults < sizeof defaults ||
           ((uintptr_t)pool - (uintptr_t)created < sizeof created && pool->is_created);
}

static uint64_t less(uint64_t a, uint64_t b) {
    return a > b ? a - b : 0;
}

static void keep(CUmemoryPool pool, uint64_t bytes) {
    const int physical = settings.physical[pool->device];
    if (pool->kept)
        vram_free(pool->kept_memory);
    pool->kept =
        bytes && vram_reserve(physical, bytes, settings.capacity[physical], &pool->kept_memory)
            ? bytes
            : 0;
}

static void keep_within(CUmemoryPool pool, uint64_t bytes, uint64_t total) {
    const uint64_t room = less(total, pool->used);
    keep(pool, bytes < room ? bytes : room);
}

void pool_take_back(CUmemoryPool pool, size_t size) {
    pool->used -= size;
    keep_within(pool, pool->kept + size, pool->threshold);
}

static cudaError_t allocate(void **pointer, size_t size, CUmemoryPool pool, cudaStream_t stream) {
    cudaError_t error = stream_use(&stream);
    if (error)
        return error;
    if (stream->capture || !pool)
        pool = of_device(stream->capture ? of_graphs : defaults, stream->context->device);
    keep(pool, less(pool->kept, size));
    error = allocation_make(pointer, size, pool->device, pool);
    pool->used += error ? 0 : size;
    return error;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *dptr, size_t size, CUmemoryPool pool,
                                 cudaStream_t hStream) {
    API(cuMemAllocFromPoolAsync, NEEDS_CONTEXT,
        is_pool(pool) ? allocate((void **)dptr, size, pool, hStream) : cudaErrorInvalidValue);
}

CUresult cuMemAllocAsync(CUdeviceptr *dptr, size_t size, cudaStream_t hStream) {
    API(MallocAsync, NEEDS_CONTEXT, allocate((void **)dptr, size, NULL, hStream));
}

/* It names no range, so it runs with the lock held. */
static bool run_release(const struct work *work, uint64_t elapsed_us) {
    (void)elapsed_us;
    allocation_release(region_find((const void *)(uintptr_t)work->value, 1));
    return true;
}

static cudaError_t free_in_order(void *pointer, cudaStream_t stream) {
    const cudaError_t error = stream_use(&stream);
    if (error || !pointer)
        return error;
    struct region *region = allocation_find(pointer);
    if (!region || region->kind != REGION_DEVICE)
        return cudaErrorInvalidValue;
    /* A graph may be launched at any time, so its memory stays. */
    if (stream->capture)
        return cudaSuccess;
    /* For the order check, a free is a write to the whole range. */
    const struct work mark = {
        .name = "free",
        .spans = {
            {.address = pointer, .size = region->size, .use = USE_WRITE, .may_be_pageable = true}}};
    stream_submit(stream, &mark, NULL);
    region->is_doomed = true;
    stream_submit(stream, &(struct work){.run = run_release, .value = (uintptr_t)pointer}, NULL);
    return cudaSuccess;
}

CUresult cuMemFreeAsync(CUdeviceptr dptr, cudaStream_t hStream) {
    API(FreeAsync, NEEDS_CONTEXT, free_in_order((void *)dptr, hStream));
}

/* ---- The pools themselves ---- */

static cudaError_t give_default(CUmemoryPool *pool, int device) {
    return device_exists(device) ? GIVE(pool, of_device(defaults, device)) : cudaErrorInvalidDevice;
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool_out, CUdevice dev) {
    API(cuDeviceGetDefaultMemPool, NEEDS_DRIVER, give_default(pool_out, dev));
}

CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice dev) {
    API(cuDeviceGetMemPool, NEEDS_DRIVER, give_default(pool, dev));
}

static cudaError_t create(CUmemoryPool *out, const CUmemPoolProps *properties) {
    if (!out || !properties || properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
        !device_exists(properties->location.id))
        return cudaErrorInvalidValue;
    for (CUmemoryPool pool = created; pool < created + POOLS_MAX; pool++) {
        if (!pool->is_created && !pool->used) {
            *pool =
                (struct CUmemPoolHandle_st){.is_created = true, .device = properties->location.id};
            return GIVE(out, pool);
        }
    }
    return cudaErrorMemoryAllocation;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *poolProps) {
    API(cuMemPoolCreate, NEEDS_DRIVER, create(pool, poolProps));
}

/* Its live allocations stay. */
static cudaError_t destroy(CUmemoryPool pool) {
    if (!is_pool(pool) || !pool->is_created)
        return cudaErrorInvalidValue;
    pool->is_created = false;
    pool->threshold = 0;
    keep(pool, 0);
    return cudaSuccess;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool) {
    API(cuMemPoolDestroy, NEEDS_DRIVER, destroy(pool));
}

static cudaError_t trim(CUmemoryPool pool, size_t total) {
    if (!is_pool(pool))
        return MISUSE(cudaErrorInvalidValue, "the pool is destroyed or never existed");
    keep_within(pool, pool->kept, total);
    return cudaSuccess;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t minBytesToKeep) {
    API(cuMemPoolTrimTo, NEEDS_DRIVER, trim(pool, minBytesToKeep));
}

static uint64_t reserved(CUmemoryPool pool) {
    return (pool->used + pool->kept + RESERVE_GRANULE - 1) / RESERVE_GRANULE * RESERVE_GRANULE;
}

static cudaError_t get_attribute(CUmemoryPool pool, CUmemPool_attribute which, cuuint64_t *value) {
    if (!is_pool(pool))
        return MISUSE(cudaErrorInvalidValue, "the pool is destroyed or never existed");
    return which == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT ? GIVE(value, reserved(pool))
           : which == CU_MEMPOOL_ATTR_USED_MEM_CURRENT   ? GIVE(value, pool->used)
           : which == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD  ? GIVE(value, pool->threshold)
                                                         : cudaErrorNotSupported;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attr, void *value) {
    API(cuMemPoolGetAttribute, NEEDS_DRIVER, get_attribute(pool, attr, value));
}

static cudaError_t set_attribute(CUmemoryPool pool, CUmemPool_attribute which,
                                 const cuuint64_t *value) {
    if (!is_pool(pool) || !value)
        return cudaErrorInvalidValue;
    /* These only allow reuse, and no address is reused here. */
    if (which == CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES ||
        which == CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC ||
        which == CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES)
        return cudaSuccess;
    return which == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD ? (pool->threshold = *value, cudaSuccess)
                                                      : cudaErrorNotSupported;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attr, void *value) {
    API(cuMemPoolSetAttribute, NEEDS_DRIVER, set_attribute(pool, attr, value));
}

static cudaError_t get_graph_attribute(int device, CUgraphMem_attribute which, cuuint64_t *value) {
    if (!device_exists(device))
        return cudaErrorInvalidDevice;
    return which == CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT
               ? GIVE(value, reserved(&of_graphs[device]))
               : cudaErrorNotSupported;
}

CUresult cuDeviceGetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attr, void *value) {
    API(cuDeviceGetGraphMemAttribute, NEEDS_DRIVER, get_graph_attribute(device, attr, value));
}
