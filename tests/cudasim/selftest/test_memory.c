/* Device and host memory, and its sharing between processes. */
#include "scenario.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

static cudaError_t open_handle(cudaIpcMemHandle_t handle, void **block) {
    return cudaIpcOpenMemHandle(block, handle, cudaIpcMemLazyEnablePeerAccess);
}

static void export_and_wait(int fd) {
    export_block(fd, 32 * MIB);
    pause();
}

static void import_and_wait(int fd) {
    import_block(fd);
    peer_signal(fd);
    pause();
}

SCENARIO(new_memory_is_poisoned_and_barely_aligned, NULL) {
    char *block = new_block(MIB);
    EXPECT((uintptr_t)block % 512, 256);
    EXPECT(mismatches(block, 1024, 0), 4);
    int fds[2];
    EXPECT(pipe(fds), 0);
    EXPECT(write(fds[1], block, 1), -1); /* The CPU cannot read it. */
    EXPECT(cudaFree(block + 256), cudaErrorInvalidValue);
    OK(cudaFree(block));
    EXPECT(cudaFree(block), cudaErrorInvalidValue);
}

SCENARIO(fills_and_copies_move_bytes, NULL) {
    char *block = new_block(MIB), *copy = new_block(MIB), text[6] = "";
    uint32_t *wrong = new_word();
    OK(cudaMemset(block, 0, MIB));
    OK(kernel_fill(block, MIB - 1, 4096, 0x64636261, NULL));
    OK(cudaMemcpy(copy, block, MIB, cudaMemcpyDeviceToDevice));
    OK(kernel_check(copy, MIB - 1, 4096, 0x64636261, wrong, NULL));
    OK(cudaMemcpy(text, copy + MIB - 6, sizeof text, cudaMemcpyDeviceToHost));
    EXPECT(strcmp(text, "cdabc"), 0);
    EXPECT(kernel_word_read(wrong), 0);
    EXPECT(mismatches(copy, 8192, 0x64636261), 30);
    EXPECT(cudaMemset(block + 1, 0, MIB), cudaErrorInvalidValue);
    EXPECT(cudaMemcpy(text, block, 1, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
}

SCENARIO(capacity_is_shared_and_a_zombie_holds_none, NULL) {
    const struct peer peer = peer_start(export_and_wait);
    cudaIpcMemHandle_t handle;
    PEER_RECEIVE(peer.fd, handle);
    void *block;
    size_t free_bytes, total;
    OK(cudaMemGetInfo(&free_bytes, &total));
    EXPECT(free_bytes, 32 * MIB);
    EXPECT(cudaMalloc(&block, 32 * MIB + 1), cudaErrorMemoryAllocation);
    EXPECT(cudaMalloc(&block, SIZE_MAX), cudaErrorMemoryAllocation);
    peer_kill(peer);
    EXPECT(open_handle(handle, &block), cudaErrorInvalidResourceHandle);
    new_block(64 * MIB);
    EXPECT(cudasim()->node_calls("cudaMalloc"), 4);
    peer_join(peer);
}

SCENARIO(an_import_outlives_its_exporter, NULL) {
    const struct peer peer = peer_start(export_and_wait);
    char *block = import_block(peer.fd);
    peer_kill(peer);
    OK(kernel_fill(block, MIB, 0, 7, NULL));
    EXPECT(mismatches(block, MIB, 7), 0);
    EXPECT(cudasim()->bytes_in_use(0), 32 * MIB);
    OK(cudaIpcCloseMemHandle(block));
    EXPECT(cudasim()->bytes_in_use(0), 0);
    peer_join(peer);
}

static void fill_import(int fd) {
    char *block = import_block(fd);
    OK(kernel_fill(block, 2 * MIB, 0, 9, NULL));
    OK(cudaDeviceSynchronize());
    OK(cudaIpcCloseMemHandle(block));
    PEER_SEND(fd, block);
}

SCENARIO(an_importer_shares_the_bytes_not_the_address, NULL) {
    const struct peer peer = peer_start(fill_import);
    char *block = export_block(peer.fd, 2 * MIB), *theirs;
    PEER_RECEIVE(peer.fd, theirs);
    EXPECT(theirs != block, true);
    EXPECT(mismatches(block, 2 * MIB, 9), 0);
    OK(cudaFree(block));
    EXPECT(peer_join(peer), 0);
}

SCENARIO(bad_exports_and_opens_get_their_codes, NULL) {
    cudaIpcMemHandle_t handle, garbage;
    void *managed, *opened, *block = new_block(2 * MIB);
    OK(cudaMallocManaged(&managed, 2 * MIB, cudaMemAttachGlobal));
    EXPECT(cudaIpcGetMemHandle(&handle, managed), cudaErrorInvalidValue);
    OK(cudaIpcGetMemHandle(&handle, block));
    EXPECT(open_handle(handle, &opened), cudaErrorDeviceUninitialized);
    EXPECT(cudaIpcOpenMemHandle(&opened, handle, 0), cudaErrorInvalidValue);
    EXPECT(cudaIpcCloseMemHandle(block), cudaErrorInvalidValue);
    OK(cudaFree(block));
    EXPECT(cudaIpcGetMemHandle(&garbage, block), cudaErrorInvalidValue);
    new_block(2 * MIB);
    EXPECT(open_handle(handle, &opened), cudaErrorInvalidValue);
    memset(&garbage, 0x5a, sizeof garbage);
    EXPECT(open_handle(garbage, &opened), cudaErrorInvalidResourceHandle);
}

SCENARIO(opens_are_counted, NULL) {
    const struct peer peer = peer_start(export_and_wait);
    cudaIpcMemHandle_t handle, again;
    void *first, *second;
    PEER_RECEIVE(peer.fd, handle);
    OK(open_handle(handle, &first));
    OK(open_handle(handle, &second));
    EXPECT(first == second, true);
    EXPECT(cudaIpcGetMemHandle(&again, first), cudaErrorInvalidValue);
    EXPECT(cudaIpcCloseMemHandle((char *)first + 256), cudaErrorInvalidValue);
    OK(cudaIpcCloseMemHandle(first));
    EXPECT(cudasim()->leaks(NULL), 1);
    OK(cudaIpcCloseMemHandle(first));
    EXPECT(cudaIpcCloseMemHandle(first), cudaErrorInvalidValue);
}

SCENARIO(export_of_an_interior_pointer, "interior pointer") {
    cudaIpcMemHandle_t handle;
    cudaIpcGetMemHandle(&handle, new_block(4 * MIB) + 2 * MIB);
}

SCENARIO(export_of_an_odd_size, "multiple of 2 MiB") {
    cudaIpcMemHandle_t handle;
    cudaIpcGetMemHandle(&handle, new_block(3 * MIB));
}

SCENARIO(open_on_another_device, "not on the current device") {
    setenv("CUDASIM_PEERS", "0", 1);
    const struct peer peer = peer_start(export_and_wait);
    cudaIpcMemHandle_t handle;
    void *block;
    PEER_RECEIVE(peer.fd, handle);
    OK(cudaSetDevice(1));
    open_handle(handle, &block);
}

SCENARIO(close_on_another_device, "another device current") {
    char *block = import_block(peer_start(export_and_wait).fd);
    OK(cudaSetDevice(1));
    cudaIpcCloseMemHandle(block);
}

SCENARIO(free_of_an_import, "pointer is imported") {
    cudaFree(import_block(peer_start(export_and_wait).fd));
}

SCENARIO(free_under_a_live_importer, "live importer") {
    const struct peer peer = peer_start(import_and_wait);
    char *block = export_block(peer.fd, 2 * MIB);
    peer_await(peer.fd);
    OK(cudaFree(block));
    EXPECT(cudasim()->bytes_in_use(0), 2 * MIB);
    peer_kill(peer);
    EXPECT(cudasim()->bytes_in_use(0), 0);
}

SCENARIO(free_after_the_importer_died, NULL) {
    const struct peer peer = peer_start(import_and_wait);
    char *block = export_block(peer.fd, 2 * MIB);
    peer_await(peer.fd);
    peer_kill(peer);
    OK(cudaFree(block));
    EXPECT(cudasim()->bytes_in_use(0), 0);
}

static char *map_host(void) {
    return mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

SCENARIO(letting_go_with_work_pending, "work is still pending") {
    char *imported = import_block(peer_start(export_and_wait).fd);
    char *owned = new_block(MIB), *host = map_host();
    OK(cudaHostRegister(host, MIB, 0));
    uint32_t *gate = hold(NULL);
    OK(kernel_fill(imported, MIB, 0, 1, NULL));
    OK(kernel_fill(owned + 256, 256, 0, 1, NULL));
    OK(kernel_fill(host, MIB, 0, 1, NULL));
    cudaIpcCloseMemHandle(imported);
    cudaFree(owned);
    cudaHostUnregister(host);
    EXPECT(cudasim()->violations(), 3);
    kernel_gate_open(gate);
    OK(cudaDeviceSynchronize());
}

SCENARIO(munmap_with_work_pending, "unmapped with work pending") {
    char *host = map_host();
    OK(cudaHostRegister(host, MIB, 0));
    uint32_t *gate = hold(NULL);
    OK(kernel_fill(host, MIB, 0, 1, NULL));
    munmap(host, MIB);
    kernel_gate_open(gate);
    EXPECT(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
}

SCENARIO(registration_edge_cases, NULL) {
    char *host = map_host();
    EXPECT(cudaHostRegister(host, 0, 0), cudaErrorInvalidValue);
    OK(cudaHostRegister(host + 100, 1000, 0));
    EXPECT(cudaHostRegister(host, 101, 0), cudaErrorHostMemoryAlreadyRegistered);
    OK(cudaHostRegister(host, 100, 0));
    OK(kernel_fill(host + 100, 1000, 0, 0x01010101, NULL));
    OK(cudaDeviceSynchronize());
    EXPECT(host[99] == 0 && host[100] == 1 && host[1099] == 1 && host[1100] == 0, true);
    EXPECT(cudaHostUnregister(host + 101), cudaErrorHostMemoryNotRegistered);
    EXPECT(cudaFreeHost(host), cudaErrorInvalidValue);
    OK(cudaHostUnregister(host + 100));
}

SCENARIO(a_kernel_past_the_end, "past the end") {
    OK(kernel_fill(new_block(MIB) + 1, MIB, 0, 1, NULL));
    EXPECT(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
}

SCENARIO(a_kernel_on_freed_memory, "not allocated") {
    char *block = new_block(MIB);
    OK(cudaFree(block));
    OK(kernel_fill(block, MIB, 0, 1, NULL));
}

SCENARIO(a_kernel_on_another_devices_memory, "on another device") {
    char *block = new_block(MIB);
    OK(cudaSetDevice(1));
    OK(kernel_fill(block, MIB, 0, 1, NULL));
}

static void churn(int fd) {
    OK(cudaFree(NULL));
    peer_signal(fd);
    for (;;) {
        void *block;
        if (cudaMalloc(&block, 24 * MIB) == cudaSuccess)
            OK(cudaFree(block));
    }
}

/* The orchestrator makes no CUDA call until the end, so that it can go on starting peers. */
SCENARIO(kills_and_stops_at_any_instant_leave_the_books_sound, NULL) {
    uint64_t random = test_seed();
    for (unsigned round = 0; round < 30 * test_scale(); round++) {
        struct peer peers[3];
        for (size_t i = 0; i < 3; i++) {
            peers[i] = peer_start(churn);
            peer_await(peers[i].fd);
        }
        usleep((useconds_t)test_random(&random, 1000));
        for (size_t i = 0; i < 3; i++) {
            kill(peers[i].pid, SIGSTOP);
            waitpid(peers[i].pid, NULL, WUNTRACED);
        }
        EXPECT(cudasim()->bytes_in_use(0) <= 64 * MIB, true);
        for (size_t i = 0; i < 3; i++) {
            peer_kill(peers[i]);
            EXPECT(peer_join(peers[i]), 128 + SIGKILL);
        }
    }
    new_block(64 * MIB);
}

SCENARIO(thousands_of_untouched_segments, NULL) {
    enum { SEGMENTS = 3000 };
    static char *blocks[SEGMENTS];
    setenv("CUDASIM_DEVICES", "24000", 1);
    for (size_t i = 0; i < SEGMENTS; i++)
        blocks[i] = new_block(8 * MIB);
    EXPECT(cudasim()->bytes_in_use(0), 24000 * MIB);
    for (size_t i = 0; i < SEGMENTS; i++)
        OK(cudaFree(blocks[i]));
    EXPECT(cudasim()->bytes_in_use(0), 0);
}

SCENARIO(rows_are_padded, NULL) {
    void *block;
    size_t pitch;
    OK(cudaMallocPitch(&block, &pitch, 513, 3));
    EXPECT(pitch, 1024);
    EXPECT(cudasim()->bytes_in_use(0), 3072);
    OK(cudaFree(block));
    EXPECT(cudaMallocPitch(&block, &pitch, SIZE_MAX, 1), cudaErrorMemoryAllocation);
    EXPECT(cudaMallocPitch(&block, &pitch, SIZE_MAX / 2, 4), cudaErrorMemoryAllocation);
}

SCENARIO(pool_memory_goes_in_stream_order, NULL) {
    cudaStream_t stream = new_stream(cudaStreamNonBlocking);
    cudaIpcMemHandle_t handle;
    void *block;
    OK(cudaMallocAsync(&block, 2 * MIB, stream));
    EXPECT(cudaIpcGetMemHandle(&handle, block), cudaErrorInvalidValue);
    uint32_t *gate = hold(stream);
    OK(kernel_fill(block, 2 * MIB, 0, 1, stream));
    OK(cudaFreeAsync(block, stream));
    EXPECT(cudasim()->bytes_in_use(0), 2 * MIB);
    kernel_gate_open(gate);
    OK(cudaStreamSynchronize(stream));
    EXPECT(cudasim()->bytes_in_use(0), 0);
}

SCENARIO(an_async_free_must_follow_the_work, "unordered") {
    cudaStream_t stream = new_stream(cudaStreamNonBlocking);
    cudaStream_t other = new_stream(cudaStreamNonBlocking);
    void *block;
    OK(cudaMallocAsync(&block, MIB, stream));
    hold(stream);
    hold(other);
    OK(kernel_fill(block, MIB, 0, 1, stream));
    OK(cudaFreeAsync(block, other));
}

SCENARIO(use_after_an_async_free, "cudaFreeAsync has") {
    char *block = new_block(MIB);
    hold(NULL);
    OK(cudaFreeAsync(block, NULL));
    EXPECT(cudaFree(block), cudaErrorInvalidValue);
    OK(kernel_fill(block, MIB, 0, 1, NULL));
    EXPECT(cudasim()->violations(), 2);
}

static const struct test tests[] = {
    TEST(new_memory_is_poisoned_and_barely_aligned),
    TEST(fills_and_copies_move_bytes),
    TEST(capacity_is_shared_and_a_zombie_holds_none),
    TEST(an_import_outlives_its_exporter),
    TEST(an_importer_shares_the_bytes_not_the_address),
    TEST(bad_exports_and_opens_get_their_codes),
    TEST(opens_are_counted),
    TEST(export_of_an_interior_pointer),
    TEST(export_of_an_odd_size),
    TEST(open_on_another_device),
    TEST(close_on_another_device),
    TEST(free_of_an_import),
    TEST(free_under_a_live_importer),
    TEST(free_after_the_importer_died),
    TEST(letting_go_with_work_pending),
    TEST(munmap_with_work_pending),
    TEST(registration_edge_cases),
    TEST(a_kernel_past_the_end),
    TEST(a_kernel_on_freed_memory),
    TEST(a_kernel_on_another_devices_memory),
    TEST(kills_and_stops_at_any_instant_leave_the_books_sound),
    TEST(thousands_of_untouched_segments),
    TEST(rows_are_padded),
    TEST(pool_memory_goes_in_stream_order),
    TEST(an_async_free_must_follow_the_work),
    TEST(use_after_an_async_free),
};
TESTS_MAIN("cudasim memory", tests)
