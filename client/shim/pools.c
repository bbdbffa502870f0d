#include "client/shim/pools.h"

#include <stdlib.h>

#include "client/shim/block.h"
#include "client/shim/capture.h"
#include "client/shim/hooks.h"
#include "client/shim/start.h"
#include "common/bytes.h"

/* It outlives its pool, as the pool's blocks may, and then serves the device's next. */
struct pool {
    struct pool *next;
    _Atomic(CUmemoryPool) handle; /* NULL once it is destroyed */
    struct meter meter;
};

static struct pool *_Atomic pools; /* only ever added to, under the books' lock */

/* What graphs' allocation nodes take when they are launched. It cannot be refused then. */
static struct graph_memory {
    atomic_bool is_watched;
    _Atomic uint64_t bytes;
    struct meter meter;
} graphs[DEVICES_MAX];

static struct pool *find_pool(CUmemoryPool handle) {
    struct pool *pool = pools;
    while (pool && pool->handle != handle)
        pool = pool->next;
    return pool;
}

/* With the books' lock held. */
static struct pool *find_vacant(int device) {
    struct pool *pool = pools;
    while (pool && (pool->handle || pool->meter.used || pool->meter.device != device))
        pool = pool->next;
    if (!pool && (pool = calloc(1, sizeof *pool))) {
        meter_init(&pool->meter, device);
        pool->next = pools;
        pools = pool;
    }
    return pool;
}

static struct pool *add_pool(CUmemoryPool handle, int device) {
    books_lock();
    struct pool *pool = find_pool(handle);
    if (!pool && (pool = find_vacant(device)))
        pool->handle = handle;
    books_unlock();
    return pool;
}

static uint64_t reserved_by(const struct pool *pool) {
    CUmemoryPool handle = pool->handle;
    cuuint64_t bytes = 0;
    if (handle)
        cuda.pool_attribute(handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes);
    return bytes;
}

/* ---- Graphs ---- */

static void watch_graphs(int device) {
    struct graph_memory *memory = &graphs[device];
    books_lock();
    if (!memory->is_watched)
        meter_init(&memory->meter, device);
    memory->is_watched = true;
    books_unlock();
    books_count(device, 1, 0, 0); /* so that the device is tended */
}

CUresult on_graph_node(const struct call *call) {
    const CUresult result = call_driver(call);
    struct context context;
    if (result == CUDA_SUCCESS && context_find(NULL, &context))
        watch_graphs(context.device);
    return result;
}

bool graphs_are_covered(int device) {
    struct graph_memory *memory = &graphs[device];
    return !memory->is_watched || meter_cover(&memory->meter, memory->bytes, NEEDED);
}

static uint64_t settle_graphs(int device) {
    struct graph_memory *memory = &graphs[device];
    cuuint64_t bytes;
    if (!memory->is_watched || cuda.graph_attribute(device, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT,
                                                    &bytes) != CUDA_SUCCESS)
        return 0;
    const uint64_t change = bytes - atomic_exchange(&memory->bytes, bytes);
    books_count(device, 1, change, change);
    return meter_shrink(&memory->meter, bytes);
}

/* ---- Allocating ---- */

CUstream stream_name(const struct call *call, CUstream stream) {
    return stream ? stream : call->entry->is_per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
}

bool stream_is_captured(CUstream stream) {
    CUstreamCaptureStatus status;
    return is_capturing() && (cuda.is_capturing(stream, &status) != CUDA_SUCCESS ||
                              status != CU_STREAM_CAPTURE_STATUS_NONE);
}

/* The block is taken back, and the pool is made to give up what the stream has freed. */
static void undo(struct pool *pool, CUdeviceptr address, CUstream stream) {
    struct block *block = block_take(BLOCK_LINEAR, address);
    cuda.deallocate_async(address, stream);
    if (block)
        block_end(block);
    if (is_capturing())
        return;
    cuda.stream_synchronize(stream);
    cuda.pool_trim(pool->handle, 0);
}

/* The pool may grow by more than the block, or though it has room, so that is charged afterwards.
 */
static CUresult allocate(const struct call *call, CUdeviceptr *address, size_t size,
                         struct pool *pool, CUstream stream) {
    const struct block draft = {.charge = {.size = size, .meter = &pool->meter},
                                .context.device = pool->meter.device};
    for (enum urgency urgency = IF_SPARE; urgency <= NEEDED; urgency++) {
        const CUresult result = block_allocate(&draft, address, call);
        if (result != CUDA_SUCCESS || meter_cover(&pool->meter, reserved_by(pool), urgency))
            return result;
        undo(pool, *address, stream);
    }
    *address = 0;
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult on_allocate_async(const struct call *call, CUdeviceptr *address, size_t size,
                           CUstream stream) {
    stream = stream_name(call, stream);
    if (stream_is_captured(stream))
        return on_graph_node(call);
    CUcontext owner;
    struct context context;
    CUmemoryPool handle;
    struct pool *pool;
    if (!address || !size_is_chargeable(size) ||
        cuda.stream_context(stream, &owner) != CUDA_SUCCESS || !context_find(owner, &context) ||
        cuda.current_pool(&handle, context.device) != CUDA_SUCCESS ||
        !(pool = add_pool(handle, context.device)))
        return call_driver(call);
    return allocate(call, address, size, pool, stream);
}

/* NULL for one whose memory is the host's, managed, or another process's. */
static struct pool *find_on_device(CUmemoryPool handle) {
    struct pool *pool = find_pool(handle);
    CUmemoryPool standard;
    for (int device = 0; !pool && device_exists(device); device++)
        if (cuda.default_pool(&standard, device) == CUDA_SUCCESS && standard == handle)
            pool = add_pool(handle, device);
    return pool;
}

CUresult on_allocate_from_pool(const struct call *call, CUdeviceptr *address, size_t size,
                               CUmemoryPool handle, CUstream stream) {
    stream = stream_name(call, stream);
    if (stream_is_captured(stream))
        return on_graph_node(call);
    struct pool *pool =
        address && handle && size_is_chargeable(size) ? find_on_device(handle) : NULL;
    return pool ? allocate(call, address, size, pool, stream) : call_driver(call);
}

/* ---- Pools ---- */

CUresult on_pool_create(const struct call *call, CUmemoryPool *handle,
                        const CUmemPoolProps *properties) {
    const CUresult result = call_driver(call);
    if (result == CUDA_SUCCESS && properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED &&
        properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
        device_exists(properties->location.id))
        add_pool(*handle, properties->location.id);
    return result;
}

CUresult on_pool_destroy(const struct call *call, CUmemoryPool handle) {
    struct pool *pool = handle ? find_pool(handle) : NULL;
    if (!pool)
        return call_driver(call);
    const int device = pool->meter.device;
    upkeep_lock();
    pool->handle = NULL;
    const CUresult result = call_driver(call);
    upkeep_unlock();
    if (result == CUDA_SUCCESS)
        pools_settle(device, false);
    else
        add_pool(handle, device);
    return result;
}

CUresult on_pool_trim(const struct call *call, CUmemoryPool handle) {
    const CUresult result = call_driver(call);
    struct pool *pool = result == CUDA_SUCCESS && handle ? find_pool(handle) : NULL;
    if (pool)
        meter_shrink(&pool->meter, reserved_by(pool));
    return result;
}

uint64_t pools_settle(int device, bool must_trim) {
    uint64_t ended = settle_graphs(device);
    for (struct pool *pool = pools; pool; pool = pool->next) {
        if (pool->meter.device != device)
            continue;
        upkeep_lock();
        if (must_trim && pool->handle && !is_capturing())
            cuda.pool_trim(pool->handle, 0);
        const uint64_t reserved = reserved_by(pool);
        upkeep_unlock();
        ended += meter_shrink(&pool->meter, reserved);
    }
    return ended;
}

bool pools_have_unused(int device) {
    bool found = false;
    books_lock();
    for (const struct pool *pool = pools; pool; pool = pool->next)
        found |=
            pool->meter.device == device && pool->meter.granted >= pool->meter.used + SEGMENT_UNIT;
    books_unlock();
    return found;
}
