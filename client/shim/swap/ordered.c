/* Stream-ordered allocation from pieces, for a device's default pool and others as plain as it. The
 * driver keeps the pools that can be exported or have a largest size, and all that is captured. */
#include <string.h>

#include "client/shim/books.h"
#include "client/shim/hooks.h"
#include "client/shim/pools.h"
#include "client/shim/swap/allocate.h"
#include "client/shim/swap/calls.h"
#include "client/shim/swap/hooks.h"
#include "client/shim/swap/retired.h"
#include "common/bytes.h"

/* NULL for a pool that is the driver's. */
static struct heap *find_heap(CUmemoryPool pool) {
    CUmemoryPool standard;
    served_lock();
    struct heap *heap = heap_find_pool(pool);
    for (int device = 0; pool && !heap && device_exists(device); device++)
        if (swap_serves(device) && cuda.default_pool(&standard, device) == CUDA_SUCCESS &&
            standard == pool)
            heap = heap_add_pool(pool, device);
    served_unlock();
    return heap;
}

static bool find_context(CUstream stream, struct context *context) {
    CUcontext owner;
    return cuda.stream_context(stream, &owner) == CUDA_SUCCESS && context_find(owner, context);
}

/* ---- Blocks ---- */

static CUresult allocate(struct heap *heap, uint64_t size, CUstream stream, CUdeviceptr *address) {
    unsigned long long id;
    const CUresult result = driver.stream_id(stream, &id);
    if (result != CUDA_SUCCESS || (*address = retired_reuse(heap, size, id)))
        return result;
    return serve(heap, size, address);
}

CUresult swap_allocate_async(const struct call *call, CUdeviceptr *address, size_t size,
                             CUstream stream) {
    CUstream named = stream_name(call, stream);
    struct context context;
    CUmemoryPool pool;
    struct heap *heap;
    if (!address || !size_is_chargeable(size) || stream_is_captured(named) ||
        !find_context(named, &context) ||
        cuda.current_pool(&pool, context.device) != CUDA_SUCCESS || !(heap = find_heap(pool)))
        return on_allocate_async(call, address, size, stream);
    return allocate(heap, size, named, address);
}

CUresult swap_allocate_from_pool(const struct call *call, CUdeviceptr *address, size_t size,
                                 CUmemoryPool pool, CUstream stream) {
    CUstream named = stream_name(call, stream);
    struct heap *heap =
        address && size_is_chargeable(size) && !stream_is_captured(named) ? find_heap(pool) : NULL;
    return heap ? allocate(heap, size, named, address)
                : on_allocate_from_pool(call, address, size, pool, stream);
}

/* A graph can free only what a graph has allocated, so the driver refuses that as it would. */
CUresult swap_free_async(const struct call *call, CUdeviceptr address, CUstream stream) {
    CUstream named = stream_name(call, stream);
    struct context context;
    unsigned long long id;
    bool is_served = false;
    struct served *block = NULL;
    if (!stream_is_captured(named) && find_context(named, &context) &&
        driver.stream_id(named, &id) == CUDA_SUCCESS)
        block = take_for_free(address, &is_served);
    if (!block)
        return is_served ? CUDA_ERROR_INVALID_VALUE : on_free_async(call, address);
    const CUresult result = drain_begin_on(&block->drain, &context, named);
    block->needs_drain = result != CUDA_SUCCESS;
    block->has_stream = result == CUDA_SUCCESS;
    block->stream_id = id;
    retire(block);
    return result;
}

/* ---- Pools ---- */

CUresult swap_pool_create(const struct call *call, CUmemoryPool *pool,
                          const CUmemPoolProps *properties) {
    const CUresult result = on_pool_create(call, pool, properties);
    if (result != CUDA_SUCCESS)
        return result;
    const CUmemPoolProps plain = {
        .allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = properties->location.id}};
    if (memcmp(properties, &plain, sizeof plain) == 0 && swap_serves(plain.location.id)) {
        served_lock();
        heap_add_pool(*pool, plain.location.id);
        served_unlock();
    }
    return result;
}

/* The lock keeps another thread's new pool, with the same handle, from being taken for this one. */
CUresult swap_pool_destroy(const struct call *call, CUmemoryPool pool) {
    served_lock();
    struct heap *heap = heap_find_pool(pool);
    const CUresult result = on_pool_destroy(call, pool);
    if (heap && result == CUDA_SUCCESS)
        heap->has_owner = false;
    served_unlock();
    return result;
}

CUresult swap_pool_trim(const struct call *call, CUmemoryPool pool) {
    const struct heap *heap = find_heap(pool);
    if (heap)
        served_shrink(heap->context.device);
    return on_pool_trim(call, pool);
}

static struct usage *usage_for(struct heap *heap, CUmemPool_attribute attribute, bool *is_high) {
    *is_high = attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH ||
               attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH;
    if (attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT || attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH)
        return &heap->used;
    return *is_high || attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT ? &heap->reserved : NULL;
}

CUresult swap_pool_get(const struct call *call, CUmemoryPool pool, CUmemPool_attribute attribute,
                       cuuint64_t *value) {
    const CUresult result = call_driver(call);
    struct heap *heap = result == CUDA_SUCCESS ? find_heap(pool) : NULL;
    bool is_high;
    const struct usage *usage = heap ? usage_for(heap, attribute, &is_high) : NULL;
    if (!usage)
        return result;
    served_shrink(heap->context.device);
    served_lock();
    *value += is_high ? usage->high : usage->current;
    served_unlock();
    return result;
}

/* The driver lets a high-water mark be set only to 0, which resets it. */
CUresult swap_pool_set(const struct call *call, CUmemoryPool pool, CUmemPool_attribute attribute) {
    const CUresult result = call_driver(call);
    struct heap *heap = result == CUDA_SUCCESS ? find_heap(pool) : NULL;
    bool is_high;
    struct usage *usage = heap ? usage_for(heap, attribute, &is_high) : NULL;
    served_lock();
    if (usage)
        usage->high = usage->current;
    served_unlock();
    return result;
}

CUresult swap_pool_set_access(const struct call *call, CUmemoryPool pool,
                              const CUmemAccessDesc *list, size_t count) {
    CUresult result = call_driver(call);
    struct heap *heap = result == CUDA_SUCCESS ? find_heap(pool) : NULL;
    SPARE_CAPTURES;
    served_lock();
    for (size_t i = 0; heap && i < count && result == CUDA_SUCCESS; i++)
        if (list[i].location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
            list[i].flags != CU_MEM_ACCESS_FLAGS_PROT_NONE && device_exists(list[i].location.id))
            result = heap_add_peer(heap, list[i].location.id);
    served_unlock();
    return result;
}
