/* The tenant on the CUDA runtime, with kernels. */
#include "tests/gpu/kernels.h"
#include "tests/swap/tenant.h"

static cudaStream_t stream;
static uint32_t *gate;

int tenant_allocate(char **block, size_t size) {
    return (int)cudaMalloc((void **)block, size);
}

void tenant_fill(char *address, size_t size, uint32_t pattern) {
    OK(kernel_fill(address, size, 0, pattern, stream));
}

void tenant_copy(char *to, const char *from, size_t size) {
    OK(cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice, stream));
}

void tenant_read(void *to, const char *from, size_t size) {
    OK(cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToHost, stream));
    tenant_wait();
}

void tenant_wait(void) {
    OK(cudaStreamSynchronize(stream));
}

static long long start(void) {
    OK(kernels_load());
    OK(kernel_word_new(&gate));
    return cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
}

/* With 1 it starts a kernel that runs until it is told 0, which first makes another call. */
static long long running(void) {
    if (argument)
        return kernel_gate(gate, 60000, stream);
    OK(kernel_delay(0, stream));
    EXPECT(kernel_gate_open(gate));
    return cudaStreamSynchronize(stream);
}

static long long reset(void) {
    OK(cudaDeviceReset());
    return start();
}

/* The second GPU's kernels use the first's blocks, from before and after access was enabled. */
static long long across_gpus(void) {
    static char *blocks[2];
    static uint32_t *mismatches;
    for (uint32_t i = 0; i < 2 && !mismatches; i++) {
        OK(cudaSetDevice(0));
        OK(cudaMalloc((void **)&blocks[i], 2 * MIB));
        OK(cudaSetDevice(1));
        OK(i ? kernels_load() : cudaDeviceEnablePeerAccess(0, 0));
        OK(kernel_fill(blocks[i], 2 * MIB, 0, i + 5, NULL));
    }
    OK(mismatches ? cudaSuccess : kernel_word_new(&mismatches));
    for (uint32_t i = 0; i < 2; i++)
        OK(kernel_check(blocks[i], 2 * MIB, 0, i + 5, mismatches, NULL));
    OK(cudaDeviceSynchronize());
    return kernel_word_read(mismatches);
}

const struct step steps[] = {
    TENANT_STEPS, STEP(start), STEP(running), STEP(reset), STEP(across_gpus), {0},
};
