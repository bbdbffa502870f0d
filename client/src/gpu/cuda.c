#include <cuda_runtime_api.h>
#include <errno.h>
#include <stdatomic.h>
#include <string.h>

#include "client/src/gpu/gpu.h"
#include "common/bytes.h"
#include "common/driver.h"
#include "common/text.h"

enum { COUNT_UNKNOWN = 0, COUNT_FORKED = -1 };

static atomic_int device_count;
static __thread bool keeps_device __attribute__((tls_model("initial-exec")));

int gpu_device_count(struct error *error) {
    int count = atomic_load_explicit(&device_count, memory_order_relaxed);
    if (count > 0)
        return count;
    if (count == COUNT_FORKED)
        return error_set(error, -ENODEV,
                         "CUDA cannot be used in a child forked after its parent began to use it; "
                         "fork earlier, or exec (in Python, use the spawn start method)");
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaSuccess && count > 0) {
        count = count < GPU_DEVICES_MAX ? count : GPU_DEVICES_MAX;
        atomic_store(&device_count, count);
        return count;
    }
    return error_set(error, -ENODEV, "there is no GPU: %s; a pool of \"host\" memory needs none",
                     status == cudaErrorInsufficientDriver
                         ? "the NVIDIA driver is missing or too old"
                     : status == cudaSuccess ? "no device is visible"
                                             : cudaGetErrorString(status));
}

void gpu_after_fork(void) {
    if (atomic_load(&device_count) != COUNT_UNKNOWN)
        atomic_store(&device_count, COUNT_FORKED);
}

static bool has_one_device(void) {
    return atomic_load_explicit(&device_count, memory_order_relaxed) == 1;
}

int gpu_current_device(void) {
    int device = 0;
    return has_one_device() || cudaGetDevice(&device) == cudaSuccess ? device : -1;
}

const char *gpu_error_text(int status) {
    return cudaGetErrorString((cudaError_t)status);
}

void gpu_never_restore_device(void) {
    keeps_device = true;
}

static int exchange_capture_mode(int mode) {
    enum cudaStreamCaptureMode exchanged = (enum cudaStreamCaptureMode)mode;
    cudaThreadExchangeStreamCaptureMode(&exchanged);
    return (int)exchanged;
}

void gpu_enter(struct gpu_scope *scope, int device) {
    scope->error_was_pending = cudaPeekAtLastError() != cudaSuccess;
    const int current = gpu_current_device();
    scope->keeps_device = keeps_device;
    scope->device_before = current == device || keeps_device ? -1 : current;
    keeps_device = false; /* a scope within this one must come back to its device */
    /* The device first: the exchange may create a context on whichever is current. */
    if (current != device)
        cudaSetDevice(device);
    scope->mode_before = exchange_capture_mode(cudaStreamCaptureModeRelaxed);
}

void gpu_leave(const struct gpu_scope *scope) {
    exchange_capture_mode(scope->mode_before);
    keeps_device = scope->keeps_device;
    if (scope->device_before >= 0)
        cudaSetDevice(scope->device_before);
    if (!scope->error_was_pending)
        cudaGetLastError();
}

int gpu_describe(int device, struct gpu_description *description) {
    struct cudaDeviceProp properties;
    const cudaError_t status = cudaGetDeviceProperties(&properties, device);
    if (status != cudaSuccess)
        return (int)status;
    text_clean(description->name, sizeof description->name, properties.name);
    driver_device_uuid(device, &properties, description->uuid);
    description->total_bytes = properties.totalGlobalMem;
    return 0;
}

uint64_t gpu_active_devices(void) {
    const int count = atomic_load(&device_count);
    uint64_t devices = 0;
    for (int device = 0; device < count && driver_contexts()->primary_state; device++) {
        unsigned flags;
        int is_active = 0;
        driver_contexts()->primary_state(device, &flags, &is_active);
        devices |= (uint64_t)(is_active != 0) << device;
    }
    return devices;
}

/* The runtime first: once it is gone, it may have unloaded the driver's library. */
bool gpu_has_ended(void) {
    int count;
    return cudaGetDeviceCount(&count) == cudaErrorCudartUnloading || gpu_active_devices() == 0;
}

int gpu_synchronize(void) {
    return (int)cudaDeviceSynchronize();
}

int gpu_malloc(void **address, uint64_t size) {
    return (int)cudaMalloc(address, size);
}

int gpu_malloc_managed(void **address, uint64_t size) {
    return (int)cudaMallocManaged(address, size, cudaMemAttachGlobal);
}

int gpu_register(void *address, uint64_t size) {
    return (int)cudaHostRegister(address, size, cudaHostRegisterPortable | cudaHostRegisterMapped);
}

int gpu_unregister(void *address) {
    return (int)cudaHostUnregister(address);
}

static int then_wait(cudaError_t status, gpu_stream stream) {
    return (int)(status == cudaSuccess ? cudaStreamSynchronize(stream) : status);
}

int gpu_fill(void *address, int byte, uint64_t size, gpu_stream stream) {
    return then_wait(cudaMemsetAsync(address, byte, size, stream), stream);
}

int gpu_read(void *out, const void *address, uint64_t size, gpu_stream stream) {
    return then_wait(cudaMemcpyAsync(out, address, size, cudaMemcpyDefault, stream), stream);
}

int gpu_free(void *address) {
    return (int)cudaFree(address);
}

int gpu_import(void **address, const uint8_t *handle) {
    cudaIpcMemHandle_t copy;
    memcpy(&copy, handle, sizeof copy);
    return (int)cudaIpcOpenMemHandle(address, copy, cudaIpcMemLazyEnablePeerAccess);
}

/* The opening may enable peer access, and the program's own call for that would then fail. So it is
 * left as found; CUDA has no call that only asks. */
int gpu_import_on_peer(void **address, const uint8_t *handle, int owner) {
    const bool was_off = cudaDeviceEnablePeerAccess(owner, 0) == cudaSuccess;
    const int status = gpu_import(address, handle);
    if (was_off)
        cudaDeviceDisablePeerAccess(owner);
    return status;
}

bool gpu_can_reach(int device, int owner) {
    int can = 0;
    return cudaDeviceCanAccessPeer(&can, device, owner) == cudaSuccess && can;
}

int gpu_close_import(void *address) {
    return (int)cudaIpcCloseMemHandle(address);
}

int gpu_export(uint8_t *handle, void *address) {
    cudaIpcMemHandle_t copy;
    const cudaError_t status = cudaIpcGetMemHandle(&copy, address);
    if (status == cudaSuccess)
        memcpy(handle, &copy, sizeof copy);
    return (int)status;
}

int gpu_export_page(int *descriptor, void *address) {
    const struct driver *driver = driver_get();
    CUmemGenericAllocationHandle handle;
    CUresult result = driver->retain(&handle, address);
    if (result != CUDA_SUCCESS)
        return (int)result;
    result = driver->export_handle(descriptor, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    driver->release(handle);
    return (int)result;
}

/* A device with no path to the memory refuses, which is no error. */
static void give_peers_access(CUdeviceptr address, uint64_t size, int device,
                              CUmemAccess_flags access) {
    for (int peer = 0; peer < atomic_load(&device_count); peer++)
        if (peer != device)
            driver_set_access(address, size, peer, access);
}

/* Unlike the runtime's calls, the driver's do not make a context current. It numbers its errors as
 * the runtime does. */
static int enter_driver(int device) {
    return (int)(driver_get() ? cudaSetDevice(device) : cudaErrorNotSupported);
}

int gpu_reserve(void **address, uint64_t size, int device) {
    CUdeviceptr reserved = 0;
    int status = enter_driver(device);
    if (status == 0)
        status = (int)driver_get()->reserve(&reserved, size, SEGMENT_UNIT, 0, 0);
    *address = (void *)reserved;
    return status;
}

void gpu_free_addresses(void *address, uint64_t size) {
    driver_get()->free_address((CUdeviceptr)address, size);
}

static bool has_attribute(int device, CUdevice_attribute attribute) {
    int value = 0;
    return driver_get()->attribute(&value, attribute, device) == CUDA_SUCCESS && value;
}

/* Like cudaMalloc's, it can be exported and registered for RDMA, where the device allows that. */
static CUresult create_page(CUmemGenericAllocationHandle *handle, uint64_t size, int device) {
    CUmemAllocationProp own = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                               .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
    if (has_attribute(device, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED))
        own.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    own.allocFlags.gpuDirectRDMACapable =
        has_attribute(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
    return driver_get()->create(handle, size, &own, 0);
}

int gpu_map_page(void *address, int descriptor, uint64_t size, int device) {
    const struct driver *driver = driver_get();
    CUmemGenericAllocationHandle handle = 0;
    int status = enter_driver(device);
    if (status == 0)
        status =
            (int)(descriptor < 0 ? create_page(&handle, size, device)
                                 : driver->import_handle(&handle, (void *)(intptr_t)descriptor,
                                                         CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    if (status != 0)
        return status;
    status = (int)driver_map_at((CUdeviceptr)address, handle, size, device);
    driver->release(handle); /* the mapping holds the memory */
    if (status == 0)
        give_peers_access((CUdeviceptr)address, size, device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    return status;
}

int gpu_unmap_page(void *address, uint64_t size) {
    return (int)driver_get()->unmap((CUdeviceptr)address, size);
}

int gpu_map(void **address, int descriptor, uint64_t size, int device) {
    void *reserved;
    int status = gpu_reserve(&reserved, size, device);
    if (status != 0)
        return status;
    if ((status = gpu_map_page(reserved, descriptor, size, device)) == 0)
        *address = reserved;
    else
        gpu_free_addresses(reserved, size);
    return status;
}

int gpu_make_read_only(void *address, uint64_t size, int device) {
    give_peers_access((CUdeviceptr)address, size, device, CU_MEM_ACCESS_FLAGS_PROT_READ);
    return (int)driver_set_access((CUdeviceptr)address, size, device,
                                  CU_MEM_ACCESS_FLAGS_PROT_READ);
}

int gpu_unmap(void *address, uint64_t size) {
    return (int)driver_unmap((CUdeviceptr)address, size);
}

uint64_t gpu_free_bytes(void) {
    size_t free_bytes = 0, total_bytes = 0;
    return cudaMemGetInfo(&free_bytes, &total_bytes) == cudaSuccess ? free_bytes : 0;
}

int gpu_event_create(gpu_event *event) {
    return (int)cudaEventCreateWithFlags(event, cudaEventDisableTiming);
}

int gpu_event_import(gpu_event *event, const uint8_t *handle) {
    cudaIpcEventHandle_t copy;
    memcpy(&copy, handle, sizeof copy);
    return (int)cudaIpcOpenEventHandle(event, copy);
}

int gpu_event_record(gpu_event event, gpu_stream stream) {
    return (int)cudaEventRecord(event, stream);
}

bool gpu_can_record_context(void) {
    return driver_contexts()->record_event;
}

int gpu_event_record_context(gpu_event event, int device) {
    CUcontext context = NULL;
    int status = (int)driver_contexts()->current(&context);
    if (status == 0 && !context && (status = (int)cudaSetDevice(device)) == 0)
        status = (int)driver_contexts()->current(&context);
    return status ? status : (int)driver_contexts()->record_event(context, event);
}

int gpu_event_query(gpu_event event) {
    return (int)cudaEventQuery(event);
}

void gpu_event_destroy(gpu_event event) {
    cudaEventDestroy(event);
}

int gpu_stream_create(gpu_stream *stream) {
    return (int)cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking);
}

void gpu_stream_destroy(gpu_stream stream) {
    cudaStreamDestroy(stream);
}

int gpu_stream_query(gpu_stream stream) {
    return (int)cudaStreamQuery(stream);
}

int gpu_stream_synchronize(gpu_stream stream) {
    return (int)cudaStreamSynchronize(stream);
}

int gpu_stream_wait(gpu_stream stream, gpu_event event) {
    return (int)cudaStreamWaitEvent(stream, event, 0);
}

bool gpu_stream_is_blocking(gpu_stream stream) {
    unsigned flags = 0;
    return cudaStreamGetFlags(stream, &flags) != cudaSuccess || !(flags & cudaStreamNonBlocking);
}

int gpu_stream_id(gpu_stream stream, uint64_t *id) {
    unsigned long long value = 0;
    const cudaError_t status = cudaStreamGetId(stream, &value);
    *id = value;
    return (int)status;
}

void gpu_stream_device(gpu_stream stream, int *device) {
    int found = *device;
#if CUDART_VERSION >= 12080
    if (!has_one_device() && cudaStreamGetDevice(stream, &found) != cudaSuccess)
        return;
#else
    (void)stream;
#endif
    *device = found;
}

int gpu_stream_is_capturing(gpu_stream stream, bool *capturing) {
    enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    const cudaError_t status = cudaStreamIsCapturing(stream, &capture);
    *capturing = status == cudaErrorStreamCaptureImplicit ||
                 (status == cudaSuccess && capture != cudaStreamCaptureStatusNone);
    return *capturing ? 0 : (int)status;
}

uint64_t gpu_stream_capture_id(gpu_stream stream) {
    enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    unsigned long long id = 0;
#if CUDART_VERSION >= 13000
    const cudaError_t status =
        cudaStreamGetCaptureInfo(stream, &capture, &id, NULL, NULL, NULL, NULL);
#else
    const cudaError_t status = cudaStreamGetCaptureInfo(stream, &capture, &id, NULL, NULL, NULL);
#endif
    return status == cudaSuccess && capture == cudaStreamCaptureStatusActive ? id + 1 : 0;
}
