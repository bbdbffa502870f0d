/* What frameworks need of CUDA, and gpucache itself does not. */
#include "scenario.h"

#include <string.h>

#define SIZE (2 * MIB)

static void export_and_wait(int fd) {
    export_block(fd, SIZE);
    pause();
}

static void fill_late(char *block) {
    cudaStream_t stream = new_stream(cudaStreamNonBlocking);
    OK(kernel_delay(50, stream));
    OK(kernel_fill(block, SIZE, 0, 1, stream));
}

SCENARIO(unless_strict_frees_and_closes_wait, NULL) {
    setenv("CUDASIM_STRICT", "0", 1);
    char *imported = import_block(peer_start(export_and_wait).fd), *owned = new_block(SIZE);
    fill_late(imported);
    OK(cudaIpcCloseMemHandle(imported));
    fill_late(owned);
    OK(cudaSetDevice(1));
    OK(cudaFree(owned));
}

SCENARIO(unless_strict_events_come_and_go_in_a_capture, NULL) {
    setenv("CUDASIM_STRICT", "0", 1);
    cudaStream_t stream = new_stream(cudaStreamNonBlocking);
    char *block = new_block(SIZE);
    cudaGraph_t graph;
    size_t nodes;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(cudaEventDestroy(new_event(0)));
    OK(kernel_fill(block, SIZE, 0, 1, stream));
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphGetNodes(graph, NULL, &nodes));
    EXPECT(nodes, 1);
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    EXPECT(cudaFree(block), cudaErrorStreamCaptureUnsupported);
}

SCENARIO(events_time_the_work_between_them, NULL) {
    cudaEvent_t start, end, untimed = new_event(0);
    float ms;
    OK(cudaEventCreate(&start));
    OK(cudaEventCreate(&end));
    OK(cudaEventRecord(start, NULL));
    OK(cudaEventRecord(untimed, NULL));
    EXPECT(cudaEventElapsedTime(&ms, end, start), cudaErrorInvalidResourceHandle);
    uint32_t *gate = hold(NULL);
    OK(kernel_delay(10, NULL));
    OK(cudaEventRecordWithFlags(end, NULL, 0));
    EXPECT(cudaEventElapsedTime(&ms, start, end), cudaErrorNotReady);
    kernel_gate_open(gate);
    OK(cudaDeviceSynchronize());
    EXPECT(cudaEventElapsedTime(&ms, start, untimed), cudaErrorInvalidResourceHandle);
    OK(cudaEventElapsedTime(&ms, start, end));
    EXPECT(ms >= 10, true);
}

SCENARIO(words_and_rows_are_written, NULL) {
    char *block = new_block(SIZE), text[10] = "";
    OK(DRIVER(cuMemsetD32Async)((CUdeviceptr)block, 0x64636261, 3, NULL));
    OK(DRIVER(cuStreamWriteValue32)(NULL, (CUdeviceptr)block + 4, 0x68676665, 0));
    EXPECT(DRIVER(cuMemsetD32Async)((CUdeviceptr)block + 1, 0, 1, NULL), CUDA_ERROR_INVALID_VALUE);
    OK(cudaMemcpy2DAsync(text, 3, block, 4, 3, 3, cudaMemcpyDeviceToHost, NULL));
    EXPECT(strcmp(text, "abcefgabc"), 0);
    EXPECT(cudaMemcpy2DAsync(text, 2, block, 4, 3, 3, cudaMemcpyDeviceToHost, NULL),
           cudaErrorInvalidPitchValue);
}

SCENARIO(access_is_set_on_several_whole_mappings, NULL) {
    const CUmemAccess_flags access = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    CUdeviceptr address;
    OK(driver_get()->reserve(&address, 4 * SIZE, 0, 0, 0));
    OK(driver_get()->map(address, SIZE, 0, new_handle(SIZE), 0));
    OK(driver_get()->map(address + SIZE, 2 * SIZE, 0, new_handle(2 * SIZE), 0));
    EXPECT(driver_set_access(address, 2 * SIZE, 0, access), CUDA_ERROR_INVALID_VALUE);
    EXPECT(driver_set_access(address, 4 * SIZE, 0, access), CUDA_ERROR_INVALID_VALUE);
    OK(driver_set_access(address, 3 * SIZE, 0, access));
    OK(kernel_fill((char *)address, 3 * SIZE, 0, 1, NULL));
    EXPECT(mismatches((char *)address, 3 * SIZE, 1), 0);
}

SCENARIO(what_is_not_modelled_is_refused, NULL) {
    EXPECT(cudaMemPoolSetAccess(NULL, NULL, 0), cudaErrorNotSupported);
}

static const struct test tests[] = {
    TEST(unless_strict_frees_and_closes_wait),
    TEST(unless_strict_events_come_and_go_in_a_capture),
    TEST(events_time_the_work_between_them),
    TEST(words_and_rows_are_written),
    TEST(access_is_set_on_several_whole_mappings),
    TEST(what_is_not_modelled_is_refused),
};
TESTS_MAIN("cudasim frameworks", tests)
