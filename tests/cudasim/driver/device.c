#include "device.h"

#include "context.h"
#include "settings.h"
#include "vram.h"

#include <stdio.h>

/* Those of a T4. Frameworks plan their launches by them. */
enum {
    WARP_THREADS = 32,
    PROCESSORS = 40,
    PROCESSOR_BLOCKS_MAX = 16,
    PROCESSOR_REGISTERS = 64 << 10,
    PROCESSOR_SHARED_BYTES = 64 << 10,
    BLOCK_SHARED_BYTES = 48 << 10,
    BLOCK_DEPTH_MAX = 64,
    L2_BYTES = 4 << 20,
};

int device_current(void) {
    return context_current()->device;
}

bool device_exists(int device) {
    return device >= 0 && device < settings.visible_count;
}

/* A descriptor is a file of the state folder. */
bool device_has_vmm(void) {
    return settings.has_vmm && node_is_shared();
}

static cudaError_t give(int *out, int value) {
    return GIVE(out, value);
}

CUresult cuDeviceGetCount(int *count) {
    API(GetDeviceCount, NEEDS_DRIVER, give(count, settings.visible_count));
}

/* It needs no cuInit. */
CUresult cuDriverGetVersion(int *driverVersion) {
    return (CUresult)give(driverVersion, CUDA_VERSION);
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    API(cuDeviceGet, NEEDS_DRIVER,
        device_exists(ordinal) ? give(device, ordinal) : cudaErrorInvalidDevice);
}

static int bus_of(int device) {
    return FIRST_BUS + settings_board(settings.physical[device]);
}

static cudaError_t get_bus_id(char *text, int size, int device) {
    if (!text || size <= 0)
        return cudaErrorInvalidValue;
    if (!device_exists(device))
        return cudaErrorInvalidDevice;
    snprintf(text, (size_t)size, "0000:%02X:00.0", (unsigned)bus_of(device));
    return cudaSuccess;
}

CUresult cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev) {
    API(DeviceGetPCIBusId, NEEDS_DRIVER, get_bus_id(pciBusId, len, dev));
}

static cudaError_t get_name(char *name, int size, int device) {
    if (!name || size <= 0)
        return cudaErrorInvalidValue;
    if (!device_exists(device))
        return cudaErrorInvalidDevice;
    snprintf(name, (size_t)size, "Simulated GPU %d%s", settings_board(settings.physical[device]),
             settings.is_mig ? " MIG 1g" : "");
    return cudaSuccess;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev) {
    API(cuDeviceGetName, NEEDS_DRIVER, get_name(name, len, dev));
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice dev) {
    API(cuDeviceTotalMem, NEEDS_DRIVER,
        device_exists(dev) ? GIVE(bytes, settings.capacity[settings.physical[dev]])
                           : cudaErrorInvalidDevice);
}

/* The older form knows nothing of MIG. */
FORM(cuDeviceGetUuid, (CUuuid * uuid, CUdevice device)) {
    API(cuDeviceGetUuid, NEEDS_DRIVER,
        device_exists(device) ? GIVE(uuid, settings_parent_uuid(settings.physical[device]))
                              : cudaErrorInvalidDevice);
}

FORM(cuDeviceGetUuid_v2, (CUuuid * uuid, CUdevice device)) {
    API(cuDeviceGetUuid, NEEDS_DRIVER,
        device_exists(device) ? GIVE(uuid, settings_uuid(settings.physical[device]))
                              : cudaErrorInvalidDevice);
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
    case cudaDevAttrMaxBlockDimX:
    case cudaDevAttrMaxBlockDimY:
    case cudaDevAttrMaxThreadsPerBlock:
    case cudaDevAttrMaxThreadsPerMultiProcessor:
        return give(value, BLOCK_THREADS_MAX);
    case cudaDevAttrMaxGridDimX:
        return give(value, INT32_MAX);
    case cudaDevAttrMaxSharedMemoryPerBlock:
        return give(value, BLOCK_SHARED_BYTES);
    case cudaDevAttrMaxGridDimY:
    case cudaDevAttrMaxGridDimZ:
        return give(value, UINT16_MAX);
    case cudaDevAttrMaxBlockDimZ:
        return give(value, BLOCK_DEPTH_MAX);
    case cudaDevAttrMaxBlocksPerMultiprocessor:
        return give(value, PROCESSOR_BLOCKS_MAX);
    case cudaDevAttrMaxRegistersPerBlock:
    case cudaDevAttrMaxRegistersPerMultiprocessor:
        return give(value, PROCESSOR_REGISTERS);
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor:
        return give(value, PROCESSOR_SHARED_BYTES);
    case cudaDevAttrL2CacheSize:
        return give(value, L2_BYTES);
    case cudaDevAttrIntegrated:
        return give(value, settings.is_integrated);
    case cudaDevAttrPciBusId:
        return give(value, bus_of(device));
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

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev) {
    API(DeviceGetAttribute, NEEDS_DRIVER, get_attribute(pi, (int)attrib, dev));
}

static cudaError_t get_memory_info(size_t *free_bytes, size_t *total_bytes) {
    const int physical = settings.physical[device_current()];
    const uint64_t capacity = settings.capacity[physical], used = vram_used(physical);
    /* A GPU that shares the host's memory counts the page cache as taken, and that fills it. */
    if (free_bytes)
        *free_bytes = used < capacity && !settings.is_integrated ? capacity - used : 0;
    if (total_bytes)
        *total_bytes = capacity;
    return cudaSuccess;
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    API(MemGetInfo, NEEDS_CONTEXT, get_memory_info(free, total));
}
