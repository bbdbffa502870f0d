/* The driver API: VMM memory, its descriptors and its mappings. */
#include "scenario.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

/* CUDA 13 deprecates cudaGetDriverEntryPoint. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define SIZE (2 * MIB)
enum { PATTERN = 0x11223344 };

static CUresult set_access(const char *block, int device, CUmemAccess_flags access) {
    return driver_set_access((CUdeviceptr)block, SIZE, device, access);
}

static int attribute(CUdevice_attribute which) {
    int value;
    OK(driver_get()->attribute(&value, which, 0));
    return value;
}

SCENARIO(entry_points_need_no_context_and_keep_the_last_error, NULL) {
    enum cudaDriverEntryPointQueryResult status;
    void *function = &status;
    const char *text;
    OK(cudaGetDriverEntryPoint("cuNoSuchCall", &function, cudaEnableDefault, &status));
    EXPECT(!function && status == cudaDriverEntryPointSymbolNotFound, true);
    EXPECT(attribute(102) && attribute(103) && attribute(110), true);
    cudasim()->fail("cuMemRelease", 1, CUDA_ERROR_UNKNOWN, false);
    const CUmemGenericAllocationHandle handle = new_handle(SIZE);
    EXPECT(driver_get()->release(handle), CUDA_ERROR_UNKNOWN);
    OK(driver_get()->release(handle));
    EXPECT(cudasim()->calls("cuMemRelease"), 2);
    OK(cudaGetLastError());
    EXPECT(cudasim()->contexts(0), 0);
    OK(driver_get()->error_text(CUDA_ERROR_OUT_OF_MEMORY, &text));
    EXPECT(strcmp(text, "out of memory"), 0);
}

SCENARIO(vmm_can_be_switched_off, NULL) {
    setenv("CUDASIM_VMM", "0", 1);
    const CUmemAllocationProp properties = shareable(0);
    CUmemGenericAllocationHandle handle;
    EXPECT(attribute(102) || attribute(103) || attribute(110), false);
    EXPECT(driver_get()->create(&handle, SIZE, &properties, 0), CUDA_ERROR_NOT_SUPPORTED);
}

SCENARIO(rdma_and_peers_can_be_switched_off, NULL) {
    setenv("CUDASIM_RDMA", "0", 1);
    setenv("CUDASIM_PEERS", "0", 1);
    CUmemAllocationProp properties = shareable(0);
    CUmemGenericAllocationHandle handle;
    int is_reachable;
    properties.allocFlags.gpuDirectRDMACapable = 1;
    EXPECT(attribute(110), 0);
    EXPECT(driver_get()->create(&handle, SIZE, &properties, 0), CUDA_ERROR_NOT_SUPPORTED);
    OK(cudaDeviceCanAccessPeer(&is_reachable, 1, 0));
    EXPECT(is_reachable, 0);
    EXPECT(set_access(map_handle(new_handle(SIZE), SIZE), 1, CU_MEM_ACCESS_FLAGS_PROT_READ),
           CUDA_ERROR_INVALID_DEVICE);
}

SCENARIO(a_handle_a_mapping_or_a_descriptor_keeps_the_memory, NULL) {
    const int descriptor = new_descriptor(SIZE, PATTERN);
    CUmemGenericAllocationHandle handle;
    EXPECT(fcntl(descriptor, F_GETFD), FD_CLOEXEC);
    EXPECT(cudasim()->bytes_in_use(0), SIZE);
    OK(import_descriptor(&handle, descriptor));
    close(descriptor);
    EXPECT(cudasim()->bytes_in_use(0), SIZE);
    char *block = map_handle(handle, SIZE);
    struct cudasim_leaks leaks;
    EXPECT(cudasim()->leaks(&leaks), 3);
    EXPECT(leaks.handles == 1 && leaks.mappings == 1 && leaks.reservations == 1, true);
    OK(driver_get()->release(handle));
    EXPECT(cudasim()->bytes_in_use(0), SIZE);
    EXPECT(mismatches(block, SIZE, PATTERN), 0);
    OK(driver_unmap((CUdeviceptr)block, SIZE));
    EXPECT(cudasim()->bytes_in_use(0), 0);
    EXPECT(cudasim()->leaks(NULL), 0);
}

static void send_and_wait(int fd) {
    const int descriptor = new_descriptor(SIZE, PATTERN);
    peer_send_descriptor(fd, descriptor);
    close(descriptor);
    pause();
}

SCENARIO(a_queued_descriptor_outlives_its_creator, NULL) {
    const struct peer creator = peer_start(send_and_wait);
    char byte;
    EXPECT(recv(creator.fd, &byte, 1, MSG_PEEK), 1);
    peer_kill(creator);
    EXPECT(cudasim()->bytes_in_use(0), SIZE);
    const int descriptor = peer_receive_descriptor(creator.fd);
    EXPECT(mismatches(map_descriptor(descriptor, SIZE), SIZE, PATTERN), 0);
}

SCENARIO(a_closed_descriptor_makes_room, NULL) {
    CUmemGenericAllocationHandle handle = new_handle(64 * MIB);
    const CUmemAllocationProp properties = shareable(0);
    int descriptor;
    OK(driver_get()->export_handle(&descriptor, handle, properties.requestedHandleTypes, 0));
    OK(driver_get()->release(handle));
    EXPECT(driver_get()->create(&handle, SIZE, &properties, 0), CUDA_ERROR_OUT_OF_MEMORY);
    close(descriptor);
    new_block(64 * MIB);
}

SCENARIO(new_memory_is_poisoned_and_zeroing_is_sparse, NULL) {
    const size_t size = 64 * MIB;
    const CUmemGenericAllocationHandle handle = new_handle(size);
    char *block = map_handle(handle, size);
    EXPECT(mismatches(block, 256, 0) + mismatches(block + size - 256, 256, 0), 2);
    OK(cudaMemset(block, 1, MIB));
    OK(cudaMemset(block + 256, 0, size - 512));
    EXPECT(mismatches(block, MIB, 0), 1);
    EXPECT(mismatches(block + size - 8192, 8192, 0), 1);
    struct stat status;
    int descriptor;
    OK(driver_get()->export_handle(&descriptor, handle, shareable(0).requestedHandleTypes, 0));
    EXPECT(fstat(descriptor, &status), 0);
    EXPECT((size_t)status.st_blocks * 512 < size / 4, true);
}

SCENARIO(bad_arguments_get_their_codes, NULL) {
    const struct driver *driver = driver_get();
    CUmemAllocationProp properties = shareable(0);
    CUmemGenericAllocationHandle handle = new_handle(2 * SIZE), other;
    cudaIpcMemHandle_t ipc;
    CUdeviceptr address;
    int descriptor;
    EXPECT(driver->create(&other, MIB, &properties, 0), CUDA_ERROR_INVALID_VALUE);
    EXPECT(driver->create(&other, SIZE, &properties, 1), CUDA_ERROR_INVALID_VALUE);
    OK(driver->reserve(&address, 2 * SIZE, SIZE, 0, 0));
    EXPECT(driver->map(address, SIZE, 0, handle, 0), CUDA_ERROR_NOT_SUPPORTED);
    EXPECT(driver->map(address + SIZE, 2 * SIZE, 0, handle, 0), CUDA_ERROR_INVALID_VALUE);
    OK(driver->map(address, 2 * SIZE, 0, handle, 0));
    EXPECT(driver->map(address, 2 * SIZE, 0, handle, 0), CUDA_ERROR_INVALID_VALUE);
    EXPECT(cudaIpcGetMemHandle(&ipc, (void *)address), cudaErrorInvalidValue);
    EXPECT(cudaFree((void *)address), cudaErrorInvalidValue);
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_NONE;
    OK(driver->create(&other, SIZE, &properties, 0));
    EXPECT(driver->export_handle(&descriptor, other, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
           CUDA_ERROR_INVALID_VALUE);
    EXPECT(import_descriptor(&other, memfd_create("empty", 0)), CUDA_ERROR_INVALID_VALUE);
    EXPECT(import_descriptor(&other, -1), CUDA_ERROR_INVALID_VALUE);
}

SCENARIO(a_second_release, "the handle is released") {
    const CUmemGenericAllocationHandle handle = new_handle(SIZE);
    map_handle(handle, SIZE);
    OK(driver_get()->release(handle));
    EXPECT(driver_get()->release(handle), CUDA_ERROR_INVALID_VALUE);
}

SCENARIO(letting_go_of_the_wrong_range, "the range is") {
    const CUdeviceptr address = (CUdeviceptr)map_handle(new_handle(2 * SIZE), 2 * SIZE);
    EXPECT(driver_get()->unmap(address, SIZE), CUDA_ERROR_INVALID_VALUE);
    EXPECT(driver_get()->free_address(address, 2 * SIZE), CUDA_ERROR_INVALID_VALUE);
    OK(driver_get()->unmap(address, 2 * SIZE));
    EXPECT(driver_get()->free_address(address, SIZE), CUDA_ERROR_INVALID_VALUE);
    EXPECT(cudasim()->violations(), 3);
}

SCENARIO(letting_go_with_work_pending, "still pending") {
    char *block = map_handle(new_handle(SIZE), SIZE);
    hold(NULL);
    OK(kernel_fill(block, SIZE, 0, PATTERN, NULL));
    OK(set_access(block, 0, CU_MEM_ACCESS_FLAGS_PROT_READ));
    OK(driver_unmap((CUdeviceptr)block, SIZE));
    EXPECT(cudasim()->violations(), 2);
}

static char *new_read_only_block(void) {
    char *block = map_descriptor(new_descriptor(SIZE, PATTERN), SIZE);
    uint32_t word;
    OK(set_access(block, 0, CU_MEM_ACCESS_FLAGS_PROT_READ));
    EXPECT(mismatches(block, SIZE, PATTERN), 0);
    OK(cudaMemcpy(&word, block, sizeof word, cudaMemcpyDeviceToHost));
    EXPECT(word, PATTERN);
    return block;
}

SCENARIO(a_kernel_writes_to_a_read_only_mapping, "read-only") {
    OK(kernel_fill(new_read_only_block(), SIZE, 0, 0, NULL));
    EXPECT(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
}

SCENARIO(a_copy_writes_to_a_read_only_mapping, "read-only") {
    EXPECT(cudaMemcpy(new_read_only_block(), "", 1, cudaMemcpyDefault), cudaErrorIllegalAddress);
}

SCENARIO(a_peer_needs_access_for_kernels_but_not_for_copies, "has not given the device access") {
    char *block = map_descriptor(new_descriptor(SIZE, PATTERN), SIZE);
    OK(cudaSetDevice(1));
    char *copy = new_block(SIZE);
    OK(cudaMemcpyPeer(copy, 1, block, 0, SIZE));
    EXPECT(mismatches(copy, SIZE, PATTERN), 0);
    OK(set_access(block, 1, CU_MEM_ACCESS_FLAGS_PROT_READ));
    EXPECT(mismatches(block, SIZE, PATTERN), 0);
    OK(set_access(block, 1, CU_MEM_ACCESS_FLAGS_PROT_NONE));
    EXPECT(cudasim()->violations(), 0);
    OK(kernel_check(block, SIZE, 0, PATTERN, new_word(), NULL));
    EXPECT(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
}

static void write_late(int fd) {
    char *block = map_descriptor(peer_receive_descriptor(fd), SIZE);
    hold(NULL);
    OK(kernel_fill(block, SIZE, 0, 0, NULL));
    peer_signal(fd);
    pause();
}

SCENARIO(order_is_checked_across_processes, "unfinished work of another process") {
    const struct peer writer = peer_start(write_late);
    const int descriptor = new_descriptor(SIZE, PATTERN);
    peer_send_descriptor(writer.fd, descriptor);
    peer_await(writer.fd);
    mismatches(map_descriptor(descriptor, SIZE), SIZE, PATTERN);
}

static const struct test tests[] = {
    TEST(entry_points_need_no_context_and_keep_the_last_error),
    TEST(vmm_can_be_switched_off),
    TEST(rdma_and_peers_can_be_switched_off),
    TEST(a_handle_a_mapping_or_a_descriptor_keeps_the_memory),
    TEST(a_queued_descriptor_outlives_its_creator),
    TEST(a_closed_descriptor_makes_room),
    TEST(new_memory_is_poisoned_and_zeroing_is_sparse),
    TEST(bad_arguments_get_their_codes),
    TEST(a_second_release),
    TEST(letting_go_of_the_wrong_range),
    TEST(letting_go_with_work_pending),
    TEST(a_kernel_writes_to_a_read_only_mapping),
    TEST(a_copy_writes_to_a_read_only_mapping),
    TEST(a_peer_needs_access_for_kernels_but_not_for_copies),
    TEST(order_is_checked_across_processes),
};
TESTS_MAIN("cudasim vmm", tests)
