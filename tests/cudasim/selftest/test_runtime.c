/* Devices, errors, the life of a process, and the extras. */
#include "scenario.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

SCENARIO(no_driver_is_an_error_that_stays, NULL) {
    setenv("CUDASIM_DEVICES", "none", 1);
    int count = -1;
    EXPECT(cudaGetDeviceCount(&count), cudaErrorInsufficientDriver);
    EXPECT(count, -1);
    EXPECT(cudaGetLastError(), cudaErrorInsufficientDriver);
    EXPECT(cudaGetLastError(), cudaErrorInsufficientDriver);
}

SCENARIO(all_devices_hidden, NULL) {
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    int count;
    EXPECT(cudaGetDeviceCount(&count), cudaErrorNoDevice);
}

static void report_second_uuid(int fd) {
    struct cudaDeviceProp properties;
    OK(cudaGetDeviceProperties(&properties, 1));
    PEER_SEND(fd, properties.uuid);
}

SCENARIO(visible_devices_are_reordered, NULL) {
    const struct peer peer = peer_start(report_second_uuid);
    unsigned char uuid[16];
    PEER_RECEIVE(peer.fd, uuid);
    EXPECT(peer_join(peer), 0);
    char list[64];
    snprintf(list, sizeof list, "GPU-%02x%02x%02x%02x-%02x,0,7,1", uuid[0], uuid[1], uuid[2],
             uuid[3], uuid[4]);
    setenv("CUDA_VISIBLE_DEVICES", list, 1);

    int count;
    struct cudaDeviceProp properties;
    OK(cudaGetDeviceCount(&count));
    EXPECT(count, 2);
    OK(cudaGetDeviceProperties(&properties, 0));
    EXPECT(memcmp(&properties.uuid, uuid, sizeof uuid), 0);
    EXPECT(properties.totalGlobalMem, 32 * MIB);
    new_block(2 * MIB);
    EXPECT(cudasim()->bytes_in_use(1), 2 * MIB);
    EXPECT(cudaSetDevice(2), cudaErrorInvalidDevice);
}

static void take_device(int fd) {
    OK(cudaSetDevice(0));
    peer_signal(fd);
    pause();
}

SCENARIO(an_exclusive_device_takes_one_process, NULL) {
    setenv("CUDASIM_EXCLUSIVE", "1", 1);
    const struct peer peer = peer_start(take_device);
    peer_await(peer.fd);
    int mode;
    OK(cudaDeviceGetAttribute(&mode, cudaDevAttrComputeMode, 0));
    EXPECT(mode, cudaComputeModeExclusiveProcess);
    EXPECT(cudaSetDevice(0), cudaErrorDevicesUnavailable);
    peer_kill(peer);
    OK(cudaSetDevice(0));
    peer_join(peer);
}

static void *expect_fresh_thread(void *unused) {
    int device;
    OK(cudaGetLastError());
    OK(cudaGetDevice(&device));
    EXPECT(device, 0);
    return unused;
}

SCENARIO(last_error_and_device_are_per_thread, NULL) {
    void *block;
    pthread_t thread;
    OK(cudaSetDevice(1));
    EXPECT(cudaMalloc(&block, 33 * MIB), cudaErrorMemoryAllocation);
    EXPECT(pthread_create(&thread, NULL, expect_fresh_thread, NULL), 0);
    pthread_join(thread, NULL);
    hold(NULL);
    EXPECT(cudaStreamQuery(NULL), cudaErrorNotReady);
    EXPECT(cudaPeekAtLastError(), cudaErrorMemoryAllocation);
    EXPECT(cudaGetLastError(), cudaErrorMemoryAllocation);
    OK(cudaGetLastError());
    EXPECT(strcmp(cudaGetErrorName(cudaErrorMemoryAllocation), "cudaErrorMemoryAllocation"), 0);
}

SCENARIO(errors_are_injected_once_or_onwards, NULL) {
    setenv("CUDASIM_FAIL", "cudaMalloc:2:2,cudaFree:2+:46", 1);
    void *block;
    new_block(MIB);
    EXPECT(cudaMalloc(&block, MIB), cudaErrorMemoryAllocation);
    block = new_block(MIB);
    OK(cudaFree(NULL));
    EXPECT(cudaFree(block), cudaErrorDevicesUnavailable);
    EXPECT(cudaFree(block), cudaErrorDevicesUnavailable);
    cudasim()->fail("cudaFree", 0, 0, false);
    cudasim()->fail("any", 2, cudaErrorCudartUnloading, false);
    OK(cudaFree(block));
    EXPECT(cudaDeviceSynchronize(), cudaErrorCudartUnloading);
    EXPECT(cudasim()->calls("cudaMalloc"), 3);
    EXPECT(cudasim()->bytes_in_use(0), MIB);
}

SCENARIO(a_sticky_error_never_clears, NULL) {
    cudaEvent_t event = new_event(0);
    cudasim()->fail("cudaEventRecord", 1, cudaErrorLaunchFailure, false);
    EXPECT(cudaEventRecord(event, NULL), cudaErrorLaunchFailure);
    EXPECT(cudaGetLastError(), cudaErrorLaunchFailure);
    EXPECT(cudaGetLastError(), cudaErrorLaunchFailure);
    EXPECT(cudaEventQuery(event), cudaErrorLaunchFailure);
}

static void *free_nothing(void *unused) {
    OK(cudaFree(NULL));
    return unused;
}

SCENARIO(a_stalled_call_holds_up_no_other, NULL) {
    setenv("CUDASIM_STALL", "cudaFree:sync", 1);
    uint32_t *gate = hold(new_stream(cudaStreamNonBlocking));
    pthread_t thread;
    EXPECT(pthread_create(&thread, NULL, free_nothing, NULL), 0);
    while (cudasim()->calls("cudaFree") == 0)
        settle();
    new_block(MIB);
    EXPECT(pthread_tryjoin_np(thread, NULL) != 0, true);
    EXPECT(kernel_gate_open(gate), true);
    pthread_join(thread, NULL);
}

static void expect_forked(int fd) {
    int count;
    (void)fd;
    EXPECT(cudaGetDeviceCount(&count), cudaErrorInitializationError);
}

SCENARIO(a_forked_child_cannot_use_cuda, NULL) {
    int count;
    OK(cudaGetDeviceCount(&count));
    EXPECT(peer_join(peer_start(expect_forked)), 0);
    new_block(MIB);
}

static void expect_unloading(void) {
    EXPECT(cudaFree(NULL), cudaErrorCudartUnloading);
    _exit(EXIT_SUCCESS);
}

static void expect_usable(void) {
    OK(cudaFree(NULL));
}

SCENARIO(early_exit_handlers_run_after_unloading, NULL) {
    atexit(expect_unloading);
    OK(cudaFree(NULL));
    atexit(expect_usable);
    exit(EXIT_FAILURE);
}

static void call_cuda(void *result) {
    *(cudaError_t *)result = cudaFree(NULL);
}

SCENARIO(a_host_function_may_not_call_cuda, "from a host function") {
    cudaError_t result = cudaSuccess;
    OK(cudaLaunchHostFunc(NULL, call_cuda, &result));
    OK(cudaDeviceSynchronize());
    EXPECT(result, cudaErrorNotPermitted);
    EXPECT(cudasim()->violations(), 1);
}

SCENARIO(a_reset_destroys_everything, "destroyed or never existed") {
    cudaStream_t stream = new_stream(0);
    cudaEvent_t event = new_event(0);
    char *block = new_block(MIB);
    struct cudasim_leaks leaks;
    EXPECT(cudasim()->leaks(&leaks), 3);
    EXPECT(leaks.allocations == 1 && leaks.streams == 1 && leaks.events == 1, true);
    OK(cudaDeviceReset());
    EXPECT(cudasim()->leaks(NULL), 0);
    EXPECT(cudaStreamQuery(stream), cudaErrorInvalidResourceHandle);
    EXPECT(cudaEventQuery(event), cudaErrorInvalidResourceHandle);
    EXPECT(cudaFree(block), cudaErrorInvalidValue);
}

static void misuse_alone(int fd) {
    (void)fd;
    unsetenv("CUDASIM_DIR");
    char *block = new_block(2 * MIB);
    cudaIpcMemHandle_t handle;
    cudaIpcGetMemHandle(&handle, block + 1);
}

SCENARIO(with_no_folder_a_violation_aborts, NULL) {
    EXPECT(peer_join(peer_start(misuse_alone)), 128 + SIGABRT);
}

static const struct test tests[] = {
    TEST(no_driver_is_an_error_that_stays),     TEST(all_devices_hidden),
    TEST(visible_devices_are_reordered),        TEST(an_exclusive_device_takes_one_process),
    TEST(last_error_and_device_are_per_thread), TEST(errors_are_injected_once_or_onwards),
    TEST(a_sticky_error_never_clears),          TEST(a_stalled_call_holds_up_no_other),
    TEST(a_forked_child_cannot_use_cuda),       TEST(early_exit_handlers_run_after_unloading),
    TEST(a_host_function_may_not_call_cuda),    TEST(a_reset_destroys_everything),
    TEST(with_no_folder_a_violation_aborts),
};
TESTS_MAIN("cudasim runtime", tests)
