/* Probes of IPC memory and of registered host memory. */
#include "tests/gpu/probe.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum { STALL_MS = 500 };

static void export_two(int fd) {
    send_segment(fd, SEGMENT_BYTES);
    send_segment(fd, SEGMENT_BYTES);
    peer_await(fd);
}

static void exporter_killed(void) {
    const struct peer exporter = peer_start(export_two);
    void *segment = receive_segment(exporter.fd);
    receive_segment(exporter.fd);
    peer_kill(exporter);
    const bool works = segment_works(segment);
    observe("kernels on the mapping %s", works ? "work" : "fail");
    conclude(!observe_code("close", cudaIpcCloseMemHandle(segment)) && works);
}

static void late_open(void) {
    const struct peer exporter = peer_start(export_two);
    cudaIpcMemHandle_t handle;
    void *segment;
    PEER_RECEIVE(exporter.fd, handle);
    peer_kill(exporter);
    conclude(observe_code("open", open_segment(handle, &segment)) != cudaSuccess);
}

/* Exports a segment, then runs a kernel whenever it is asked to. */
static void export_and_compute(int fd) {
    send_segment(fd, SEGMENT_BYTES);
    for (;;) {
        peer_await(fd);
        uint32_t *gate = hold_stream(NULL, STALL_MS);
        peer_signal(fd);
        peer_await(fd);
        bool still_running = kernel_gate_open(gate);
        MUST(cudaDeviceSynchronize());
        PEER_SEND(fd, still_running);
    }
}

static void calls_that_wait(void) {
    static const char *const calls[] = {"open", "close", "cudaFree"};
    const struct peer peer = peer_start(export_and_compute);
    cudaIpcMemHandle_t handle;
    PEER_RECEIVE(peer.fd, handle);
    cudaStream_t stream = new_stream();
    for (int own = 0; own < 2; own++) {
        void *imported = NULL, *owned;
        MUST(cudaMalloc(&owned, SEGMENT_BYTES));
        for (size_t call = 0; call < 3; call++) {
            uint32_t *gate = own ? hold_stream(stream, STALL_MS) : NULL;
            if (!own) {
                peer_signal(peer.fd);
                peer_await(peer.fd);
            }
            MUST(call == 0   ? open_segment(handle, &imported)
                 : call == 1 ? cudaIpcCloseMemHandle(imported)
                             : cudaFree(owned));
            bool still_running;
            if (own) {
                still_running = kernel_gate_open(gate);
                MUST(cudaStreamSynchronize(stream));
            } else {
                peer_signal(peer.fd);
                PEER_RECEIVE(peer.fd, still_running);
            }
            observe("%s %s for %s kernel", calls[call], still_running ? "did not wait" : "waited",
                    own ? "the caller's" : "another process's");
        }
    }
    conclude(true);
}

static void export_live_and_stale(int fd) {
    cudaIpcMemHandle_t handle;
    void *segment;
    send_segment(fd, SEGMENT_BYTES);
    MUST(cudaMalloc(&segment, SEGMENT_BYTES));
    MUST(cudaIpcGetMemHandle(&handle, segment));
    MUST(cudaFree(segment));
    PEER_SEND(fd, handle);
    peer_await(fd);
}

static void bad_handles(void) {
    const struct peer exporter = peer_start(export_live_and_stale);
    cudaIpcMemHandle_t live, stale, other;
    void *segment;
    PEER_RECEIVE(exporter.fd, live);
    PEER_RECEIVE(exporter.fd, stale);
    int accepted = !observe_code("stale handle", open_segment(stale, &segment));
    accepted += !observe_code("flags of 0", cudaIpcOpenMemHandle(&segment, live, 0));
    MUST(open_segment(live, &segment));
    MUST(cudaIpcCloseMemHandle(segment));
    accepted += !observe_code("second close", cudaIpcCloseMemHandle(segment));
    MUST(cudaMalloc(&segment, SEGMENT_BYTES));
    MUST(cudaIpcGetMemHandle(&other, segment));
    accepted += !observe_code("own handle", open_segment(other, &segment));
    MUST(cudaMallocManaged(&segment, SEGMENT_BYTES, cudaMemAttachGlobal));
    accepted += !observe_code("export of managed memory", cudaIpcGetMemHandle(&other, segment));
    memset(&other, 0, sizeof other);
    accepted += !observe_code("handle of zeros", open_segment(other, &segment));
    conclude(accepted == 0);
}

static bool can_import(int fd) {
    cudaIpcMemHandle_t handle;
    void *segment;
    PEER_RECEIVE(fd, handle);
    need_context();
    return !observe_code("open", open_segment(handle, &segment)) && segment_works(segment);
}

static void import_as_another_user(int fd) {
    become_user(SECOND_USER);
    conclude(can_import(fd));
}

static void two_users(void) {
    skip_unless_root();
    const struct peer importer = peer_start(import_as_another_user);
    become_user(FIRST_USER);
    need_context();
    send_segment(importer.fd, SEGMENT_BYTES);
    peer_join(importer);
}

static void another_user(void) {
    skip_unless_root();
    const struct peer importer = peer_start(import_as_another_user);
    send_segment(importer.fd, SEGMENT_BYTES);
    peer_join(importer);
}

static void import_as_pid_one(int fd) {
    become_pid_one();
    conclude(can_import(fd));
}

static void another_namespace(void) {
    skip_unless_root();
    const struct peer importer = peer_start(import_as_pid_one);
    send_segment(importer.fd, SEGMENT_BYTES);
    peer_join(importer);
}

static void fail_to_import_as_pid_one(int fd) {
    become_pid_one();
    conclude(!can_import(fd));
}

static void equal_pids(void) {
    skip_unless_root();
    const struct peer importer = peer_start(fail_to_import_as_pid_one);
    become_pid_one();
    send_segment(importer.fd, SEGMENT_BYTES);
    peer_await(importer.fd);
}

static void import_with_other_runtime(int fd) {
    void *runtime = dlopen(getenv("PROBE_OTHER_CUDART"), RTLD_NOW | RTLD_DEEPBIND);
    if (!runtime)
        skip(dlerror());
    cudaError_t (*open_handle)(void **, cudaIpcMemHandle_t, unsigned);
    void *symbol = dlsym(runtime, "cudaIpcOpenMemHandle"), *segment;
    if (!symbol)
        skip("PROBE_OTHER_CUDART is not a CUDA runtime");
    memcpy(&open_handle, &symbol, sizeof symbol);
    cudaIpcMemHandle_t handle;
    PEER_RECEIVE(fd, handle);
    conclude(!observe_code("open", open_handle(&segment, handle, cudaIpcMemLazyEnablePeerAccess)));
}

static void mixed_runtimes(void) {
    skip_on_simulator("the simulator is one version");
    if (!getenv("PROBE_OTHER_CUDART"))
        skip("set PROBE_OTHER_CUDART to the path of another major version's libcudart");
    const struct peer importer = peer_start(import_with_other_runtime);
    send_segment(importer.fd, SEGMENT_BYTES);
    peer_join(importer);
}

static void *shared_memfd;

/* NULL if the system has no such pages. */
static void *map_sealed_memfd(unsigned flags) {
    const int fd = memfd_create("probe", MFD_CLOEXEC | MFD_ALLOW_SEALING | flags);
    if (fd < 0)
        return NULL;
    void *bytes = MAP_FAILED;
    if (ftruncate(fd, SEGMENT_BYTES) == 0 &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        bytes = mmap(NULL, SEGMENT_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    return bytes == MAP_FAILED ? NULL : bytes;
}

static bool registers(const char *what, void *bytes) {
    void *on_device;
    return !observe_code(what, cudaHostRegister(bytes, SEGMENT_BYTES, cudaHostRegisterMapped)) &&
           !cudaHostGetDevicePointer(&on_device, bytes, 0) && segment_works(on_device);
}

static void register_first(int fd) {
    if (!registers("sealed memfd", shared_memfd))
        conclude(false);
    peer_signal(fd);
    peer_await(fd);
}

static void register_memfd(void) {
    shared_memfd = map_sealed_memfd(0);
    MUST(!shared_memfd);
    peer_await(peer_start(register_first).fd);
    bool works = registers("the same in a second process", shared_memfd);
    void *huge = map_sealed_memfd(MFD_HUGETLB), *limited = map_sealed_memfd(0);
    if (huge)
        works &= registers("huge pages", huge);
    else
        observe("huge pages: none to try");
    MUST(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0, 0}));
    const cudaError_t error =
        observe_code("with RLIMIT_MEMLOCK at 0", cudaHostRegister(limited, SEGMENT_BYTES, 0));
    conclude(works && (!error || error == cudaErrorMemoryAllocation));
}

struct import_cost {
    double open_us, close_us;
    long long bytes;
};

static void time_imports(int fd) {
    for (;;) {
        cudaIpcMemHandle_t handle;
        void *segment;
        size_t before, after, total;
        struct import_cost cost;
        PEER_RECEIVE(fd, handle);
        MUST(cudaMemGetInfo(&before, &total));
        double start_us = now_us();
        MUST(open_segment(handle, &segment));
        cost.open_us = now_us() - start_us;
        MUST(cudaMemGetInfo(&after, &total));
        cost.bytes = (long long)before - (long long)after;
        start_us = now_us();
        MUST(cudaIpcCloseMemHandle(segment));
        cost.close_us = now_us() - start_us;
        PEER_SEND(fd, cost);
    }
}

static void segment_costs(void) {
    const struct peer importer = peer_start(time_imports);
    size_t available, total;
    bool aligned = true;
    MUST(cudaMemGetInfo(&available, &total));
    /* A tenth stays free, for the importer's context and for whoever shares the GPU. */
    for (size_t size = SEGMENT_BYTES; size <= (size_t)64 << 30 && size < available / 10 * 9;
         size *= 8) {
        void *segment;
        cudaIpcMemHandle_t handle;
        struct import_cost cost;
        const double start_us = now_us();
        MUST(cudaMalloc(&segment, size));
        const double allocated_us = now_us();
        MUST(cudaIpcGetMemHandle(&handle, segment));
        const double exported_us = now_us();
        PEER_SEND(importer.fd, handle);
        PEER_RECEIVE(importer.fd, cost);
        const uintptr_t alignment = (uintptr_t)segment & -(uintptr_t)segment;
        aligned &= alignment >= 256;
        const double freeing_us = now_us();
        MUST(cudaFree(segment));
        if (!cudasim())
            observe("%zu MiB, in us: cudaMalloc %.0f, export %.0f, open %.0f, close %.0f, cudaFree "
                    "%.0f; the import takes %lld KiB; aligned to %zu",
                    size >> 20, allocated_us - start_us, exported_us - allocated_us, cost.open_us,
                    cost.close_us, now_us() - freeing_us, cost.bytes / 1024, (size_t)alignment);
    }
    if (aligned)
        skip_on_simulator("simulated times mean nothing");
    conclude(aligned);
}

const struct probe memory_probes[] = {
    {"exporter-killed", "a mapping outlives its exporter", true, exporter_killed},
    {"late-open", "a dead exporter's handle does not open", false, late_open},
    {"calls-that-wait", "open, close and cudaFree may wait for kernels, or not", false,
     calls_that_wait},
    {"bad-handles", "a bad handle or flag gives an error", false, bad_handles},
    {"another-user", "another user can open root's handle", false, another_user},
    {"two-users", "and a third user's", false, two_users},
    {"another-namespace", "so can a process in another PID namespace", false, another_namespace},
    {"equal-pids", "a process with the exporter's pid cannot open a handle", false, equal_pids},
    {"mixed-runtimes", "another major version opens this one's handles", false, mixed_runtimes},
    {"register-memfd", "a sealed memfd registers, in two processes at once", false, register_memfd},
    {"segment-costs", "segments are slow to make, and aligned to 256 bytes", false, segment_costs},
    {0},
};
