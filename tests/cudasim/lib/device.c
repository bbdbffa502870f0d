#include "device.h"

#include "allocation.h"
#include "capture.h"
#include "event.h"
#include "settings.h"
#include "vram.h"

#include <stdio.h>
#include <string.h>

enum { COMPUTE_MAJOR = 7, COMPUTE_MINOR = 5 };

static _Thread_local int current;
static bool has_context[DEVICES_MAX];

int device_current(void) {
    return current;
}

cudaError_t device_make_context(int device) {
    if (!has_context[device] && settings.exclusive && !node_take_device(settings.physical[device]))
        return cudaErrorDevicesUnavailable;
    has_context[device] = true;
    return cudaSuccess;
}

static bool is_device(int device) {
    return device >= 0 && device < settings.visible_count;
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
    const cudaError_t error =
        is_device(device) ? device_make_context(device) : cudaErrorInvalidDevice;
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
    if (!is_device(device))
        return cudaErrorInvalidDevice;
    const int physical = settings.physical[device];
    memset(properties, 0, sizeof *properties);
    snprintf(properties->name, sizeof properties->name, "Simulated GPU %d", physical);
    properties->uuid = settings_uuid(physical);
    properties->totalGlobalMem = settings.capacity[physical];
    properties->major = COMPUTE_MAJOR;
    properties->minor = COMPUTE_MINOR;
    properties->unifiedAddressing = 1;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device) {
    API(GetDeviceProperties, NEEDS_DRIVER, get_properties(prop, device));
}

static cudaError_t get_attribute(int *value, enum cudaDeviceAttr attribute, int device) {
    if (!is_device(device))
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
    default:
        return give(value, 0);
    }
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device) {
    API(DeviceGetAttribute, NEEDS_DRIVER, get_attribute(value, attr, device));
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
    const cudaError_t error = synchronize();
    if (error)
        return error;
    streams_reset(current);
    events_reset(current);
    allocations_reset(current);
    return cudaSuccess;
}

cudaError_t cudaDeviceReset(void) {
    API(DeviceReset, NEEDS_NO_CAPTURE, reset());
}

#if CUDART_VERSION >= 12050
/* There is no simulated driver API yet, so every name gets the answer for a missing one. */
static cudaError_t find_entry_point(void **function, enum cudaDriverEntryPointQueryResult *status) {
    if (!function)
        return cudaErrorInvalidValue;
    *function = NULL;
    if (status)
        *status = cudaDriverEntryPointSymbolNotFound;
    return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr,
                                             unsigned cudaVersion, unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *driverStatus) {
    (void)flags;
    API(GetDriverEntryPointByVersion, NEEDS_DRIVER,
        symbol && cudaVersion <= CUDART_VERSION ? find_entry_point(funcPtr, driverStatus)
                                                : cudaErrorInvalidValue);
}
#endif
