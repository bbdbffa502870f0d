#include "device.h"

#include "allocation.h"
#include "capture.h"
#include "context.h"
#include "event.h"
#include "peer.h"
#include "settings.h"
#include "vram.h"

#include <stdio.h>
#include <string.h>

/* Those of a T4. Frameworks plan their launches by them. */
enum {
    WARP_THREADS = 32,
    PROCESSORS = 40,
    PROCESSOR_BLOCKS_MAX = 16,
    PROCESSOR_REGISTERS = 64 << 10,
    PROCESSOR_SHARED_BYTES = 64 << 10,
    BLOCK_SHARED_BYTES = 48 << 10,
    L2_BYTES = 4 << 20,
};

/* A device has its primary context alone, whose handle outlives a reset. */
static struct CUctx_st { char unused; } primary_contexts[DEVICES_MAX];

static _Thread_local int current;
static _Thread_local bool is_bound;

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

cudaError_t device_bind(int device) {
    const cudaError_t error = device_exists(device) ? context_make(device) : cudaErrorInvalidDevice;
    if (error)
        return error;
    current = device;
    is_bound = true;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    API(SetDevice, NEEDS_DRIVER, device_bind(device));
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    DRIVER_API(cuDeviceGet, NEEDS_DRIVER,
               device_exists(ordinal) ? give(device, ordinal) : cudaErrorInvalidDevice);
}

int device_of_context(CUcontext context) {
    for (int device = 0; device_exists(device); device++)
        if (context == &primary_contexts[device] && context_exists(device))
            return device;
    return -1;
}

static cudaError_t give_context(CUcontext *out, CUcontext context) {
    if (!out)
        return cudaErrorInvalidValue;
    *out = context;
    return cudaSuccess;
}

CUresult cuCtxGetCurrent(CUcontext *pctx) {
    DRIVER_API(cuCtxGetCurrent, NEEDS_DRIVER,
               give_context(pctx, is_bound ? &primary_contexts[current] : NULL));
}

static cudaError_t set_context(CUcontext context) {
    const int device = device_of_context(context);
    if (context)
        return device < 0 ? cudaErrorDeviceUninitialized : device_bind(device);
    current = 0;
    is_bound = false;
    return cudaSuccess;
}

CUresult cuCtxSetCurrent(CUcontext ctx) {
    DRIVER_API(cuCtxSetCurrent, NEEDS_DRIVER, set_context(ctx));
}

static cudaError_t retain_context(CUcontext *context, int device) {
    const cudaError_t error = device_exists(device) ? context_make(device) : cudaErrorInvalidDevice;
    return error ? error : give_context(context, &primary_contexts[device]);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev) {
    DRIVER_API(cuDevicePrimaryCtxRetain, NEEDS_DRIVER, retain_context(pctx, dev));
}

static int bus_of(int device) {
    return FIRST_BUS + (settings.is_mig ? 0 : settings.physical[device]);
}

static cudaError_t get_bus_id(char *text, int size, int device) {
    if (!text || size <= 0)
        return cudaErrorInvalidValue;
    if (!device_exists(device))
        return cudaErrorInvalidDevice;
    snprintf(text, (size_t)size, "0000:%02X:00.0", (unsigned)bus_of(device));
    return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char *pciBusId, int len, int device) {
    API(DeviceGetPCIBusId, NEEDS_DRIVER, get_bus_id(pciBusId, len, device));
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
    properties->pciBusID = bus_of(device);
    properties->warpSize = WARP_THREADS;
    properties->multiProcessorCount = PROCESSORS;
    properties->maxThreadsPerBlock = properties->maxThreadsPerMultiProcessor = BLOCK_THREADS_MAX;
    properties->maxBlocksPerMultiProcessor = PROCESSOR_BLOCKS_MAX;
    properties->regsPerBlock = properties->regsPerMultiprocessor = PROCESSOR_REGISTERS;
    properties->sharedMemPerBlock = BLOCK_SHARED_BYTES;
    properties->sharedMemPerBlockOptin = PROCESSOR_SHARED_BYTES;
    properties->sharedMemPerMultiprocessor = PROCESSOR_SHARED_BYTES;
    properties->l2CacheSize = L2_BYTES;
    memcpy(properties->maxThreadsDim, (int[]){BLOCK_THREADS_MAX, BLOCK_THREADS_MAX, 64},
           sizeof properties->maxThreadsDim);
    memcpy(properties->maxGridSize, (int[]){INT32_MAX, UINT16_MAX, UINT16_MAX},
           sizeof properties->maxGridSize);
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
    case cudaDevAttrWarpSize:
        return give(value, WARP_THREADS);
    case cudaDevAttrMultiProcessorCount:
        return give(value, PROCESSORS);
    case cudaDevAttrMaxThreadsPerBlock:
    case cudaDevAttrMaxThreadsPerMultiProcessor:
        return give(value, BLOCK_THREADS_MAX);
    case cudaDevAttrMaxGridDimX:
        return give(value, INT32_MAX);
    case cudaDevAttrMaxSharedMemoryPerBlock:
        return give(value, BLOCK_SHARED_BYTES);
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
    peers_reset(current);
    context_drop(current);
    return cudaSuccess;
}

cudaError_t cudaDeviceReset(void) {
    API(DeviceReset, NEEDS_DRIVER, reset());
}
