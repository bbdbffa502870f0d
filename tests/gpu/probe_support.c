/* Steps that many probes share. */
#include "tests/gpu/probe.h"

#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { PATTERN = 0x600dcafe, API_VERSION = 12000, FREE_POLLS = 300, FREE_POLL_US = 10000 };

double now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

cudaError_t observe_code(const char *what, cudaError_t code) {
    observe("%s: %s (%d)", what, cudaGetErrorName(code), code);
    return code;
}

void observe_time(const char *what, double us) {
    if (!cudasim())
        observe("%s: %.1f us", what, us);
}

void skip_on_simulator(const char *why) {
    if (cudasim())
        skip(why);
}

void skip_unless_root(void) {
    if (geteuid() != 0)
        skip("only root can start a process as another user or in another namespace");
}

void become_user(uid_t user) {
    if (!peer_become_user(user))
        skip("this process may not change its user");
    const char *folder = getenv("CUDASIM_DIR");
    if (cudasim() && folder && access(folder, W_OK) < 0)
        skip("TMPDIR is closed to other users");
}

void become_pid_one(void) {
    if (!peer_become_pid_one())
        skip("this process may not make a PID namespace");
}

void need_context(void) {
    if (observe_code("context", cudaSetDevice(0)))
        skip("such a process cannot use the GPU");
}

size_t free_bytes(void) {
    size_t available, total;
    MUST(cudaMemGetInfo(&available, &total));
    return available;
}

size_t await_free_bytes(size_t wanted) {
    for (int i = 0; i < FREE_POLLS && free_bytes() < wanted; i++)
        usleep(FREE_POLL_US);
    return free_bytes();
}

bool is_mps_client(void) {
    int enabled = 0;
#if CUDART_VERSION >= 12030
    cudaDeviceGetAttribute(&enabled, cudaDevAttrMpsEnabled, 0);
#endif
    return enabled;
}

bool is_under_mps(void) {
    return is_mps_client() || getenv("CUDA_MPS_PIPE_DIRECTORY");
}

void *send_segment(int fd, size_t size) {
    void *segment;
    cudaIpcMemHandle_t handle;
    MUST(cudaMalloc(&segment, size));
    MUST(cudaIpcGetMemHandle(&handle, segment));
    PEER_SEND(fd, handle);
    return segment;
}

cudaError_t open_segment(cudaIpcMemHandle_t handle, void **segment) {
    return cudaIpcOpenMemHandle(segment, handle, cudaIpcMemLazyEnablePeerAccess);
}

void *receive_segment(int fd) {
    void *segment;
    cudaIpcMemHandle_t handle;
    PEER_RECEIVE(fd, handle);
    MUST(open_segment(handle, &segment));
    return segment;
}

cudaEvent_t new_ipc_event(void) {
    cudaEvent_t event;
    MUST(cudaEventCreateWithFlags(&event, cudaEventInterprocess | cudaEventDisableTiming));
    return event;
}

cudaEvent_t send_event(int fd) {
    cudaEvent_t event = new_ipc_event();
    cudaIpcEventHandle_t handle;
    MUST(cudaIpcGetEventHandle(&handle, event));
    PEER_SEND(fd, handle);
    return event;
}

cudaEvent_t receive_event(int fd) {
    cudaEvent_t event;
    cudaIpcEventHandle_t handle;
    PEER_RECEIVE(fd, handle);
    MUST(cudaIpcOpenEventHandle(&event, handle));
    return event;
}

cudaStream_t new_stream(void) {
    cudaStream_t stream;
    MUST(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

uint32_t *hold_stream(cudaStream_t stream, unsigned ms) {
    uint32_t *gate;
    MUST(kernels_load());
    MUST(kernel_word_new(&gate));
    MUST(kernel_gate(gate, ms, stream));
    return gate;
}

bool segment_works(void *segment) {
    uint32_t *wrong;
    return !kernel_word_new(&wrong) && !kernel_fill(segment, SEGMENT_BYTES, 0, PATTERN, NULL) &&
           !kernel_check(segment, SEGMENT_BYTES, 0, PATTERN, wrong, NULL) &&
           !cudaStreamSynchronize(NULL) && kernel_word_read(wrong) == 0;
}

bool block_holds(const void *block, size_t size, uint32_t pattern) {
    uint32_t *wrong;
    MUST(kernel_word_new(&wrong));
    return !kernel_check(block, size, 0, pattern, wrong, NULL) && !cudaDeviceSynchronize() &&
           kernel_word_read(wrong) == 0;
}

void *new_shared_page(void) {
    void *page = mmap(NULL, (size_t)getpagesize(), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    MUST(page == MAP_FAILED);
    return page;
}

const struct driver *load_driver(void) {
    if (!driver_get())
        skip("the driver API is out of reach");
    return driver_get();
}

void find_newer_driver_call(const char *name, int version, void *function) {
    void *address = NULL;
    int driver_version;
    MUST(cudaDriverGetVersion(&driver_version));
    if (driver_version < version || CUDART_VERSION < version)
        skip("the driver or the toolkit is too old");
#if CUDART_VERSION >= 12050
    MUST(cudaGetDriverEntryPointByVersion(name, &address, (unsigned)version, cudaEnableDefault,
                                          NULL));
#else
    MUST(cudaGetDriverEntryPoint(name, &address, cudaEnableDefault, NULL));
#endif
    if (!address)
        skip("the driver API is out of reach");
    memcpy(function, (const void *)&address, sizeof address);
}

void find_driver_call(const char *name, void *function) {
    find_newer_driver_call(name, API_VERSION, function);
}

static int current_device(void) {
    int device;
    MUST(cudaGetDevice(&device));
    return device;
}

CUmemAllocationProp shareable_properties(void) {
    const int device = current_device();
    int has_rdma = 0;
    MUST(load_driver()->attribute(
        &has_rdma, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, device));
    return (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device},
        .allocFlags = {.gpuDirectRDMACapable = has_rdma != 0},
    };
}

CUmemGenericAllocationHandle new_vmm(size_t size) {
    const CUmemAllocationProp properties = shareable_properties();
    CUmemGenericAllocationHandle handle;
    MUST(load_driver()->create(&handle, size, &properties, 0));
    return handle;
}

int export_vmm(CUmemGenericAllocationHandle handle) {
    int descriptor = -1;
    MUST(load_driver()->export_handle(&descriptor, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                      0));
    return descriptor;
}

void *map_vmm(CUmemGenericAllocationHandle handle, size_t size) {
    CUdeviceptr address;
    MUST(driver_map(&address, handle, size, current_device()));
    return (void *)address;
}

CUresult import_vmm(CUmemGenericAllocationHandle *handle, int descriptor) {
    return load_driver()->import_handle(handle, (void *)(intptr_t)descriptor,
                                        CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
}

void send_vmm(int fd, size_t size) {
    const CUmemGenericAllocationHandle handle = new_vmm(size);
    const int descriptor = export_vmm(handle);
    MUST(load_driver()->release(handle));
    peer_send_descriptor(fd, descriptor);
    close(descriptor);
}

void *receive_vmm(int fd, size_t size) {
    const int descriptor = peer_receive_descriptor(fd);
    CUmemGenericAllocationHandle handle;
    MUST(import_vmm(&handle, descriptor));
    close(descriptor);
    void *segment = map_vmm(handle, size);
    MUST(load_driver()->release(handle));
    return segment;
}
