#include "tests/api/device.h"

#include <stdatomic.h>

#include "common/clock.h"

enum { GATES_MAX = 32, GATE_TIMEOUT_MS = 30000, SOON_US = 30000, LATE_US = 1000000 };
enum { BUSY_PATTERN = 0x600df00d, OTHER_PATTERN = 0x0badbeef };

static uint32_t *mismatch_count, *gates[GATES_MAX];
static atomic_uint gates_closed, gates_opened;

void devices_prepare(int count) {
    int found = 0;
    if (cudaGetDeviceCount(&found) != cudaSuccess || found < count) {
        MUST(!cudasim());
        skip("this machine has too few GPUs");
    }
    for (int device = count - 1; device >= 0; device--) {
        OK(cudaSetDevice(device));
        OK(kernels_load());
    }
    OK(kernel_word_new(&mismatch_count));
    for (size_t i = 0; i < GATES_MAX; i++)
        OK(kernel_word_new(&gates[i]));
}

const struct cudasim *need_simulator(void) {
    const struct cudasim *simulator = cudasim();
    if (!simulator)
        skip("it needs the simulator");
    return simulator;
}

cudaStream_t new_stream(void) {
    cudaStream_t stream;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

cudaStream_t new_attached_stream(void) {
    cudaStream_t stream = new_stream();
    OK(gpucache_stream_attach(stream));
    return stream;
}

cudaStream_t new_blocking_stream(void) {
    cudaStream_t stream;
    OK(cudaStreamCreate(&stream));
    return stream;
}

void order_after(cudaStream_t waiter, cudaStream_t first) {
    cudaEvent_t event;
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    OK(cudaThreadExchangeStreamCaptureMode(&mode));
    OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    OK(cudaEventRecord(event, first));
    OK(cudaStreamWaitEvent(waiter, event, 0));
    OK(cudaEventDestroy(event));
    OK(cudaThreadExchangeStreamCaptureMode(&mode));
}

static size_t stride_for(size_t size) {
    return size > 2 * MIB ? MIB : size > 16 * KIB ? 64 * KIB : 0;
}

void fill(void *block, size_t size, uint32_t pattern, cudaStream_t stream) {
    OK(kernel_fill(block, size, stride_for(size), pattern, stream));
}

void verify(const void *block, size_t size, uint32_t pattern, cudaStream_t stream) {
    OK(kernel_check(block, size, stride_for(size), pattern, mismatch_count, stream));
}

uint32_t mismatches(void) {
    OK(cudaDeviceSynchronize());
    return kernel_word_read(mismatch_count);
}

void close_gate(cudaStream_t stream) {
    const unsigned i = gates_closed++;
    MUST(i < GATES_MAX);
    OK(kernel_gate(gates[i], GATE_TIMEOUT_MS, stream));
}

void open_gates(void) {
    while (gates_opened < gates_closed)
        MUST(kernel_gate_open(gates[gates_opened++]));
}

static void *open_after(void *pause_us) {
    sleep_us((long)pause_us);
    open_gates();
    return NULL;
}

pthread_t open_gates_soon(void) {
    return start_thread(open_after, (void *)SOON_US);
}

pthread_t open_gates_late(void) {
    return start_thread(open_after, (void *)LATE_US);
}

bool gates_are_open(void) {
    return gates_opened == gates_closed;
}

void keep_busy(void *block, size_t size, cudaStream_t stream) {
    fill(block, size, BUSY_PATTERN, stream);
    close_gate(stream);
    verify(block, size, BUSY_PATTERN, stream);
}

char *fenced_block(gpucache_pool *pool, size_t size, cudaStream_t stream) {
    char *block = new_block(pool, size, stream);
    keep_busy(block, size, stream);
    free_block(pool, block, stream);
    return block;
}

char *overwritten_block(gpucache_pool *pool, size_t size, cudaStream_t stream) {
    char *block = new_block(pool, size, stream);
    fill(block, size, OTHER_PATTERN, stream);
    OK(cudaStreamSynchronize(stream));
    return block;
}

void check_fenced(gpucache_pool *pool, const char *block, cudaStream_t other) {
    CU_ASSERT(overwritten_block(pool, WHOLE, other) != block);
    open_gates();
    CHECK_EQ(mismatches(), 0);
    CHECK_EQ(overwritten_block(pool, WHOLE, other), block);
}
