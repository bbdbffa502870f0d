/* A program that links the driver, with a context of its own. It holds memory in each way that the
 * driver has: a step takes that many MiB and gives CUDA's result, and let_go frees them. */
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#include "common/nvml.h"
#include "tests/cudasim/cudasim.h"
#include "tests/shim/steps.h"

enum { PAGE = 2 * MIB, BLOCKS_MAX = 8192, THREADS = 4 };

CUresult create_context(CUcontext *context, unsigned flags,
                        CUdevice device) __asm__("cuCtxCreate_v2");

static CUcontext context;
static CUstream stream;
static CUmemoryPool own_pool;
static CUdeviceptr held, blocks[BLOCKS_MAX];
static size_t block_count, held_size;
static CUarray held_array;
static void (*free_held)(void);

static size_t wanted(void) {
    return (size_t)argument * MIB;
}

static void write_and_read(CUdeviceptr address) {
    unsigned char byte = 0;
    OK(cuMemsetD8(address, 9, 1));
    OK(cuMemcpyDtoH(&byte, address, 1));
    EXPECT(byte == 9);
}

static long long note(CUresult result, void (*free_it)(void)) {
    if (result == CUDA_SUCCESS) {
        OK(cuStreamSynchronize(stream));
        write_and_read(held);
        free_held = free_it;
    }
    return result;
}

static long long start(void) {
    OK(cuInit(0));
    const CUresult result = create_context(&context, 0, 0);
    return result ? result : cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
}

static long long new_stream(void) {
    return cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
}

static long long free_mib(void) {
    size_t unused, total;
    OK(cuMemGetInfo(&unused, &total));
    return (long long)(unused / MIB);
}

static long long destroy(void) {
    return cuCtxDestroy(context);
}

static long long let_go(void) {
    free_held();
    return cuCtxSynchronize();
}

/* ---- Plain ---- */

static void free_plain(void) {
    OK(cuMemFree(held));
}

static long long plain(void) {
    return note(cuMemAlloc(&held, wanted()), free_plain);
}

static long long pitched(void) {
    size_t pitch;
    return note(cuMemAllocPitch(&held, &pitch, 1000, wanted() / 1024, 4), free_plain);
}

static void free_small(void) {
    while (block_count > 0)
        OK(cuMemFree(blocks[--block_count]));
}

static long long small(void) {
    CUresult result = CUDA_SUCCESS;
    while (block_count * SMALL < wanted() && !(result = cuMemAlloc(&blocks[block_count], SMALL)))
        held = blocks[block_count++];
    if (result)
        free_small();
    return note(result, free_small);
}

static void free_array(void) {
    OK(cuArrayDestroy(held_array));
}

static long long array(void) {
    const CUDA_ARRAY3D_DESCRIPTOR shape = {.Width = 512,
                                           .Height = 256 * (size_t)argument,
                                           .Format = CU_AD_FORMAT_FLOAT,
                                           .NumChannels = 2};
    free_held = free_array;
    return cuArray3DCreate(&held_array, &shape);
}

/* ---- In stream order ---- */

static void free_in_order(void) {
    OK(cuMemFreeAsync(held, stream));
}

static long long ordered(void) {
    return note(cuMemAllocAsync(&held, wanted(), stream), free_in_order);
}

/* The block outlives its pool. */
static void free_pool(void) {
    OK(cuMemPoolDestroy(own_pool));
    OK(cuMemFree(held));
}

static long long pooled(void) {
    const CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};
    OK(cuMemPoolCreate(&own_pool, &properties));
    return note(cuMemAllocFromPoolAsync(&held, wanted(), own_pool, stream), free_pool);
}

static long long let_pool_keep_all(void) {
    CUmemoryPool pool;
    OK(cuDeviceGetDefaultMemPool(&pool, 0));
    return cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                                 &(cuuint64_t){UINT64_MAX});
}

/* The host runs ahead of the stream, so a pool may hold several at once. */
static long long churn_in_order(void) {
    for (int i = 0; i < 20; i++) {
        OK(cuMemAllocAsync(&held, wanted(), stream));
        OK(cuMemsetD8Async(held, 1, 1, stream));
        OK(cuMemFreeAsync(held, stream));
    }
    return cuStreamSynchronize(stream);
}

static long long in_a_graph(void) {
    CUgraph graph;
    CUgraphExec runnable;
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemAllocAsync(&held, wanted(), stream));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&runnable, graph, 0));
    OK(cuGraphLaunch(runnable, stream));
    return cuStreamSynchronize(stream);
}

/* ---- Virtual memory ---- */

/* The first page outlives its mapping, by a handle that is retained. */
static void unmap_pages(void) {
    CUmemGenericAllocationHandle first;
    OK(cuMemRetainAllocationHandle(&first, (void *)held));
    for (size_t offset = 0; offset < held_size; offset += PAGE)
        OK(cuMemUnmap(held + offset, PAGE));
    OK(cuMemRelease(first));
}

/* Each page is held only by its mapping. */
static long long mapped(void) {
    const CUmemLocation device = {.type = CU_MEM_LOCATION_TYPE_DEVICE};
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .location = device};
    CUmemGenericAllocationHandle handle;
    OK(cuMemAddressReserve(&held, wanted(), 0, 0, 0));
    for (held_size = 0; held_size < wanted(); held_size += PAGE) {
        const CUresult result = cuMemCreate(&handle, PAGE, &properties, 0);
        if (result && held_size)
            unmap_pages();
        if (result)
            return result;
        OK(cuMemMap(held + held_size, PAGE, 0, handle, 0));
        OK(cuMemRelease(handle));
    }
    OK(cuMemSetAccess(held, held_size,
                      &(CUmemAccessDesc){device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, 1));
    return note(CUDA_SUCCESS, unmap_pages);
}

/* ---- Others ---- */

static void *race_one(void *own_byte) {
    static const size_t sizes[] = {SMALL, 2 * MIB, 3 * MIB, 100};
    const unsigned char own = *(unsigned char *)own_byte;
    OK(cuCtxSetCurrent(context));
    for (unsigned i = 0; i < 60; i++) {
        CUdeviceptr block;
        unsigned char byte;
        const size_t size = sizes[(i + own) % 4];
        OK(i % 3 ? cuMemAlloc(&block, size) : cuMemAllocAsync(&block, size, NULL));
        OK(cuMemsetD8(block, own, 1));
        OK(cuMemcpyDtoH(&byte, block, 1));
        EXPECT(byte == own);
        OK(i % 3 ? cuMemFree(block) : cuMemFreeAsync(block, NULL));
    }
    return NULL;
}

static long long race(void) {
    pthread_t threads[THREADS];
    unsigned char bytes[THREADS] = {1, 2, 3, 4};
    for (int i = 0; i < THREADS; i++)
        OK(pthread_create(&threads[i], NULL, race_one, &bytes[i]));
    for (int i = 0; i < THREADS; i++)
        OK(pthread_join(threads[i], NULL));
    return cuCtxSynchronize();
}

/* The total, or with 1 what is free. It needs no start. */
static long long nvml_mib(void) {
    struct nvml nvml;
    struct error error;
    nvml_device device;
    struct nvml_memory old;
    struct nvml_memory_v2 memory = {.version = NVML_MEMORY_V2};
    OK(nvml_start(&nvml, &error));
    OK(nvml.by_index(0, &device));
    OK(nvml.memory(device, &old));
    OK(nvml.memory_v2(device, &memory));
    OK(nvml.shut_down());
    EXPECT(old.total == memory.total && old.free + old.used == old.total);
    EXPECT(memory.free + memory.used + memory.reserved == memory.total);
    return (long long)((argument ? memory.free : memory.total) / MIB);
}

static long long driver_starts(void) {
    return (long long)cudasim()->calls("cuInit");
}

/* Whether there is a call that the simulator lacks. */
static long long has_tensor_maps(void) {
    return dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuTensorMapEncodeTiled") != NULL;
}

/* Makes a context through the driver that DRIVER_PATH names. */
static long long start_by_path(void) {
    void *driver = dlopen(getenv("DRIVER_PATH"), RTLD_NOW);
    const union {
        void *data;
        __typeof__(cuInit) *init;
        __typeof__(create_context) *create;
    } found[] = {{dlsym(driver, "cuInit")}, {dlsym(driver, "cuCtxCreate_v2")}};
    return found[0].init(0) || found[1].create(&context, 0, 0);
}

static long long plain_by_path(void) {
    const union {
        void *data;
        __typeof__(cuMemAlloc) *allocate;
    } found = {dlsym(dlopen(getenv("DRIVER_PATH"), RTLD_NOW), "cuMemAlloc_v2")};
    return note(found.allocate(&held, wanted()), free_plain);
}

const struct step steps[] = {
    STEP(start),           STEP(new_stream),
    STEP(free_mib),        STEP(destroy),
    STEP(let_go),          STEP(plain),
    STEP(pitched),         STEP(small),
    STEP(array),           STEP(ordered),
    STEP(pooled),          STEP(let_pool_keep_all),
    STEP(churn_in_order),  STEP(in_a_graph),
    STEP(mapped),          STEP(race),
    STEP(driver_starts),   STEP(nvml_mib),
    STEP(has_tensor_maps), STEP(start_by_path),
    STEP(plain_by_path),   {0},
};
