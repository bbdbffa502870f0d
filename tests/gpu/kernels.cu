/* The simulator finds a kernel's twin by name: keep tests/cudasim/driver/twins.c in step. */
#include "kernel_arguments.h"
#include "kernels.h"

enum { THREADS = 256, BLOCKS_MAX = 1024, NAP_NS = 20000 };

static __device__ uint64_t now_ns() {
    uint64_t ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

/* Sleeps a little, then says whether there is time left. */
static __device__ bool nap(uint64_t start_ns, uint32_t ms) {
    __nanosleep(NAP_NS);
    return now_ns() - start_ns < ms * 1000000ULL;
}

static_assert(int(THREADS) == int(KERNEL_CHUNK_BYTES), "each thread takes one byte of a chunk");

extern "C" __global__ void test_kernel_fill(kernel_arguments arguments) {
    for (size_t i = blockIdx.x; i < kernel_chunk_count(&arguments); i += gridDim.x) {
        const kernel_chunk chunk = kernel_chunk_at(&arguments, i);
        const size_t offset = chunk.begin + threadIdx.x;
        if (offset < chunk.end)
            arguments.block[offset] = kernel_pattern_byte(arguments.pattern, offset);
    }
}

extern "C" __global__ void test_kernel_check(kernel_arguments arguments) {
    uint32_t wrong = 0;
    for (size_t i = blockIdx.x; i < kernel_chunk_count(&arguments); i += gridDim.x) {
        const kernel_chunk chunk = kernel_chunk_at(&arguments, i);
        const size_t offset = chunk.begin + threadIdx.x;
        const bool differs =
            offset < chunk.end &&
            arguments.block[offset] != kernel_pattern_byte(arguments.pattern, offset);
        wrong += __syncthreads_or(differs) != 0;
    }
    if (wrong && threadIdx.x == 0)
        atomicAdd(arguments.word, wrong);
}

extern "C" __global__ void test_kernel_delay(kernel_arguments arguments) {
    const uint64_t start_ns = now_ns();
    while (nap(start_ns, arguments.ms)) {
    }
}

extern "C" __global__ void test_kernel_gate(kernel_arguments arguments) {
    volatile uint32_t *gate = arguments.word;
    const uint64_t start_ns = now_ns();
    while (*gate == KERNEL_GATE_CLOSED)
        if (!nap(start_ns, arguments.ms))
            *gate = KERNEL_GATE_TIMED_OUT;
}

extern "C" __global__ void test_kernel_pulse(kernel_arguments arguments) {
    volatile uint32_t *word = arguments.word;
    const uint64_t start_ns = now_ns();
    do {
        *word = *word + 1;
        __threadfence_system();
    } while (nap(start_ns, arguments.ms));
}

typedef void kernel(kernel_arguments);

static cudaError_t launch_on_block(kernel *function, const void *block, size_t size, size_t stride,
                                   uint32_t pattern, uint32_t *word, cudaStream_t stream) {
    if (stride < KERNEL_CHUNK_BYTES)
        stride = KERNEL_CHUNK_BYTES;
    kernel_arguments arguments = {(unsigned char *)block, size, stride, word, pattern, 0};
    void *pointers[] = {&arguments};
    const size_t chunks = kernel_chunk_count(&arguments);
    const unsigned blocks = chunks < BLOCKS_MAX ? unsigned(chunks) + 1 : unsigned(BLOCKS_MAX);
    return cudaLaunchKernel((const void *)function, blocks, THREADS, pointers, 0, stream);
}

static cudaError_t launch_timed(kernel *function, uint32_t *word, unsigned ms,
                                cudaStream_t stream) {
    kernel_arguments arguments = {NULL, 0, 0, word, 0, ms};
    void *pointers[] = {&arguments};
    return cudaLaunchKernel((const void *)function, 1, 1, pointers, 0, stream);
}

cudaError_t kernels_load(void) {
    kernel *const kernels[] = {test_kernel_fill, test_kernel_check, test_kernel_delay,
                               test_kernel_gate, test_kernel_pulse};
    for (kernel *function : kernels) {
        cudaFuncAttributes attributes;
        const cudaError_t error = cudaFuncGetAttributes(&attributes, (const void *)function);
        if (error)
            return error;
    }
    return cudaSuccess;
}

cudaError_t kernel_word_new(uint32_t **word) {
    const cudaError_t error =
        cudaHostAlloc((void **)word, sizeof **word, cudaHostAllocMapped | cudaHostAllocPortable);
    if (!error)
        **word = 0;
    return error;
}

cudaError_t kernel_word_free(uint32_t *word) {
    return cudaFreeHost(word);
}

uint32_t kernel_word_read(const uint32_t *word) {
    return __atomic_load_n(word, __ATOMIC_SEQ_CST);
}

cudaError_t kernel_fill(void *block, size_t size, size_t stride, uint32_t pattern,
                        cudaStream_t stream) {
    return launch_on_block(test_kernel_fill, block, size, stride, pattern, NULL, stream);
}

cudaError_t kernel_check(const void *block, size_t size, size_t stride, uint32_t pattern,
                         uint32_t *mismatches, cudaStream_t stream) {
    return launch_on_block(test_kernel_check, block, size, stride, pattern, mismatches, stream);
}

cudaError_t kernel_delay(unsigned ms, cudaStream_t stream) {
    return launch_timed(test_kernel_delay, NULL, ms, stream);
}

cudaError_t kernel_pulse(uint32_t *word, unsigned ms, cudaStream_t stream) {
    return launch_timed(test_kernel_pulse, word, ms, stream);
}

cudaError_t kernel_gate(uint32_t *gate, unsigned timeout_ms, cudaStream_t stream) {
    return launch_timed(test_kernel_gate, gate, timeout_ms, stream);
}

bool kernel_gate_open(uint32_t *gate) {
    return __atomic_exchange_n(gate, KERNEL_GATE_OPEN, __ATOMIC_SEQ_CST) != KERNEL_GATE_TIMED_OUT;
}

void kernel_gate_close(uint32_t *gate) {
    __atomic_store_n(gate, KERNEL_GATE_CLOSED, __ATOMIC_SEQ_CST);
}
