/* Probes that need the driver API: virtual memory, stream writes and MIG. The entry points come
 * from the runtime, so that the program does not link libcuda. */
#include "tests/gpu/probe.h"

#include <cudaTypedefs.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

enum { API_VERSION = 12000, WATCH_US = 100000, DIRT = 0x5a };

static struct {
    PFN_cuMemCreate_v10020 create;
    PFN_cuMemRelease_v10020 release;
    PFN_cuMemExportToShareableHandle_v10020 export_handle;
    PFN_cuMemImportFromShareableHandle_v10020 import_handle;
    PFN_cuMemAddressReserve_v10020 reserve;
    PFN_cuMemMap_v10020 map;
    PFN_cuMemUnmap_v10020 unmap;
    PFN_cuMemSetAccess_v10020 set_access;
    PFN_cuStreamWriteValue64_v11070 write_value;
    PFN_cuDeviceGetUuid_v11040 get_uuid;
    PFN_cuDevicePrimaryCtxGetState_v7000 context_state;
} driver;

static const CUmemAllocationProp shareable = {
    .type = CU_MEM_ALLOCATION_TYPE_PINNED,
    .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
    .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE},
};

static void find(const char *name, void *function) {
    void *address = NULL;
#if CUDART_VERSION >= 12050
    MUST(cudaGetDriverEntryPointByVersion(name, &address, API_VERSION, cudaEnableDefault, NULL));
#else
    (void)name;
#endif
    if (!address)
        skip(cudasim() ? "the simulator has no driver API" : "the driver API is out of reach");
    memcpy(function, &address, sizeof address);
}

static void load_driver(void) {
    find("cuMemCreate", &driver.create);
    find("cuMemRelease", &driver.release);
    find("cuMemExportToShareableHandle", &driver.export_handle);
    find("cuMemImportFromShareableHandle", &driver.import_handle);
    find("cuMemAddressReserve", &driver.reserve);
    find("cuMemMap", &driver.map);
    find("cuMemUnmap", &driver.unmap);
    find("cuMemSetAccess", &driver.set_access);
    find("cuStreamWriteValue64", &driver.write_value);
    find("cuDeviceGetUuid", &driver.get_uuid);
    find("cuDevicePrimaryCtxGetState", &driver.context_state);
}

static void stream_write(void) {
    load_driver();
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
    MUST(driver.write_value(stream, (CUdeviceptr)on_device, 1, 0));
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

/* Sends a descriptor if `passed` is one, else receives one. */
static int pass_descriptor(int fd, int passed) {
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control = {.bytes = {0}};
    char byte = 0;
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    if (passed < 0) {
        if (recvmsg(fd, &message, 0) != 1)
            _exit(PEER_LOST);
        memcpy(&passed, CMSG_DATA(&control.header), sizeof passed);
        return passed;
    }
    control.header.cmsg_len = CMSG_LEN(sizeof passed);
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&control.header), &passed, sizeof passed);
    if (sendmsg(fd, &message, MSG_NOSIGNAL) != 1)
        _exit(PEER_LOST);
    return passed;
}

static CUresult create_and_export(size_t size, CUmemGenericAllocationHandle *handle, int *fd) {
    const CUresult result = driver.create(handle, size, &shareable, 0);
    return result ? result : driver.export_handle(fd, *handle, shareable.requestedHandleTypes, 0);
}

/* NULL if the driver refuses. */
static void *map_handle(CUmemGenericAllocationHandle handle, size_t size) {
    const CUmemAccessDesc access = {shareable.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr address;
    MUST(driver.reserve(&address, size, SEGMENT_BYTES, 0, 0));
    if (driver.map(address, size, 0, handle, 0) || driver.set_access(address, size, &access, 1))
        return NULL;
    return (void *)address;
}

/* Starts the importer, gives it a handle of two segments, and leaves the verdict to it. */
static void share_with(void (*importer)(int fd)) {
    const struct peer peer = peer_start(importer);
    CUmemGenericAllocationHandle handle;
    int fd = -1;
    load_driver();
    MUST(cudaSetDevice(0));
    MUST(create_and_export(2 * SEGMENT_BYTES, &handle, &fd));
    observe("the descriptor is %sclose-on-exec", fcntl(fd, F_GETFD) & FD_CLOEXEC ? "" : "not ");
    pass_descriptor(peer.fd, fd);
    peer_join(peer);
}

/* Closes the descriptor straight after the import. */
static bool can_use(int fd, size_t size) {
    const int passed = pass_descriptor(fd, -1);
    CUmemGenericAllocationHandle handle;
    if (observe_code("context", cudaSetDevice(0)))
        skip("such a process has no GPU to map the memory on");
    load_driver();
    const CUresult result =
        driver.import_handle(&handle, (void *)(intptr_t)passed, shareable.requestedHandleTypes);
    close(passed);
    void *segment = result ? NULL : map_handle(handle, size);
    observe("import gave %d, and the memory is %smapped", result, segment ? "" : "not ");
    return segment && segment_works(segment);
}

static void import_whole(int fd) {
    conclude(can_use(fd, 2 * SEGMENT_BYTES));
}

static void import_part(int fd) {
    conclude(!can_use(fd, SEGMENT_BYTES));
}

static void import_as_another_user(int fd) {
    become_another_user();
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
    skip_on_simulator("the simulator has no driver API");
    skip_unless_root();
    share_with(import_as_another_user);
}

static void vmm_hidden_gpu(void) {
    if (getenv("CUDA_VISIBLE_DEVICES"))
        skip("CUDA_VISIBLE_DEVICES is set, and the probe must not go beyond it");
    share_with(import_with_gpu_hidden);
}

static void hold_context(int fd) {
    MUST(cudaSetDevice(0));
    peer_signal(fd);
    peer_await(fd);
}

static void vmm_no_context(void) {
    peer_await(peer_start(hold_context).fd);
    load_driver();
    CUmemGenericAllocationHandle handle;
    unsigned flags;
    int mode, fd, active;
    MUST(cudaDeviceGetAttribute(&mode, cudaDevAttrComputeMode, 0));
    const CUresult result = create_and_export(SEGMENT_BYTES, &handle, &fd);
    MUST(driver.context_state(0, &flags, &active));
    observe("create and export gave %d, %s a context", result, active ? "with" : "without");
    if (mode != cudaComputeModeExclusiveProcess)
        skip("the GPU is not in exclusive-process mode");
    conclude(result != CUDA_SUCCESS);
}

static void vmm_contents(void) {
    load_driver();
    MUST(cudaSetDevice(0));
    uint32_t *dirty;
    MUST(kernel_word_new(&dirty));
    /* The second allocation is likely to get the pages that the first one dirtied. */
    for (int round = 0; round < 2; round++) {
        CUmemGenericAllocationHandle handle;
        MUST(driver.create(&handle, SEGMENT_BYTES, &shareable, 0));
        void *segment = map_handle(handle, SEGMENT_BYTES);
        MUST(!segment);
        MUST(kernel_check(segment, SEGMENT_BYTES, 0, 0, dirty, NULL));
        MUST(cudaMemset(segment, DIRT, SEGMENT_BYTES));
        MUST(cudaDeviceSynchronize());
        MUST(driver.unmap((CUdeviceptr)segment, SEGMENT_BYTES));
        MUST(driver.release(handle));
    }
    observe("new memory was %s", kernel_word_read(dirty) ? "dirty" : "zeroed");
    conclude(true);
}

static void mig_uuid(void) {
    struct cudaDeviceProp properties;
    CUuuid instance;
    MUST(cudaGetDeviceProperties(&properties, 0));
    if (!strstr(properties.name, "MIG"))
        skip("the device is not a MIG instance");
    load_driver();
    MUST(driver.get_uuid(&instance, 0));
    const bool same = memcmp(&instance, &properties.uuid, sizeof instance) == 0;
    observe("the properties carry the %s UUID", same ? "instance's" : "parent's");
    conclude(!same);
}

const struct probe driver_probes[] = {
    {"stream-write", "a stream's write to a memfd shows in stream order", false, stream_write},
    {"vmm-import", "a descriptor imports, and can be closed at once", false, vmm_import},
    {"vmm-another-user", "another user can import it", false, vmm_another_user},
    {"vmm-hidden-gpu", "a process that cannot see the GPU cannot", false, vmm_hidden_gpu},
    {"vmm-part", "part of a handle does not map", false, vmm_part},
    {"vmm-no-context", "an exclusive GPU refuses an outsider's cuMemCreate", false, vmm_no_context},
    {"vmm-contents", "new memory may be dirty", false, vmm_contents},
    {"mig-uuid", "a MIG instance's properties carry its parent's UUID", false, mig_uuid},
    {0},
};
