/* Steps that check what the driver promises, which must hold alone and under --swap alike. */
#include <pthread.h>

#include "tests/swap/on_driver.h"

enum { THREADS = 4 };

long long describe(void) {
    static const size_t sizes[] = {SMALL, 1000, 3 * MIB, 6 * MIB};
    CUdeviceptr blocks[4], base;
    CUmemGenericAllocationHandle handle;
    CUcontext owner;
    size_t size;
    for (size_t i = 0; i < 4; i++)
        OK(cuMemAlloc(&blocks[i], sizes[i]));
    for (size_t i = 0; i < 4; i++) {
        OK(cuMemGetAddressRange(&base, &size, blocks[i] + sizes[i] - 1));
        EXPECT(base == blocks[i] && size == sizes[i] && base % 256 == 0);
        OK(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, blocks[i] + 1));
        EXPECT(owner == context);
        EXPECT(cuMemRetainAllocationHandle(&handle, (void *)blocks[i]) != CUDA_SUCCESS);
        OK(cuMemFree(blocks[i]));
    }
    return 0;
}

/* One page has a writable mapping, a read-only one, and for a while none. */
long long aliases(void) {
    CUmemGenericAllocationHandle handle, retained;
    CUmemAllocationProp properties;
    CUdeviceptr base;
    CUmemAccessDesc access = {page_properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    OK(cuMemCreate(&handle, PAGE, &page_properties, 0));
    OK(cuMemAddressReserve(&base, 2 * (size_t)PAGE, 0, 0, 0));
    OK(cuMemMap(base, PAGE, 0, handle, 0));
    OK(cuMemMap(base + PAGE, PAGE, 0, handle, 0));
    OK(cuMemSetAccess(base, 2 * (size_t)PAGE, &access, 1));
    access.flags = CU_MEM_ACCESS_FLAGS_PROT_READ;
    OK(cuMemSetAccess(base + PAGE, PAGE, &access, 1));
    tenant_fill((char *)base, PAGE, 21);
    tenant_wait();
    EXPECT(holds(base + PAGE, PAGE, 21, stream));
    OK(cuMemRetainAllocationHandle(&retained, (void *)(base + PAGE + 8)));
    EXPECT(retained == handle);
    OK(cuMemRelease(retained));
    OK(cuMemUnmap(base, PAGE));
    OK(cuMemUnmap(base + PAGE, PAGE));
    OK(cuMemGetAllocationPropertiesFromHandle(&properties, handle));
    EXPECT(properties.requestedHandleTypes == page_properties.requestedHandleTypes);
    OK(cuMemMap(base, PAGE, 0, handle, 0));
    OK(cuMemRelease(handle));
    OK(cuMemSetAccess(base, PAGE, &access, 1));
    EXPECT(holds(base, PAGE, 21, stream));
    OK(cuMemUnmap(base, PAGE));
    return cuMemAddressFree(base, 2 * (size_t)PAGE);
}

long long pool_figures(void) {
    CUmemoryPool pool;
    CUdeviceptr block;
    cuuint64_t used, reserved;
    OK(cuDeviceGetDefaultMemPool(&pool, 0));
    OK(cuMemAllocFromPoolAsync(&block, 2 * (size_t)PAGE, pool, stream));
    OK(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used));
    OK(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved));
    EXPECT(used == 2 * (size_t)PAGE && reserved >= used);
    OK(cuMemFreeAsync(block, stream));
    tenant_wait();
    OK(cuMemPoolTrimTo(pool, 0));
    OK(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved));
    return (long long)reserved;
}

/* ---- Threads, captures and frees ---- */

/* A free in the driver may wait for the device, which no capture survives. */
static pthread_rwlock_t capture_lock = PTHREAD_RWLOCK_INITIALIZER;

static void fill_by_graph(CUdeviceptr block, size_t size, uint32_t pattern, CUstream own) {
    CUgraph graph;
    CUgraphExec runnable;
    pthread_rwlock_wrlock(&capture_lock);
    OK(cuStreamBeginCapture(own, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    OK(cuMemsetD32Async(block, pattern, size / sizeof pattern, own));
    OK(cuStreamEndCapture(own, &graph));
    pthread_rwlock_unlock(&capture_lock);
    OK(cuGraphInstantiateWithFlags(&runnable, graph, 0));
    OK(cuGraphLaunch(runnable, own));
    OK(cuStreamSynchronize(own));
    OK(cuGraphExecDestroy(runnable));
    OK(cuGraphDestroy(graph));
}

static void free_plain(CUdeviceptr block) {
    pthread_rwlock_rdlock(&capture_lock);
    OK(cuMemFree(block));
    pthread_rwlock_unlock(&capture_lock);
}

/* Each block is read a round after it was written. */
static void *race_one(void *number) {
    static const size_t sizes[] = {SMALL, PAGE, 400};
    const uint32_t own_number = *(uint32_t *)number;
    CUstream own;
    CUdeviceptr last = 0;
    OK(cuCtxSetCurrent(context));
    OK(cuStreamCreate(&own, CU_STREAM_NON_BLOCKING));
    for (uint32_t i = own_number * 1001, end = i + (uint32_t)argument; i < end; i++) {
        CUdeviceptr block;
        OK(i % 2 ? cuMemAlloc(&block, sizes[i % 3]) : cuMemAllocAsync(&block, sizes[i % 3], own));
        if (i % 5 == 0)
            fill_by_graph(block, sizes[i % 3], i, own);
        else
            OK(cuMemsetD32Async(block, i, sizes[i % 3] / sizeof i, own));
        EXPECT(!last || holds(last, sizes[(i - 1) % 3], i - 1, own));
        if (last && i % 2)
            OK(cuMemFreeAsync(last, own));
        else if (last)
            free_plain(last);
        last = block;
    }
    OK(cuStreamSynchronize(own));
    free_plain(last);
    OK(cuStreamDestroy(own));
    return NULL;
}

/* For that many rounds. */
long long race(void) {
    pthread_t threads[THREADS];
    uint32_t numbers[THREADS] = {1, 2, 3, 4};
    for (int i = 0; i < THREADS; i++)
        OK(pthread_create(&threads[i], NULL, race_one, &numbers[i]));
    for (int i = 0; i < THREADS; i++)
        OK(pthread_join(threads[i], NULL));
    return 0;
}
