/* Probes of VMM memory and its descriptors. */
#include "tests/gpu/probe.h"

#include <fcntl.h>
#include <sys/stat.h>

#define KEPT_BYTES ((size_t)256 << 20)
enum { DIRT = 0x5a, PATTERN = 0x1badb002, STRIDE = 1 << 20, ROUNDS = 5 };

static bool holds_pattern(const void *segment, size_t size) {
    uint32_t *wrong;
    MUST(kernel_word_new(&wrong));
    return !kernel_check(segment, size, STRIDE, PATTERN, wrong, NULL) &&
           !cudaStreamSynchronize(NULL) && kernel_word_read(wrong) == 0;
}

static void write_pattern(void *segment, size_t size) {
    MUST(kernel_fill(segment, size, STRIDE, PATTERN, NULL));
    MUST(cudaDeviceSynchronize());
}

/* Starts the importer, gives it a handle of two segments, and leaves the verdict to it. */
static void share_with(void (*importer)(int fd)) {
    const struct peer peer = peer_start(importer);
    MUST(cudaSetDevice(0));
    const int descriptor = export_vmm(new_vmm(2 * SEGMENT_BYTES));
    struct stat status;
    MUST(fstat(descriptor, &status));
    observe("the descriptor is %sclose-on-exec, and %sa character device; RDMA is %s",
            fcntl(descriptor, F_GETFD) & FD_CLOEXEC ? "" : "not ",
            S_ISCHR(status.st_mode) ? "" : "not ",
            shareable_properties().allocFlags.gpuDirectRDMACapable ? "on" : "off");
    peer_send_descriptor(peer.fd, descriptor);
    peer_join(peer);
}

/* Closes the descriptor straight after the import. */
static bool can_use(int fd, size_t size) {
    const int descriptor = peer_receive_descriptor(fd);
    CUmemGenericAllocationHandle handle;
    CUdeviceptr address = 0;
    need_context();
    CUresult result = import_vmm(&handle, descriptor);
    close(descriptor);
    observe("import gave %d", result);
    if (result)
        return false;
    result = driver_map(&address, handle, size, 0);
    observe("mapping gave %d", result);
    return !result && segment_works((void *)address);
}

static void import_whole(int fd) {
    conclude(can_use(fd, 2 * SEGMENT_BYTES));
}

static void import_part(int fd) {
    conclude(!can_use(fd, SEGMENT_BYTES));
}

static void import_as_another_user(int fd) {
    become_user(SECOND_USER);
    import_whole(fd);
}

static void import_as_pid_one(int fd) {
    become_pid_one();
    import_whole(fd);
}

static void import_with_gpu_hidden(int fd) {
    setenv("CUDA_VISIBLE_DEVICES", "1", 1);
    conclude(!can_use(fd, 2 * SEGMENT_BYTES));
}

static void vmm_import(void) {
    share_with(import_whole);
}

static void vmm_part(void) {
    share_with(import_part);
}

static void vmm_another_user(void) {
    skip_unless_root();
    share_with(import_as_another_user);
}

static void vmm_another_namespace(void) {
    skip_unless_root();
    share_with(import_as_pid_one);
}

static void vmm_hidden_gpu(void) {
    if (getenv("CUDA_VISIBLE_DEVICES"))
        skip("CUDA_VISIBLE_DEVICES is set, and the probe must not go beyond it");
    share_with(import_with_gpu_hidden);
}

static void vmm_contents(void) {
    MUST(cudaSetDevice(0));
    uint32_t *dirty;
    MUST(kernel_word_new(&dirty));
    /* The second allocation is likely to get the pages that the first one dirtied. */
    for (int round = 0; round < 2; round++) {
        const CUmemGenericAllocationHandle handle = new_vmm(SEGMENT_BYTES);
        void *segment = map_vmm(handle, SEGMENT_BYTES);
        MUST(kernel_check(segment, SEGMENT_BYTES, 0, 0, dirty, NULL));
        MUST(cudaMemset(segment, DIRT, SEGMENT_BYTES));
        MUST(cudaDeviceSynchronize());
        MUST(driver_unmap((CUdeviceptr)segment, SEGMENT_BYTES));
        MUST(load_driver()->release(handle));
    }
    observe("new memory was %s", kernel_word_read(dirty) ? "dirty" : "zeroed");
    conclude(true);
}

/* Ends up holding nothing of the memory, and resets its device when asked to. */
static void create_and_let_go(int fd) {
    MUST(cudaSetDevice(0));
    const CUmemGenericAllocationHandle handle = new_vmm(KEPT_BYTES);
    void *segment = map_vmm(handle, KEPT_BYTES);
    write_pattern(segment, KEPT_BYTES);
    MUST(driver_unmap((CUdeviceptr)segment, KEPT_BYTES));
    const int descriptor = export_vmm(handle);
    MUST(load_driver()->release(handle));
    peer_send_descriptor(fd, descriptor);
    close(descriptor);
    peer_await(fd);
    MUST(cudaDeviceReset());
    peer_signal(fd);
    peer_await(fd);
}

/* This process starts CUDA only now, so nothing but the descriptor has held the memory. */
static _Noreturn void judge_descriptor(int descriptor) {
    CUmemGenericAllocationHandle handle;
    MUST(cudaSetDevice(0));
    const CUresult result = import_vmm(&handle, descriptor);
    observe("import gave %d", result);
    if (result)
        conclude(false);
    void *segment = map_vmm(handle, KEPT_BYTES);
    const bool is_intact = holds_pattern(segment, KEPT_BYTES);
    observe("the contents are %s", is_intact ? "intact" : "lost");
    MUST(driver_unmap((CUdeviceptr)segment, KEPT_BYTES));
    MUST(load_driver()->release(handle));
    const size_t held = free_bytes();
    const double start_us = now_us();
    close(descriptor);
    const size_t closed = await_free_bytes(held + KEPT_BYTES);
    observe_time("from close() to free memory", now_us() - start_us);
    observe("closing the descriptor of %zu MiB freed %lld MiB", KEPT_BYTES >> 20,
            ((long long)closed - (long long)held) / (1 << 20));
    conclude(is_intact && closed >= held + KEPT_BYTES / 2);
}

static void vmm_creator_killed(void) {
    const struct peer creator = peer_start(create_and_let_go);
    const int descriptor = peer_receive_descriptor(creator.fd);
    peer_kill(creator);
    judge_descriptor(descriptor);
}

static void vmm_creator_reset(void) {
    const struct peer creator = peer_start(create_and_let_go);
    const int descriptor = peer_receive_descriptor(creator.fd);
    peer_signal(creator.fd);
    peer_await(creator.fd);
    judge_descriptor(descriptor);
}

static void vmm_own_reset(void) {
    MUST(cudaSetDevice(0));
    const CUmemGenericAllocationHandle handle = new_vmm(SEGMENT_BYTES);
    void *segment = map_vmm(handle, SEGMENT_BYTES);
    write_pattern(segment, SEGMENT_BYTES);
    MUST(cudaDeviceReset());
    MUST(cudaSetDevice(0));
    const bool is_intact = holds_pattern(segment, SEGMENT_BYTES);
    const CUresult unmapped = driver_unmap((CUdeviceptr)segment, SEGMENT_BYTES);
    const CUresult released = load_driver()->release(handle);
    observe("the contents are %s; unmap gave %d, and release %d", is_intact ? "intact" : "lost",
            unmapped, released);
    conclude(is_intact && !unmapped && !released);
}

static void vmm_read_only(void) {
    const struct peer creator = peer_start(create_and_let_go);
    if (is_under_mps())
        skip("a fault would reach the other MPS clients");
    MUST(cudaSetDevice(0));
    void *segment = receive_vmm(creator.fd, KEPT_BYTES);
    MUST(driver_set_access((CUdeviceptr)segment, KEPT_BYTES, 0, CU_MEM_ACCESS_FLAGS_PROT_READ));
    uint32_t word = 0;
    const bool reads =
        holds_pattern(segment, KEPT_BYTES) &&
        !observe_code("copy out", cudaMemcpy(&word, segment, sizeof word, cudaMemcpyDefault)) &&
        word == PATTERN;
    observe("reads %s", reads ? "work" : "fail");
    observe_code("launching a write", kernel_fill(segment, SEGMENT_BYTES, 0, 0, NULL));
    conclude(observe_code("awaiting it", cudaDeviceSynchronize()) && reads);
}

enum step { CREATE, ZERO, EXPORT, IMPORT, MAP, UNMAP, CLOSE, STEP_COUNT };

static double lap_us(double *since_us) {
    const double before_us = *since_us;
    *since_us = now_us();
    return *since_us - before_us;
}

static void time_imports(int fd) {
    MUST(cudaSetDevice(0));
    for (;;) {
        size_t size;
        double us[STEP_COUNT];
        CUmemGenericAllocationHandle handle;
        PEER_RECEIVE(fd, size);
        PEER_RECEIVE(fd, us);
        const int descriptor = peer_receive_descriptor(fd);
        double since_us = now_us();
        MUST(import_vmm(&handle, descriptor));
        close(descriptor);
        us[IMPORT] = lap_us(&since_us);
        void *segment = map_vmm(handle, size);
        us[MAP] = lap_us(&since_us);
        MUST(driver_unmap((CUdeviceptr)segment, size));
        MUST(load_driver()->release(handle));
        us[UNMAP] = lap_us(&since_us);
        PEER_SEND(fd, us);
    }
}

/* The life of a segment. Zeroing includes its own mapping and unmapping. */
static void time_segment(int fd, size_t size, double us[STEP_COUNT]) {
    double since_us = now_us();
    const CUmemGenericAllocationHandle handle = new_vmm(size);
    us[CREATE] = lap_us(&since_us);
    void *segment = map_vmm(handle, size);
    MUST(cudaMemset(segment, 0, size));
    MUST(cudaDeviceSynchronize());
    MUST(driver_unmap((CUdeviceptr)segment, size));
    us[ZERO] = lap_us(&since_us);
    const int descriptor = export_vmm(handle);
    MUST(load_driver()->release(handle));
    us[EXPORT] = lap_us(&since_us);
    PEER_SEND(fd, size);
    peer_send(fd, us, STEP_COUNT * sizeof *us);
    peer_send_descriptor(fd, descriptor);
    peer_receive(fd, us, STEP_COUNT * sizeof *us);
    since_us = now_us();
    close(descriptor);
    us[CLOSE] = lap_us(&since_us);
}

static void vmm_costs(void) {
    static const size_t sizes_mib[] = {2, 64, 1024};
    const struct peer importer = peer_start(time_imports);
    for (size_t i = 0; i < sizeof sizes_mib / sizeof *sizes_mib; i++) {
        double best[STEP_COUNT] = {0}, us[STEP_COUNT] = {0};
        if (free_bytes() / 2 < sizes_mib[i] << 20)
            break;
        for (int round = 0; round < ROUNDS; round++) {
            time_segment(importer.fd, sizes_mib[i] << 20, us);
            for (int step = 0; step < STEP_COUNT; step++)
                if (round == 0 || us[step] < best[step])
                    best[step] = us[step];
        }
        if (!cudasim())
            observe("%zu MiB, best of %d, in us: create %.0f, zero %.0f, export %.0f, import %.0f, "
                    "map %.0f, unmap %.0f, close %.0f",
                    sizes_mib[i], ROUNDS, best[CREATE], best[ZERO], best[EXPORT], best[IMPORT],
                    best[MAP], best[UNMAP], best[CLOSE]);
    }
    skip_on_simulator("simulated times mean nothing");
    conclude(true);
}

const struct probe vmm_probes[] = {
    {"vmm-import", "a descriptor imports, and can be closed at once", false, vmm_import},
    {"vmm-another-user", "another user can import it", false, vmm_another_user},
    {"vmm-another-namespace", "so can a process in another PID namespace", false,
     vmm_another_namespace},
    {"vmm-hidden-gpu", "a process that cannot see the GPU cannot", false, vmm_hidden_gpu},
    {"vmm-part", "part of a handle does not map", false, vmm_part},
    {"vmm-contents", "new memory may be dirty", false, vmm_contents},
    {"vmm-creator-killed", "a descriptor alone keeps the memory, until it is closed", true,
     vmm_creator_killed},
    {"vmm-creator-reset", "it does so after the creator's cudaDeviceReset too", true,
     vmm_creator_reset},
    {"vmm-own-reset", "handles and mappings outlive cudaDeviceReset", false, vmm_own_reset},
    {"vmm-read-only", "a read-only mapping reads, and a write faults", false, vmm_read_only},
    {"vmm-costs", "VMM segments are slow to make", false, vmm_costs},
    {0},
};
