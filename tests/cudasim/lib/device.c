#include "device.h"

#include "allocation.h"
#include "capture.h"
#include "context.h"
#include "event.h"
#include "settings.h"
#include "vram.h"

#include <stdio.h>
#include <string.h>

enum { COMPUTE_MAJOR = 7, COMPUTE_MINOR = 5 };

static _Thread_local int current;

int device_current(void) {
    return current;
}

bool device_exists(int device) {
    return device >= 0 && device < settings.visible_count;
}

/* A descriptor is a file of the state folder. */
bool device_has_vmm(void) {
    return settings.has_vmm && node_is_shared();
}

bool device_reaches(int device, int peer) {
    return device == peer || (settings.has_peers && !settings.is_mig);
}

static cudaError_t give(int *out, int value) {
    if (!out)
        return cudaErrorInvalidValue;
    *out = value;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    API(GetDeviceCount, NEEDS_DRIVER, give(count, settings.visible_count));
}

cudaError_t cudaGetDevice(int *device) {
    API(GetDevice, NEEDS_DRIVER, give(device, current));
}

cudaError_t cudaDriverGetVersion(int *driverVersion) {
    API(DriverGetVersion, NEEDS_DRIVER, give(driverVersion, CUDART_VERSION));
}

cudaError_t cudaRuntimeGetVersion(int *runtimeVersion) {
    API(RuntimeGetVersion, NEEDS_DRIVER, give(runtimeVersion, CUDART_VERSION));
}

static cudaError_t set_device(int device) {
    const cudaError_t error = device_exists(device) ? context_make(device) : cudaErrorInvalidDevice;
    if (!error)
        current = device;
    return error;
}

cudaError_t cudaSetDevice(int device) {
    API(SetDevice, NEEDS_DRIVER, set_device(device));
}

static cudaError_t get_properties(struct cudaDeviceProp *properties, int device) {
    if (!properties)
        return cudaErrorInvalidValue;
    if (!device_exists(device))
        return cudaErrorInvalidDevice;
    const int physical = settings.physical[device];
    memset(properties, 0, sizeof *properties);
    snprintf(properties->name, sizeof properties->name, "Simulated GPU %d%s",
             settings.is_mig ? 0 : physical, settings.is_mig ? " MIG 1g" : "");
    properties->uuid = settings_parent_uuid(physical);
    properties->totalGlobalMem = settings.capacity[physical];
    properties->major = COMPUTE_MAJOR;
    properties->minor = COMPUTE_MINOR;
    properties->unifiedAddressing = 1;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device) {
    API(GetDeviceProperties, NEEDS_DRIVER, get_properties(prop, device));
}

static cudaError_t get_uuid(CUuuid *uuid, int device) {
    if (!uuid)
        return cudaErrorInvalidValue;
    if (!device_exists(device))
        return cudaErrorInvalidDevice;
    *uuid = settings_uuid(settings.physical[device]);
    return cudaSuccess;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice dev) {
    DRIVER_API(cuDeviceGetUuid, NEEDS_DRIVER, get_uuid(uuid, dev));
}

/* The runtime and the driver number their attributes alike. */
static cudaError_t get_attribute(int *value, int attribute, int device) {
    if (!device_exists(device))
        return cudaErrorInvalidDevice;
    switch (attribute) {
    case cudaDevAttrComputeMode:
        return give(value,
                    settings.exclusive ? cudaComputeModeExclusiveProcess : cudaComputeModeDefault);
    case cudaDevAttrComputeCapabilityMajor:
        return give(value, COMPUTE_MAJOR);
    case cudaDevAttrComputeCapabilityMinor:
        return give(value, COMPUTE_MINOR);
    case cudaDevAttrCanMapHostMemory:
    case cudaDevAttrHostRegisterSupported:
    case cudaDevAttrIpcEventSupport:
    case cudaDevAttrManagedMemory:
    case cudaDevAttrUnifiedAddressing:
        return give(value, 1);
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
        return give(value, device_has_vmm());
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
        return give(value, device_has_vmm() && settings.has_rdma);
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
        return give(value, settings.has_rdma);
#if CUDART_VERSION >= 12030
    case cudaDevAttrMpsEnabled:
        return give(value, settings.is_mps_client);
#endif
    default:
        return give(value, 0);
    }
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device) {
    API(DeviceGetAttribute, NEEDS_DRIVER, get_attribute(value, (int)attr, device));
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev) {
    DRIVER_API(cuDeviceGetAttribute, NEEDS_DRIVER, get_attribute(pi, (int)attrib, dev));
}

cudaError_t cudaDeviceCanAccessPeer(int *canAccessPeer, int device, int peerDevice) {
    API(DeviceCanAccessPeer, NEEDS_DRIVER,
        device_exists(device) && device_exists(peerDevice)
            ? give(canAccessPeer, device != peerDevice && device_reaches(device, peerDevice))
            : cudaErrorInvalidDevice);
}

static cudaError_t get_context_state(int device, unsigned *flags, int *active) {
    if (!device_exists(device))
        return cudaErrorInvalidDevice;
    if (flags)
        *flags = 0;
    return give(active, context_exists(device));
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned *flags, int *active) {
    DRIVER_API(cuDevicePrimaryCtxGetState, NEEDS_DRIVER, get_context_state(dev, flags, active));
}

static cudaError_t get_memory_info(size_t *free_bytes, size_t *total_bytes) {
    const int physical = settings.physical[current];
    const uint64_t capacity = settings.capacity[physical], used = vram_used(physical);
    if (free_bytes)
        *free_bytes = used < capacity ? capacity - used : 0;
    if (total_bytes)
        *total_bytes = capacity;
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    API(MemGetInfo, NEEDS_CONTEXT, get_memory_info(free, total));
}

static cudaError_t synchronize(void) {
    if (capture_spoil_device(current, false))
        return cudaErrorStreamCaptureUnsupported;
    queue_wait_device(current);
    return sticky_error;
}

cudaError_t cudaDeviceSynchronize(void) {
    API(DeviceSynchronize, NEEDS_NO_CAPTURE, synchronize());
}

static cudaError_t reset(void) {
    if (sticky_error || !context_exists(current))
        return sticky_error;
    cudaError_t error = capture_check_unsafe_call();
    if (!error)
        error = synchronize();
    if (error)
        return error;
    streams_reset(current);
    events_reset(current);
    allocations_reset(current);
    context_drop(current);
    return cudaSuccess;
}

cudaError_t cudaDeviceReset(void) {
    API(DeviceReset, NEEDS_DRIVER, reset());
}
