/* Kernels that use another device's memory. */
#include "scenario.h"

#define SIZE (2 * MIB)

static void export_and_wait(int fd) {
    export_block(fd, SIZE);
    pause();
}

static cudaIpcMemHandle_t new_foreign_handle(void) {
    cudaIpcMemHandle_t handle;
    PEER_RECEIVE(peer_start(export_and_wait).fd, handle);
    return handle;
}

static char *open_on(int device, cudaIpcMemHandle_t handle) {
    void *block;
    OK(cudaSetDevice(device));
    OK(cudaIpcOpenMemHandle(&block, handle, cudaIpcMemLazyEnablePeerAccess));
    return block;
}

static cudaError_t fill_from(int device, char *block) {
    OK(cudaSetDevice(device));
    OK(kernel_fill(block, SIZE, 0, 7, NULL));
    return cudaDeviceSynchronize();
}

static void enable(int device, int peer) {
    OK(cudaSetDevice(device));
    OK(cudaDeviceEnablePeerAccess(peer, 0));
}

SCENARIO(peer_access_reaches_old_and_new_memory, NULL) {
    char *old = new_block(SIZE);
    enable(1, 0);
    OK(cudaSetDevice(0));
    char *new = new_block(SIZE);
    OK(fill_from(1, old));
    OK(fill_from(1, new));
    EXPECT(mismatches(old, SIZE, 7) + mismatches(new, SIZE, 7), 0);
}

SCENARIO(enabling_and_disabling_get_their_codes, NULL) {
    EXPECT(cudaDeviceEnablePeerAccess(0, 0), cudaErrorInvalidDevice);
    EXPECT(cudaDeviceEnablePeerAccess(2, 0), cudaErrorInvalidDevice);
    EXPECT(cudaDeviceEnablePeerAccess(1, 1), cudaErrorInvalidValue);
    EXPECT(cudaDeviceDisablePeerAccess(1), cudaErrorPeerAccessNotEnabled);
    enable(0, 1);
    EXPECT(cudasim()->has_context(1, getpid()), true);
    EXPECT(cudaDeviceEnablePeerAccess(1, 0), cudaErrorPeerAccessAlreadyEnabled);
    OK(cudaSetDevice(1));
    OK(cudaDeviceReset());
    enable(0, 1);
}

SCENARIO(peer_access_needs_a_path, NULL) {
    setenv("CUDASIM_PEERS", "0", 1);
    EXPECT(cudaDeviceEnablePeerAccess(1, 0), cudaErrorInvalidDevice);
}

SCENARIO(peer_access_goes_one_way, "on another device") {
    char *block = new_block(SIZE);
    enable(0, 1);
    EXPECT(fill_from(1, block), cudaErrorIllegalAddress);
}

SCENARIO(disabling_takes_access_away, "on another device") {
    char *block = new_block(SIZE);
    enable(1, 0);
    OK(cudaDeviceDisablePeerAccess(0));
    EXPECT(fill_from(1, block), cudaErrorIllegalAddress);
}

SCENARIO(disabling_with_work_pending, "work is still pending") {
    char *block = new_block(SIZE);
    enable(1, 0);
    hold(NULL);
    OK(kernel_fill(block, SIZE, 0, 7, NULL));
    OK(cudaDeviceDisablePeerAccess(0));
}

SCENARIO(peer_access_does_not_reach_an_import, "opened on another device only") {
    char *block = open_on(0, new_foreign_handle());
    enable(1, 0);
    EXPECT(fill_from(1, block), cudaErrorIllegalAddress);
}

SCENARIO(an_import_is_counted_on_each_device, NULL) {
    const cudaIpcMemHandle_t handle = new_foreign_handle();
    char *block = open_on(1, handle);
    struct cudaPointerAttributes attributes;
    OK(cudaPointerGetAttributes(&attributes, block));
    EXPECT(attributes.device, 0);
    EXPECT(open_on(1, handle) == block && open_on(0, handle) == block, true);
    OK(cudaIpcCloseMemHandle(block));
    OK(cudaSetDevice(1));
    OK(cudaIpcCloseMemHandle(block));
    OK(fill_from(1, block));
    OK(cudaIpcCloseMemHandle(block));
    EXPECT(cudasim()->leaks(NULL), 0);
}

SCENARIO(a_close_ends_that_devices_access, "opened on another device only") {
    const cudaIpcMemHandle_t handle = new_foreign_handle();
    char *block = open_on(1, handle);
    OK(cudaIpcCloseMemHandle(open_on(0, handle)));
    EXPECT(fill_from(0, block), cudaErrorIllegalAddress);
}

SCENARIO(one_devices_close_with_its_work_pending, "work is still pending") {
    const cudaIpcMemHandle_t handle = new_foreign_handle();
    open_on(0, handle);
    char *block = open_on(1, handle);
    hold(NULL);
    OK(kernel_fill(block, SIZE, 0, 7, NULL));
    OK(cudaIpcCloseMemHandle(block));
}

SCENARIO(a_reset_closes_only_its_own_opens, NULL) {
    const cudaIpcMemHandle_t handle = new_foreign_handle();
    open_on(1, handle);
    char *block = open_on(0, handle);
    OK(cudaDeviceReset());
    OK(fill_from(1, block));
    OK(cudaDeviceReset());
    EXPECT(cudasim()->leaks(NULL), 0);
}

static const struct test tests[] = {
    TEST(peer_access_reaches_old_and_new_memory),
    TEST(enabling_and_disabling_get_their_codes),
    TEST(peer_access_needs_a_path),
    TEST(peer_access_goes_one_way),
    TEST(disabling_takes_access_away),
    TEST(disabling_with_work_pending),
    TEST(peer_access_does_not_reach_an_import),
    TEST(an_import_is_counted_on_each_device),
    TEST(a_close_ends_that_devices_access),
    TEST(one_devices_close_with_its_work_pending),
    TEST(a_reset_closes_only_its_own_opens),
};
TESTS_MAIN("cudasim peers", tests)
