/* A CUDA program that knows nothing of gpucache. It talks as tests/system's actor does: each line
 * names a step, whose answer is a number. A step that checks CUDA's behaviour answers 0, or says on
 * stderr what was not so and exits. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/gpu/kernels.h"

#define EXPECT(condition) ((condition) ? (void)0 : give_up(#condition, __LINE__))
#define OK(call) EXPECT((call) == cudaSuccess)
/* The code is returned, and is the last error once. */
#define FAILS(call, code)                                                                          \
    EXPECT((call) == (code) && cudaGetLastError() == (code) && cudaGetLastError() == cudaSuccess)

enum { MIB = 1 << 20, STRIDE = 256 << 10, SMALL = 64 << 10, DELAY_MS = 20 };

__typeof__(cudaMallocAsync) cudaMallocAsync_ptsz;
__typeof__(cudaFreeAsync) cudaFreeAsync_ptsz;

static uint32_t *mismatches;
static void *held;
static size_t held_size;

static _Noreturn void give_up(const char *what, int line) {
    fprintf(stderr, "ordinary.c:%d: not so: %s\n", line, what);
    _Exit(EXIT_FAILURE);
}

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

static long long start(long long unused) {
    (void)unused;
    OK(kernels_load());
    OK(kernel_word_new(&mismatches));
    return 0;
}

static long long hold(long long mib) {
    held_size = (size_t)mib * MIB;
    const cudaError_t status = cudaMalloc(&held, held_size);
    EXPECT(cudaGetLastError() == status);
    if (status == cudaSuccess)
        use(held, held_size, (uint32_t)mib, NULL);
    return status;
}

static long long hold_pinned(long long mib) {
    OK(cudaMallocHost(&held, (size_t)mib * MIB));
    memset(held, 1, SMALL);
    return 0;
}

static long long let_go(long long unused) {
    (void)unused;
    OK(kernel_check(held, held_size, STRIDE, (uint32_t)(held_size / MIB), mismatches, NULL));
    OK(cudaFree(held));
    return settle();
}

static long long free_mib(long long unused) {
    (void)unused;
    size_t available, total;
    OK(cudaMemGetInfo(&available, &total));
    EXPECT(available <= total);
    return (long long)(available / MIB);
}

static long long export_held(long long unused) {
    (void)unused;
    cudaIpcMemHandle_t handle;
    const cudaError_t status = cudaIpcGetMemHandle(&handle, held);
    EXPECT(cudaGetLastError() == status);
    return status;
}

static long long reset(long long unused) {
    (void)unused;
    return cudaDeviceReset();
}

static long long frees_wait(long long unused) {
    (void)unused;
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

static long long in_stream_order(long long unused) {
    (void)unused;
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

static long long other_kinds(long long unused) {
    (void)unused;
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

static long long errors(long long unused) {
    (void)unused;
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

static long long graphs(long long unused) {
    (void)unused;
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
static long long capturing(long long begins) {
    static cudaStream_t stream;
    cudaGraph_t graph;
    if (begins) {
        OK(cudaStreamCreate(&stream));
        return cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed);
    }
    OK(cudaFree(held));
    OK(kernel_delay(1, stream));
    OK(cudaStreamEndCapture(stream, &graph));
    return cudaGraphDestroy(graph);
}

#define STEP(function)                                                                             \
    { #function, function }
static const struct step {
    const char *name;
    long long (*run)(long long number);
} steps[] = {
    STEP(start),           STEP(hold),
    STEP(hold_pinned),     STEP(let_go),
    STEP(free_mib),        STEP(export_held),
    STEP(reset),           STEP(frees_wait),
    STEP(in_stream_order), STEP(other_kinds),
    STEP(errors),          STEP(graphs),
    STEP(capturing),       {0},
};

int main(void) {
    for (char line[256]; fgets(line, sizeof line, stdin);) {
        char *rest = line;
        const char *name = strsep(&rest, " \n");
        const struct step *step = steps;
        while (step->name && strcmp(step->name, name) != 0)
            step++;
        EXPECT(step->name);
        printf("%lld \n", step->run(rest ? strtoll(rest, NULL, 10) : 0));
        fflush(stdout);
    }
    return EXIT_SUCCESS;
}
