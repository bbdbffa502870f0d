/* Probes of imported IPC memory: on a peer GPU, and when its exporter frees it. */
#include "tests/gpu/probe.h"

enum { PATTERN = 0x1badcafe, OTHER_PATTERN = 0x0ddba115, NEW_SEGMENTS = 32 };
/* So much that a context which lingers cannot be taken for it. */
#define LARGE_BYTES ((size_t)2 << 30)

static void fill(void *segment, uint32_t pattern) {
    MUST(kernel_fill(segment, SEGMENT_BYTES, 0, pattern, NULL));
    MUST(cudaDeviceSynchronize());
}

/* ---- On a peer ---- */

static void export_segment(int fd) {
    send_segment(fd, SEGMENT_BYTES);
    peer_await(fd);
}

/* Opens and fills it on its own GPU, and makes the other one current. */
static void *open_at_home(cudaIpcMemHandle_t *handle) {
    int count, is_reachable;
    void *segment;
    peer_receive(peer_start(export_segment).fd, handle, sizeof *handle);
    MUST(cudaGetDeviceCount(&count));
    if (count < 2)
        skip("there is only one GPU");
    MUST(cudaDeviceCanAccessPeer(&is_reachable, 1, 0));
    if (!is_reachable)
        skip("the GPUs are not peers");
    MUST(open_segment(*handle, &segment));
    fill(segment, PATTERN);
    MUST(cudaSetDevice(1));
    return segment;
}

/* As the library does it, which leaves peer access off for the program to enable. */
static void peer_open_ipc(void) {
    cudaIpcMemHandle_t handle;
    void *segment = open_at_home(&handle), *again = NULL;
    MUST(cudaDeviceEnablePeerAccess(0, 0));
    if (observe_code("the second opening", open_segment(handle, &again)))
        conclude(false);
    observe("it gave %s address", again == segment ? "the same" : "another");
    bool agrees = again == segment;
    agrees &= !observe_code("disabling peer access", cudaDeviceDisablePeerAccess(0));
    agrees &= !observe_code("enabling it again", cudaDeviceEnablePeerAccess(0, 0));
    agrees &= block_holds(segment, SEGMENT_BYTES, PATTERN);
    conclude(!observe_code("closing it there", cudaIpcCloseMemHandle(again)) && agrees);
}

static void peer_kernel_ipc(void) {
    cudaIpcMemHandle_t handle;
    const void *segment = open_at_home(&handle);
    MUST(cudaDeviceEnablePeerAccess(0, 0));
    const bool reads = block_holds(segment, SEGMENT_BYTES, PATTERN);
    observe_code("the kernel", cudaDeviceSynchronize());
    conclude(!reads);
}

/* ---- Freed by its exporter ---- */

static int exporter_at_exit = -1;
static CUcontext context_at_exit;

__attribute__((destructor)) static void report_at_exit(void) {
    if (exporter_at_exit < 0)
        return;
    cudaError_t code =
        (cudaError_t)load_driver()->context_id(context_at_exit, &(unsigned long long){0});
    PEER_SEND(exporter_at_exit, code);
    peer_await(exporter_at_exit);
}

static void import_and_exit(int fd) {
    MUST(!segment_works(receive_segment(fd)));
    MUST(load_driver()->context_current(&context_at_exit));
    exporter_at_exit = fd;
    exit(EXIT_SUCCESS);
}

static void free_at_importer_exit(void) {
    const struct peer importer = peer_start(import_and_exit);
    const size_t before = free_bytes();
    if (before < LARGE_BYTES + LARGE_BYTES / 2)
        skip("it needs 3 GiB of free memory");
    void *segment = send_segment(importer.fd, LARGE_BYTES);
    cudaError_t code;
    PEER_RECEIVE(importer.fd, code);
    observe_code("cuCtxGetId in the importer's destructor", code);
    bool agrees = code == cudaErrorCudartUnloading || code == cudaErrorContextIsDestroyed ||
                  code == cudaErrorDeviceUninitialized;
    agrees &= !observe_code("cudaFree", cudaFree(segment));
    peer_signal(importer.fd);
    agrees &= peer_join(importer) == EXIT_SUCCESS;
    const size_t after = free_bytes();
    observe("MiB free at first, and once the importer is reaped: %zu, %zu", before >> 20,
            after >> 20);
    conclude(agrees && after > before - LARGE_BYTES / 2);
}

static void export_free_and_allocate(int fd) {
    void *segment = send_segment(fd, SEGMENT_BYTES);
    peer_await(fd);
    if (observe_code("cudaFree", cudaFree(segment)))
        conclude(false);
    for (int i = 0; i < NEW_SEGMENTS; i++) {
        MUST(cudaMalloc(&segment, SEGMENT_BYTES));
        fill(segment, OTHER_PATTERN);
    }
    peer_signal(fd);
    peer_await(fd);
}

static void free_while_imported(void) {
    skip_on_simulator("the simulator calls it a violation");
    const struct peer exporter = peer_start(export_free_and_allocate);
    void *segment = receive_segment(exporter.fd), *own;
    fill(segment, PATTERN);
    peer_signal(exporter.fd);
    peer_await(exporter.fd);
    for (int i = 0; i < NEW_SEGMENTS; i++) {
        MUST(cudaMalloc(&own, SEGMENT_BYTES));
        fill(own, OTHER_PATTERN);
    }
    const bool is_intact = block_holds(segment, SEGMENT_BYTES, PATTERN);
    observe("after new allocations in both, the bytes are %s", is_intact ? "right" : "wrong");
    conclude(!observe_code("close", cudaIpcCloseMemHandle(segment)) && is_intact);
}

const struct probe import_probes[] = {
    {"free-at-importer-exit", "memory freed once its importer's runtime has unloaded ends with it",
     true, free_at_importer_exit},
    {"free-while-imported", "an import keeps its bytes after the exporter's cudaFree", true,
     free_while_imported},
    {"peer-open-ipc", "an open handle opens again on a peer, at the same address", true,
     peer_open_ipc},
    {"peer-kernel-ipc", "without that, the peer's kernels cannot read it", false, peer_kernel_ipc},
    {0},
};
