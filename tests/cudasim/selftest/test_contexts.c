/* Contexts as the driver shows them, events over a whole context, and a context's end at exit. */
#include "scenario.h"
#include "tests/cudasim/calls.h"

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

static CUcontext new_context(int device) {
    CUcontext context;
    OK(((PFN_cuCtxCreate_v11040)entry_point("cuCtxCreate", 11040))(&context, NULL, 0, 0, device));
    return context;
}

static unsigned long long id_of(CUcontext context) {
    unsigned long long id = 0;
    DRIVER(cuCtxGetId)(context, &id);
    return id;
}

SCENARIO(contexts_stack_and_the_runtime_works_in_the_top_one, NULL) {
    CUcontext first = new_context(1), second = new_context(0), found;
    int device;
    OK(DRIVER(cuCtxPopCurrent)(&found));
    EXPECT(found == second && current_context() == first, true);
    OK(cudaGetDevice(&device));
    EXPECT(device, 1);
    OK(DRIVER(cuPointerGetAttribute)(&found, CU_POINTER_ATTRIBUTE_CONTEXT,
                                     (CUdeviceptr)new_block(SIZE)));
    EXPECT(found == first && !is_active(0) && !is_active(1), true);
    OK(cudaDeviceReset());
    EXPECT(cudasim()->bytes_in_use(1), SIZE);
    OK(DRIVER(cuCtxDestroy)(first));
    EXPECT(current_context() || cudasim()->bytes_in_use(1) || cudasim()->contexts(1), false);
}

SCENARIO(each_context_has_its_own_streams_and_events, NULL) {
    cudaEvent_t event = new_event(0);
    cudaStream_t outer = new_stream(0);
    new_context(0);
    hold(NULL);
    EXPECT(cudaEventRecord(event, NULL), cudaErrorInvalidResourceHandle);
    OK(cudaEventRecord(event, outer));
    EXPECT(cudaStreamQuery(NULL), cudaErrorNotReady);
    OK(DRIVER(cuCtxPopCurrent)(NULL));
    OK(cudaDeviceSynchronize());
    OK(cudaStreamQuery(NULL));
}

SCENARIO(handles_of_contexts_come_back_but_ids_do_not, NULL) {
    OK(cudaSetDevice(0));
    CUcontext primary = current_context();
    unsigned long long id = id_of(primary), unused;
    OK(cudaDeviceReset());
    EXPECT(DRIVER(cuCtxGetId)(NULL, &unused), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    OK(cudaFree(NULL));
    EXPECT(current_context() == primary && id_of(primary) != id, true);
    CUcontext own = new_context(0);
    id = id_of(own);
    OK(DRIVER(cuCtxDestroy)(own));
    EXPECT(new_context(1) == own && id_of(own) != id, true);
}

SCENARIO(a_primary_context_ends_with_its_last_release, NULL) {
    CUcontext context;
    OK(DRIVER(cuDevicePrimaryCtxRetain)(&context, 1));
    OK(DRIVER(cuDevicePrimaryCtxRetain)(&context, 1));
    OK(DRIVER(cuDevicePrimaryCtxRelease)(1));
    EXPECT(is_active(1), true);
    OK(DRIVER(cuDevicePrimaryCtxRelease)(1));
    EXPECT(is_active(1), false);
    EXPECT(DRIVER(cuDevicePrimaryCtxRelease)(1), CUDA_ERROR_INVALID_CONTEXT);
}

SCENARIO(a_driver_call_and_its_twin_share_a_counter, NULL) {
    __typeof__(&cuMemAlloc) allocate = DRIVER(cuMemAlloc);
    CUdeviceptr address;
    const uint64_t before = cudasim()->calls("any");
    new_block(SIZE);
    OK(allocate(&address, SIZE));
    EXPECT(cudasim()->calls("any") - before, 2);
    EXPECT(cudasim()->calls("cuMemAlloc"), 2);
    cudasim()->fail("cudaMalloc", 1, cudaErrorUnknown, false);
    EXPECT(allocate(&address, SIZE), CUDA_ERROR_UNKNOWN);
    OK(cudaGetLastError());
}

static void *allocate_a_block(void *unused) {
    new_block(SIZE);
    return unused;
}

SCENARIO(a_thread_has_counters_of_its_own, NULL) {
    pthread_t other;
    new_block(SIZE);
    OK(pthread_create(&other, NULL, allocate_a_block, NULL));
    OK(pthread_join(other, NULL));
    EXPECT(cudasim()->calls("cudaMalloc"), 2);
    EXPECT(cudasim()->thread_calls("cudaMalloc"), 1);
    EXPECT(cudasim()->thread_calls("any"), cudasim()->calls("any") - 1);
}

#define AS_LOOKUP(name, version, suffix, counter) {#name, version},
SCENARIO(a_lookup_follows_the_version_and_the_flag, NULL) {
    static const struct {
        const char *name;
        int version;
    } all[] = {DRIVER_CALLS(AS_LOOKUP)};
    __typeof__(&cuGetProcAddress) find = DRIVER(cuGetProcAddress);
    CUdriverProcAddressQueryResult status;
    void *plain, *other;
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
        if (all[i].version <= CUDA_VERSION)
            EXPECT(find(all[i].name, &plain, all[i].version, 0, &status) || !plain, false);
    OK(find("cuCtxCreate", &plain, 11030, 0, NULL));
    OK(find("cuCtxCreate", &other, 11040, 0, NULL));
    EXPECT(plain != other, true);
    OK(find("cuCtxGetId", &plain, 11080, 0, &status));
    EXPECT(!plain && status == CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT, true);

    unsigned long long own, named;
    PFN_cuStreamGetId_v12000 get_id;
    OK(cudaStreamGetId(cudaStreamPerThread, &named));
    OK(find("cuStreamGetId", (void **)&get_id, 12000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM,
            NULL));
    OK(get_id(NULL, &own));
    EXPECT(own, named);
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
    TEST(contexts_stack_and_the_runtime_works_in_the_top_one),
    TEST(each_context_has_its_own_streams_and_events),
    TEST(handles_of_contexts_come_back_but_ids_do_not),
    TEST(a_primary_context_ends_with_its_last_release),
    TEST(a_driver_call_and_its_twin_share_a_counter),
    TEST(a_thread_has_counters_of_its_own),
    TEST(a_lookup_follows_the_version_and_the_flag),
    TEST(the_exit_handler_ends_contexts_while_the_process_lives),
    TEST(a_forked_childs_exit_ends_nothing),
};
TESTS_MAIN("cudasim contexts", tests)
