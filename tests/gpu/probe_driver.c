/* Probes of contexts, stream writes and MIG. */
#include "tests/gpu/probe.h"

#include <string.h>
#include <sys/mman.h>

enum { WATCH_US = 100000 };

static void stream_write(void) {
    PFN_cuStreamWriteValue64_v11070 write_value;
    find_driver_call("cuStreamWriteValue64", (void *)&write_value);
    const int fd = memfd_create("probe", MFD_CLOEXEC);
    MUST(fd < 0 || ftruncate(fd, SEGMENT_BYTES) < 0);
    void *page = mmap(NULL, SEGMENT_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0), *on_device;
    MUST(cudaHostRegister(page, SEGMENT_BYTES, cudaHostRegisterMapped));
    MUST(cudaHostGetDevicePointer(&on_device, page, 0));
    /* A second mapping, unknown to CUDA, is all that another user's process would have. */
    const volatile uint64_t *counter = mmap(NULL, SEGMENT_BYTES, PROT_READ, MAP_SHARED, fd, 0);
    MUST(counter == MAP_FAILED);

    cudaStream_t stream = new_stream();
    uint32_t *gate = hold_stream(stream, KERNEL_MS_MAX);
    MUST(write_value(stream, (CUdeviceptr)on_device, 1, 0));
    usleep(WATCH_US);
    const bool early = *counter != 0;
    const double opened_us = now_us();
    kernel_gate_open(gate);
    while (*counter == 0 && now_us() - opened_us < KERNEL_MS_MAX * 1e3) {
    }
    observe_time("from opening the gate to seeing the write", now_us() - opened_us);
    observe("the write came %s", early ? "early" : *counter ? "in order" : "never");
    conclude(!early && *counter == 1);
}

static bool has_context(void) {
    PFN_cuDevicePrimaryCtxGetState_v7000 get_state;
    unsigned flags;
    int active;
    find_driver_call("cuDevicePrimaryCtxGetState", (void *)&get_state);
    MUST(get_state(0, &flags, &active));
    return active;
}

static void hold_context(int fd) {
    MUST(cudaSetDevice(0));
    peer_signal(fd);
    peer_await(fd);
}

static void vmm_no_context(void) {
    peer_await(peer_start(hold_context).fd);
    const CUmemAllocationProp properties = shareable_properties();
    CUmemGenericAllocationHandle handle;
    int mode;
    MUST(cudaDeviceGetAttribute(&mode, cudaDevAttrComputeMode, 0));
    const CUresult result = load_driver()->create(&handle, SEGMENT_BYTES, &properties, 0);
    if (result == CUDA_SUCCESS)
        export_vmm(handle);
    observe("create and export gave %d, %s a context", result, has_context() ? "with" : "without");
    if (mode != cudaComputeModeExclusiveProcess)
        skip("the GPU is not in exclusive-process mode");
    conclude(result != CUDA_SUCCESS);
}

/* Each step waits for its turn, so that the peer can measure in between. */
static void make_and_drop_contexts(int fd) {
    for (;;) {
        peer_await(fd);
        double start_us = now_us();
        MUST(cudaSetDevice(0));
        observe_time("making a context", now_us() - start_us);
        peer_signal(fd);
        peer_await(fd);
        start_us = now_us();
        MUST(cudaDeviceReset());
        observe_time("cudaDeviceReset", now_us() - start_us);
        if (has_context())
            conclude(false);
        peer_signal(fd);
    }
}

static void context_cost(void) {
    const struct peer peer = peer_start(make_and_drop_contexts);
    bool returned = true;
    for (int round = 0; round < 2; round++) {
        const size_t before = free_bytes();
        peer_signal(peer.fd);
        peer_await(peer.fd);
        const size_t during = free_bytes();
        peer_signal(peer.fd);
        peer_await(peer.fd);
        /* The driver itself may keep a little for a process that has no context. */
        const size_t nearly_all = during + (before > during ? before - during : 0) / 10 * 9;
        const size_t after = await_free_bytes(nearly_all);
        if (!cudasim())
            observe("MiB free before, with and after the context: %zu, %zu, %zu", before >> 20,
                    during >> 20, after >> 20);
        returned &= after >= nearly_all;
    }
    conclude(returned);
}

static void mig_uuid(void) {
    struct cudaDeviceProp properties;
    CUuuid instance;
    MUST(cudaGetDeviceProperties(&properties, 0));
    if (!strstr(properties.name, "MIG"))
        skip("the device is not a MIG instance");
    MUST(load_driver()->uuid(&instance, 0));
    const bool same = memcmp(&instance, &properties.uuid, sizeof instance) == 0;
    observe("the properties carry the %s UUID", same ? "instance's" : "parent's");
    conclude(!same);
}

const struct probe driver_probes[] = {
    {"stream-write", "a stream's write to a memfd shows in stream order", false, stream_write},
    {"vmm-no-context", "an exclusive GPU refuses an outsider's cuMemCreate", false, vmm_no_context},
    {"context-cost", "cudaDeviceReset ends a context and returns its memory", false, context_cost},
    {"mig-uuid", "a MIG instance's properties carry its parent's UUID", false, mig_uuid},
    {0},
};
