/* Contexts as the driver shows them, events over a whole context, and a context's end at exit. */
#include "scenario.h"

#include <pthread.h>

#define SIZE (2 * MIB)

static CUcontext current_context(void) {
    CUcontext context;
    OK(DRIVER(cuCtxGetCurrent)(&context));
    return context;
}

static bool is_active(int ordinal) {
    CUdevice device;
    unsigned flags;
    int active;
    OK(DRIVER(cuDeviceGet)(&device, ordinal));
    OK(DRIVER(cuDevicePrimaryCtxGetState)(device, &flags, &active));
    return active;
}

static void *bind_another_thread(void *context) {
    int device;
    EXPECT(current_context() == NULL, true);
    OK(DRIVER(cuCtxSetCurrent)(context));
    OK(cudaGetDevice(&device));
    EXPECT(device, 1);
    return NULL;
}

SCENARIO(a_context_is_bound_to_a_thread_by_use, NULL) {
    CUdevice device;
    CUcontext second;
    pthread_t thread;
    EXPECT(DRIVER(cuDeviceGet)(&device, 2), CUDA_ERROR_INVALID_DEVICE);
    EXPECT(current_context() || is_active(0), false);
    OK(cudaFree(NULL));
    EXPECT(current_context() && is_active(0) && !is_active(1), true);
    OK(DRIVER(cuDevicePrimaryCtxRetain)(&second, 1));
    EXPECT(is_active(1) && current_context() != second, true);
    EXPECT(pthread_create(&thread, NULL, bind_another_thread, second), 0);
    pthread_join(thread, NULL);
}

#if CUDART_VERSION >= 12050
static CUresult record_context(CUcontext context, cudaEvent_t event) {
    return DRIVER(cuCtxRecordEvent)(context, event);
}

SCENARIO(a_context_event_follows_all_earlier_work_and_holds_up_none, NULL) {
    cudaStream_t gone = new_stream(cudaStreamNonBlocking);
    cudaEvent_t event = new_event(0);
    uint32_t *gate = hold(gone);
    OK(cudaStreamDestroy(gone));
    OK(cudaSetDevice(1));
    hold(NULL);
    OK(cudaSetDevice(0));
    OK(record_context(current_context(), event));
    OK(cudaMemset(new_block(SIZE), 0, SIZE));
    OK(cudaStreamSynchronize(NULL));
    hold(NULL);
    EXPECT(cudaEventQuery(event), cudaErrorNotReady);
    EXPECT(kernel_gate_open(gate), true);
    OK(cudaEventSynchronize(event));
    EXPECT(cudaStreamQuery(NULL), cudaErrorNotReady);
}

SCENARIO(a_context_event_orders_a_stream_that_waits_for_it, NULL) {
    cudaStream_t first = new_stream(cudaStreamNonBlocking);
    cudaStream_t second = new_stream(cudaStreamNonBlocking);
    cudaEvent_t event = new_event(0);
    char *block = new_block(SIZE);
    hold(first);
    OK(kernel_fill(block, SIZE, 0, 1, first));
    OK(record_context(current_context(), event));
    OK(cudaStreamWaitEvent(second, event, 0));
    OK(kernel_fill(block, SIZE, 0, 2, second));
}

SCENARIO(a_context_event_spoils_even_a_relaxed_capture, NULL) {
    cudaStream_t stream = new_stream(cudaStreamNonBlocking);
    cudaEvent_t event = new_event(0);
    cudaGraph_t graph;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    OK(cudaSetDevice(1));
    OK(record_context(current_context(), new_event(0)));
    OK(cudaSetDevice(0));
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    EXPECT(record_context(current_context(), event), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    EXPECT(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
}

SCENARIO(a_context_event_needs_its_own_context_and_cuda_12_5, NULL) {
    cudaEvent_t event = new_event(0);
    EXPECT(record_context(NULL, event), CUDA_ERROR_INVALID_CONTEXT);
    OK(cudaSetDevice(1));
    EXPECT(record_context(current_context(), event), CUDA_ERROR_INVALID_HANDLE);
    EXPECT(entry_point("cuCtxRecordEvent", 12040) == NULL, true);
}
#endif

SCENARIO(a_driver_may_lack_context_events, NULL) {
    setenv("CUDASIM_CONTEXT_EVENTS", "0", 1);
    EXPECT(entry_point("cuCtxRecordEvent", 12050) == NULL, true);
}

static int parent_fd;

static void linger(void) {
    peer_signal(parent_fd);
    pause();
}

static void exit_with_work_pending(int fd) {
    parent_fd = fd;
    atexit(linger);
    char *block = import_block(fd);
    new_block(4 * MIB);
    hold(NULL);
    OK(kernel_fill(block, SIZE, 0, 1, NULL));
    exit(EXIT_SUCCESS);
}

SCENARIO(the_exit_handler_ends_contexts_while_the_process_lives, NULL) {
    const struct peer peer = peer_start(exit_with_work_pending);
    char *block = export_block(peer.fd, SIZE);
    peer_await(peer.fd);
    EXPECT(cudasim()->has_context(0, peer.pid), false);
    EXPECT(cudasim()->bytes_in_use(0), SIZE);
    OK(kernel_fill(block, SIZE, 0, 2, NULL));
    EXPECT(mismatches(block, SIZE, 2), 0);
    OK(cudaFree(block));
    EXPECT(cudasim()->bytes_in_use(0), 0);
}

static void exit_at_once(int fd) {
    (void)fd;
    exit(EXIT_SUCCESS);
}

SCENARIO(a_forked_childs_exit_ends_nothing, NULL) {
    new_block(SIZE);
    EXPECT(peer_join(peer_start(exit_at_once)), 0);
    EXPECT(cudasim()->has_context(0, getpid()), true);
    EXPECT(cudasim()->bytes_in_use(0), SIZE);
}

static const struct test tests[] = {
    TEST(a_context_is_bound_to_a_thread_by_use),
#if CUDART_VERSION >= 12050
    TEST(a_context_event_follows_all_earlier_work_and_holds_up_none),
    TEST(a_context_event_orders_a_stream_that_waits_for_it),
    TEST(a_context_event_spoils_even_a_relaxed_capture),
    TEST(a_context_event_needs_its_own_context_and_cuda_12_5),
#endif
    TEST(a_driver_may_lack_context_events),
    TEST(the_exit_handler_ends_contexts_while_the_process_lives),
    TEST(a_forked_childs_exit_ends_nothing),
};
TESTS_MAIN("cudasim contexts", tests)
