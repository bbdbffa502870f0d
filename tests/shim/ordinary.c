/* A program on the CUDA runtime. */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/cudasim/cudasim.h"
#include "tests/gpu/kernels.h"
#include "tests/shim/steps.h"

/* The code is returned, and is the last error once. */
#define FAILS(call, code)                                                                          \
    EXPECT((call) == (code) && cudaGetLastError() == (code) && cudaGetLastError() == cudaSuccess)

enum { STRIDE = 256 << 10, DELAY_MS = 20 };

__typeof__(cudaMallocAsync) cudaMallocAsync_ptsz;
__typeof__(cudaFreeAsync) cudaFreeAsync_ptsz;

static uint32_t *mismatches;
static void *held;
static size_t held_size;

static cudaStream_t new_stream(void) {
    cudaStream_t stream;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

static void use(void *block, size_t size, uint32_t pattern, cudaStream_t stream) {
    OK(kernel_fill(block, size, STRIDE, pattern, stream));
    OK(kernel_check(block, size, STRIDE, pattern, mismatches, stream));
}

static long long settle(void) {
    OK(cudaDeviceSynchronize());
    EXPECT(kernel_word_read(mismatches) == 0);
    OK(cudaGetLastError());
    return 0;
}

static long long start(void) {
    OK(kernels_load());
    OK(kernel_word_new(&mismatches));
    return 0;
}

static long long hold(void) {
    held_size = (size_t)argument * MIB;
    const cudaError_t status = cudaMalloc(&held, held_size);
    EXPECT(cudaGetLastError() == status);
    if (status == cudaSuccess)
        use(held, held_size, (uint32_t)argument, NULL);
    return status;
}

static long long let_go(void) {
    OK(kernel_check(held, held_size, STRIDE, (uint32_t)(held_size / MIB), mismatches, NULL));
    OK(cudaDeviceSynchronize());
    OK(cudaFree(held));
    return settle();
}

static long long free_mib(void) {
    size_t available, total;
    OK(cudaMemGetInfo(&available, &total));
    EXPECT(available <= total);
    return (long long)(available / MIB);
}

static long long export_held(void) {
    cudaIpcMemHandle_t handle;
    const cudaError_t status = cudaIpcGetMemHandle(&handle, held);
    EXPECT(cudaGetLastError() == status);
    return status;
}

static long long reset(void) {
    return cudaDeviceReset();
}

static long long frees_wait(void) {
    cudaStream_t stream = new_stream();
    void *device, *host;
    OK(cudaMalloc(&device, SMALL));
    OK(cudaMallocHost(&host, SMALL));
    OK(kernel_delay(DELAY_MS, stream));
    use(device, SMALL, 1, stream);
    OK(cudaFree(device));
    OK(cudaStreamQuery(stream));
    OK(kernel_delay(DELAY_MS, stream));
    use(host, SMALL, 2, stream);
    OK(cudaFreeHost(host));
    OK(cudaStreamQuery(stream));
    return settle();
}

static long long in_stream_order(void) {
    cudaStream_t streams[] = {new_stream(), new_stream(), cudaStreamPerThread};
    for (uint32_t i = 0; i < 9; i++) {
        cudaStream_t stream = streams[i % 3];
        const bool is_implied = stream == cudaStreamPerThread;
        void *block;
        OK(is_implied ? cudaMallocAsync_ptsz(&block, MIB, NULL)
                      : cudaMallocAsync(&block, MIB, stream));
        OK(kernel_delay(1, stream));
        use(block, MIB, i, stream);
        OK(is_implied ? cudaFreeAsync_ptsz(block, NULL) : cudaFreeAsync(block, stream));
    }
    return settle();
}

static long long other_kinds(void) {
    void *block, *mapped;
    size_t pitch;
    OK(cudaMallocPitch(&block, &pitch, 1000, 30));
    EXPECT(pitch >= 1000 && pitch % 256 == 0);
    use(block, pitch * 30, 1, NULL);
    OK(cudaFree(block));
    OK(cudaMallocManaged(&block, SMALL, cudaMemAttachGlobal));
    OK(cudaFree(block));
    const unsigned flags[] = {cudaHostAllocMapped,
                              cudaHostAllocMapped | cudaHostAllocWriteCombined};
    for (uint32_t i = 0; i < 2; i++) {
        OK(cudaHostAlloc(&block, SMALL, flags[i]));
        OK(cudaHostGetDevicePointer(&mapped, block, 0));
        use(mapped, SMALL, 7, NULL);
        OK(cudaDeviceSynchronize());
        EXPECT(*(uint32_t *)block == 7);
        OK(cudaFreeHost(block));
    }
    return settle();
}

static long long errors(void) {
    void *block, *other;
    OK(cudaFree(NULL));
    OK(cudaFreeHost(NULL));
    OK(cudaMalloc(&block, 0));
    EXPECT(!block);
    FAILS(cudaMalloc(NULL, 1), cudaErrorInvalidValue);
    FAILS(cudaMalloc(&block, (size_t)1 << 44), cudaErrorMemoryAllocation);
    OK(cudaMalloc(&block, SMALL));
    FAILS(cudaFree((char *)block + 512), cudaErrorInvalidValue);
    FAILS(cudaFreeHost(block), cudaErrorInvalidValue);
    /* An error that is still unread outlasts calls that succeed. */
    EXPECT(cudaMalloc(NULL, 1) == cudaErrorInvalidValue);
    OK(cudaMalloc(&other, 40 * MIB));
    OK(cudaFree(other));
    EXPECT(cudaGetLastError() == cudaErrorInvalidValue);
    OK(cudaFree(block));
    FAILS(cudaFree(block), cudaErrorInvalidValue);
    return settle();
}

static cudaGraph_t capture(cudaStream_t stream, void *block) {
    cudaGraph_t graph;
    void *scratch;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(cudaMallocAsync(&scratch, SMALL, stream));
    use(scratch, SMALL, 3, stream);
    OK(cudaFreeAsync(scratch, stream));
    use(block, SMALL, 4, stream);
    OK(cudaStreamEndCapture(stream, &graph));
    return graph;
}

static long long graphs(void) {
    cudaStream_t stream;
    cudaGraphExec_t runnable;
    void *block;
    OK(cudaStreamCreate(&stream));
    OK(cudaMalloc(&block, SMALL));
    cudaGraph_t graph = capture(stream, block);
    OK(cudaGraphInstantiateWithFlags(&runnable, graph, 0));
    OK(cudaGraphLaunch(runnable, stream));
    OK(cudaGraphLaunch(runnable, stream));
    OK(cudaFree(block));
    OK(cudaGraphExecDestroy(runnable));
    OK(cudaGraphDestroy(graph));
    return settle();
}

/* With 1 it begins a capture, and with 0 it ends it. */
static long long capturing(void) {
    static cudaStream_t stream;
    cudaGraph_t graph;
    if (argument) {
        OK(cudaDeviceSynchronize()); /* for the free below, which cannot wait */
        OK(cudaStreamCreate(&stream));
        return cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed);
    }
    OK(cudaFree(held));
    OK(kernel_delay(1, stream));
    OK(cudaStreamEndCapture(stream, &graph));
    return cudaGraphDestroy(graph);
}

static long long total_mib(void) {
    size_t available, total;
    struct cudaDeviceProp properties;
    OK(cudaMemGetInfo(&available, &total));
    OK(cudaGetDeviceProperties(&properties, 0));
    EXPECT(properties.totalGlobalMem == total);
    return (long long)(total / MIB);
}

/* A block that could come from a cache is refused as any other. */
static long long refused_in_a_capture(void) {
    cudaStream_t stream = new_stream();
    cudaGraph_t graph;
    void *block;
    OK(cudaMalloc(&block, SMALL));
    OK(cudaFree(block));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    FAILS(cudaMalloc(&block, SMALL), cudaErrorStreamCaptureUnsupported);
    FAILS(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
    return settle();
}

/* What was freed before a reset is no longer memory after it. */
static long long across_a_reset(void) {
    void *block;
    OK(cudaMalloc(&block, SMALL));
    OK(cudaFree(block));
    OK(cudaDeviceReset());
    start();
    OK(cudaMalloc(&block, SMALL));
    use(block, SMALL, 5, NULL);
    OK(cudaFree(block));
    return settle();
}

static long long forks(void) {
    void *block;
    int *pinned, status;
    OK(cudaMallocHost((void **)&pinned, SMALL));
    OK(cudaMalloc(&block, SMALL));
    OK(cudaFree(block));
    *pinned = 7;
    const pid_t child = fork();
    if (child == 0)
        _exit(*pinned != 7 || cudaMalloc(&block, SMALL) != cudaErrorInitializationError);
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
    OK(cudaFreeHost(pinned));
    return settle();
}

/* Allocates and frees that many MiB 50 times. */
static long long churn(void) {
    for (int i = 0; i < 50; i++) {
        void *block;
        OK(cudaMalloc(&block, (size_t)argument * MIB));
        OK(cudaFree(block));
    }
    return 0;
}

static long long driver_allocations(void) {
    return (long long)cudasim()->calls("cudaMalloc");
}

const struct step steps[] = {
    STEP(start),
    STEP(hold),
    STEP(let_go),
    STEP(free_mib),
    STEP(total_mib),
    STEP(export_held),
    STEP(reset),
    STEP(frees_wait),
    STEP(in_stream_order),
    STEP(other_kinds),
    STEP(errors),
    STEP(graphs),
    STEP(capturing),
    STEP(refused_in_a_capture),
    STEP(across_a_reset),
    STEP(forks),
    STEP(churn),
    STEP(driver_allocations),
    {0},
};
