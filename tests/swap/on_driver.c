/* The tenant on the driver API, with a context of its own. `start` takes an enum kind. */
#include "tests/swap/on_driver.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/cudasim/cudasim.h"

#define HANDLE_FILE "handle"

CUresult create_context(CUcontext *context, unsigned flags,
                        CUdevice device) __asm__("cuCtxCreate_v2");

CUcontext context;
CUstream stream;
const CUmemAllocationProp page_properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                             .requestedHandleTypes =
                                                 CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                             .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};

static enum kind kind;
static CUdeviceptr first_block, extra;

/* As an arena grows, in pages of a hundredth of it. Each is held only by its mapping. */
static CUresult map_block(CUdeviceptr *address, size_t size) {
    static CUdeviceptr small_page;
    if (size < MIB && small_page) {
        *address = small_page += SMALL;
        return CUDA_SUCCESS;
    }
    const size_t whole = (size + PAGE - 1) / PAGE * PAGE, step = (whole / 100 / PAGE + 1) * PAGE;
    OK(cuMemAddressReserve(address, whole, 0, 0, 0));
    for (size_t done = 0; done < whole; done += step) {
        const size_t page = whole - done < step ? whole - done : step;
        CUmemGenericAllocationHandle handle;
        const CUresult result = cuMemCreate(&handle, page, &page_properties, 0);
        if (result)
            return result;
        OK(cuMemMap(*address + done, page, 0, handle, 0));
        OK(cuMemRelease(handle));
    }
    small_page = size < MIB ? *address : 0;
    return cuMemSetAccess(
        *address, whole,
        &(CUmemAccessDesc){page_properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, 1);
}

int tenant_allocate(char **block, size_t size) {
    CUdeviceptr address = 0;
    const CUresult result = kind == PLAIN    ? cuMemAlloc(&address, size)
                            : kind == MAPPED ? map_block(&address, size)
                                             : cuMemAllocAsync(&address, size, stream);
    first_block = first_block ? first_block : address;
    *block = (char *)address;
    return (int)result;
}

void tenant_fill(char *address, size_t size, uint32_t pattern) {
    OK(cuMemsetD32Async((CUdeviceptr)address, pattern, size / sizeof pattern, stream));
}

void tenant_copy(char *to, const char *from, size_t size) {
    OK(cuMemcpyDtoDAsync((CUdeviceptr)to, (CUdeviceptr)from, size, stream));
}

void tenant_read(void *to, const char *from, size_t size) {
    OK(cuMemcpyDtoHAsync(to, (CUdeviceptr)from, size, stream));
    tenant_wait();
}

void tenant_wait(void) {
    OK(cuStreamSynchronize(stream));
}

int holds(CUdeviceptr address, size_t size, uint32_t pattern, CUstream on) {
    uint32_t first = ~pattern, last = ~pattern;
    OK(cuMemcpyDtoHAsync(&first, address, sizeof first, on));
    OK(cuMemcpyDtoHAsync(&last, address + size - sizeof last, sizeof last, on));
    OK(cuStreamSynchronize(on));
    return first == pattern && last == pattern;
}

static long long start(void) {
    kind = (enum kind)argument;
    OK(cuInit(0));
    OK(create_context(&context, 0, 0));
    return cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
}

/* ---- Calls that wake nothing ---- */

static long long poll_all(void) {
    OK(cuStreamQuery(stream));
    OK(cuStreamSynchronize(stream));
    return cuCtxSynchronize();
}

static long long free_mib(void) {
    size_t unused, total;
    OK(cuMemGetInfo(&unused, &total));
    return (long long)(unused / MIB);
}

static long long free_weights(void) {
    return cuMemFree(first_block);
}

/* ---- At the exit ---- */

static long long last_sum;

static void compare_sums(void) {
    EXPECT(sum() == last_sum);
}

/* Registered before the first allocation, it runs after gpucache's handler. */
static long long sum_at_exit(void) {
    return atexit(compare_sums);
}

static long long note_sum(void) {
    last_sum = sum();
    return 0;
}

/* ---- What cannot move ---- */

/* As PyTorch does for a graph's own pool. The capture goes on. */
static long long allocate_in_a_capture(void) {
    CUdeviceptr freed;
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(cuMemAlloc(&freed, PAGE));
    OK(cuMemFree(freed));
    return cuMemAlloc(&extra, PAGE);
}

static long long kernel_loads(void) {
    return (long long)cudasim()->calls("cuLibraryLoadData");
}

static long long capturing(void) {
    CUgraph graph;
    if (argument)
        return cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    OK(cuStreamEndCapture(stream, &graph));
    return cuGraphDestroy(graph);
}

static long long array(void) {
    CUarray held;
    return cuArray3DCreate(&held, &(CUDA_ARRAY3D_DESCRIPTOR){.Width = 1024,
                                                             .Height = 256 * (size_t)argument,
                                                             .Format = CU_AD_FORMAT_FLOAT,
                                                             .NumChannels = 1});
}

static long long export_page(void) {
    CUmemGenericAllocationHandle handle;
    int descriptor;
    OK(cuMemRetainAllocationHandle(&handle, (void *)first_block));
    OK(cuMemExportToShareableHandle(&descriptor, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                    0));
    return close(descriptor) || cuMemRelease(handle);
}

static long long open_adapter(void) {
    return open("infiniband/uverbs0", O_RDONLY) < 0;
}

static long long load_library(void) {
    return !dlopen("./libcuda.so.other", RTLD_NOW);
}

/* Reads the first block through the driver that DRIVER_PATH names: by dlopen() or, with 1, by
 * dlmopen(). Gives the word. */
static long long read_by_path(void) {
    const char *path = getenv("DRIVER_PATH");
    void *driver = argument ? dlmopen(LM_ID_BASE, path, RTLD_NOW) : dlopen(path, RTLD_NOW);
    const union {
        void *data;
        __typeof__(cuMemcpyDtoH) *copy;
    } found = {dlsym(driver, "cuMemcpyDtoH_v2")};
    uint32_t word;
    OK(found.copy(&word, first_block, sizeof word));
    return word;
}

/* Such a library would call libc's own dlopen(). Sanitizers allow the flag only to dlmopen().
 */
static long long bind_deeply(void) {
    return !dlmopen(LM_ID_BASE, "libc.so.6", RTLD_NOW | RTLD_DEEPBIND);
}

/* ---- Between processes. The argument is in KiB. ---- */

static size_t kib(void) {
    return (size_t)argument << 10;
}

static long long extra_block(void) {
    const CUresult result = cuMemAlloc(&extra, kib());
    if (result == CUDA_SUCCESS)
        tenant_fill((char *)extra, kib(), 11);
    tenant_wait();
    return result;
}

static long long offer(void) {
    CUipcMemHandle handle;
    CUdeviceptr again;
    OK(cuIpcGetMemHandle(&handle, extra));
    EXPECT(cuIpcOpenMemHandle(&again, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) != CUDA_SUCCESS);
    FILE *file = fopen(HANDLE_FILE, "w");
    return !file || fwrite(&handle, sizeof handle, 1, file) != 1 || fclose(file);
}

/* It reads the block, and writes another pattern. */
static long long borrow(void) {
    CUipcMemHandle handle;
    CUdeviceptr block, again, base;
    size_t size;
    FILE *file = fopen(HANDLE_FILE, "r");
    EXPECT(file && fread(&handle, sizeof handle, 1, file) == 1 && fclose(file) == 0);
    const CUresult result = cuIpcOpenMemHandle(&block, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    if (result)
        return result;
    OK(cuIpcOpenMemHandle(&again, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    OK(cuIpcCloseMemHandle(again));
    OK(cuMemGetAddressRange(&base, &size, block + 100));
    EXPECT(again == block && base == block && size == kib() && holds(block, size, 11, stream));
    tenant_fill((char *)block, size, 12);
    return cuIpcCloseMemHandle(block);
}

static long long take_back(void) {
    EXPECT(holds(extra, kib(), 12, stream));
    return cuMemFree(extra);
}

static long long driver_calls(void) {
    return (long long)cudasim()->node_calls("any");
}

/* The nanoseconds that it takes to copy that many MiB of the weights out to pinned memory and in.
 */
static long long copy_plainly(void) {
    const size_t size = (size_t)argument * MIB;
    void *host;
    OK(cuMemHostAlloc(&host, size, 0));
    const uint64_t start_ns = clock_ns();
    OK(cuMemcpyDtoHAsync(host, first_block, size, stream));
    OK(cuMemcpyHtoDAsync(first_block, host, size, stream));
    tenant_wait();
    const uint64_t elapsed_ns = clock_ns() - start_ns;
    OK(cuMemFreeHost(host));
    return (long long)elapsed_ns;
}

const struct step steps[] = {
    TENANT_STEPS,
    STEP(start),
    STEP(poll_all),
    STEP(free_mib),
    STEP(free_weights),
    STEP(capturing),
    STEP(array),
    STEP(export_page),
    STEP(open_adapter),
    STEP(load_library),
    STEP(read_by_path),
    STEP(bind_deeply),
    STEP(extra_block),
    STEP(offer),
    STEP(borrow),
    STEP(take_back),
    STEP(driver_calls),
    STEP(describe),
    STEP(aliases),
    STEP(pool_figures),
    STEP(race),
    STEP(copy_plainly),
    STEP(sum_at_exit),
    STEP(note_sum),
    STEP(allocate_in_a_capture),
    STEP(kernel_loads),
    {0},
};
