/* Devices. The runtime works in whichever context is current, and otherwise in a primary one. */
#include "runtime.h"

#include <stdatomic.h>
#include <string.h>

enum { DEVICES_MAX = 64 };

/* The runtime retains each once. */
static _Atomic(CUcontext) primaries[DEVICES_MAX];

/* Makes it anew after a reset. */
static CUresult retain(int device, CUcontext *context) {
    const CUresult result = DRIVER(cuDevicePrimaryCtxRetain)(context, device);
    if (result == CUDA_SUCCESS && atomic_exchange(&primaries[device], *context))
        DRIVER(cuDevicePrimaryCtxRelease)(device);
    return result;
}

void devices_release(void) {
    for (int device = 0; device < DEVICES_MAX; device++)
        if (primaries[device])
            DRIVER(cuDevicePrimaryCtxRelease)(device);
}

static CUresult set_device(int device) {
    CUcontext context;
    const CUresult result = retain(device, &context);
    return result ? result : DRIVER(cuCtxSetCurrent)(context);
}

static CUresult get_device(int *device) {
    const CUresult result = DRIVER(cuCtxGetDevice)(device);
    if (result != CUDA_ERROR_INVALID_CONTEXT || !device)
        return result;
    *device = 0;
    return CUDA_SUCCESS;
}

/* Whether the live context that is current is the device's primary one, which is then retained. */
static bool adopt(int device) {
    CUcontext current = NULL, primary = NULL;
    unsigned flags;
    int is_active = 0;
    DRIVER(cuCtxGetCurrent)(&current);
    if (current == primaries[device])
        return true;
    DRIVER(cuDevicePrimaryCtxGetState)(device, &flags, &is_active);
    if (!is_active || DRIVER(cuDevicePrimaryCtxRetain)(&primary, device) != CUDA_SUCCESS)
        return false;
    if (primary != current || atomic_exchange(&primaries[device], primary))
        DRIVER(cuDevicePrimaryCtxRelease)(device);
    return primary == current;
}

cudaError_t device_bind(void) {
    static _Thread_local unsigned long long last_id;
    unsigned long long id;
    int device;
    const bool is_alive = DRIVER(cuCtxGetId)(NULL, &id) == CUDA_SUCCESS;
    if (is_alive && id == last_id)
        return cudaSuccess;
    const CUresult result = get_device(&device);
    if (result || !is_alive)
        return (cudaError_t)(result ? result : set_device(device));
    adopt(device);
    last_id = id;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    COMPOSE(SetDevice, NEEDS_DRIVER, set_device(device));
}

cudaError_t cudaGetDevice(int *device) {
    COMPOSE(GetDevice, NEEDS_DRIVER, get_device(device));
}

/* A context of the program's own is left alone. */
static CUresult reset(void) {
    unsigned long long id;
    int device;
    const CUresult result = get_device(&device);
    if (result || (DRIVER(cuCtxGetId)(NULL, &id) == CUDA_SUCCESS && !adopt(device)))
        return result;
    return DRIVER(cuDevicePrimaryCtxReset)(device);
}

cudaError_t cudaDeviceReset(void) {
    COMPOSE(DeviceReset, NEEDS_DRIVER, reset());
}

cudaError_t cudaDeviceSynchronize(void) {
    const cudaError_t error = runtime_enter(NEEDS_CONTEXT);
    return runtime_leave(error ? error : (cudaError_t)DRIVER(cuCtxSynchronize)());
}

cudaError_t cudaGetDeviceCount(int *count) {
    FORWARD(NEEDS_DRIVER, cuDeviceGetCount, count);
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device) {
    FORWARD(NEEDS_DRIVER, cuDeviceGetAttribute, value, (CUdevice_attribute)attr, device);
}

cudaError_t cudaDeviceGetPCIBusId(char *pciBusId, int len, int device) {
    FORWARD(NEEDS_DRIVER, cuDeviceGetPCIBusId, pciBusId, len, device);
}

static int attribute_of(int device, enum cudaDeviceAttr attribute) {
    int value = 0;
    DRIVER(cuDeviceGetAttribute)(&value, (CUdevice_attribute)attribute, device);
    return value;
}

static CUresult get_properties(struct cudaDeviceProp *p, int device) {
    if (!p)
        return CUDA_ERROR_INVALID_VALUE;
    memset(p, 0, sizeof *p);
    p->major = attribute_of(device, cudaDevAttrComputeCapabilityMajor);
    p->minor = attribute_of(device, cudaDevAttrComputeCapabilityMinor);
    p->unifiedAddressing = attribute_of(device, cudaDevAttrUnifiedAddressing);
    p->pciBusID = attribute_of(device, cudaDevAttrPciBusId);
    p->warpSize = attribute_of(device, cudaDevAttrWarpSize);
    p->multiProcessorCount = attribute_of(device, cudaDevAttrMultiProcessorCount);
    p->maxThreadsPerBlock = attribute_of(device, cudaDevAttrMaxThreadsPerBlock);
    p->maxThreadsPerMultiProcessor = attribute_of(device, cudaDevAttrMaxThreadsPerMultiProcessor);
    p->maxBlocksPerMultiProcessor = attribute_of(device, cudaDevAttrMaxBlocksPerMultiprocessor);
    p->regsPerBlock = attribute_of(device, cudaDevAttrMaxRegistersPerBlock);
    p->regsPerMultiprocessor = attribute_of(device, cudaDevAttrMaxRegistersPerMultiprocessor);
    p->sharedMemPerBlock = (size_t)attribute_of(device, cudaDevAttrMaxSharedMemoryPerBlock);
    p->sharedMemPerBlockOptin =
        (size_t)attribute_of(device, cudaDevAttrMaxSharedMemoryPerBlockOptin);
    p->sharedMemPerMultiprocessor =
        (size_t)attribute_of(device, cudaDevAttrMaxSharedMemoryPerMultiprocessor);
    p->integrated = attribute_of(device, cudaDevAttrIntegrated);
    p->l2CacheSize = attribute_of(device, cudaDevAttrL2CacheSize);
    for (unsigned axis = 0; axis < 3; axis++) {
        p->maxThreadsDim[axis] = attribute_of(device, cudaDevAttrMaxBlockDimX + axis);
        p->maxGridSize[axis] = attribute_of(device, cudaDevAttrMaxGridDimX + axis);
    }
    DRIVER(cuDeviceGetUuid)(&p->uuid, device);
    DRIVER(cuDeviceTotalMem)(&p->totalGlobalMem, device);
    return DRIVER(cuDeviceGetName)(p->name, sizeof p->name, device);
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device) {
    COMPOSE(GetDeviceProperties, NEEDS_DRIVER, get_properties(prop, device));
}

cudaError_t cudaDeviceCanAccessPeer(int *canAccessPeer, int device, int peerDevice) {
    FORWARD(NEEDS_DRIVER, cuDeviceCanAccessPeer, canAccessPeer, device, peerDevice);
}

static CUresult enable_peer(int peer, unsigned flags) {
    CUcontext context;
    int device = 0, can = 0;
    get_device(&device);
    CUresult result =
        flags ? CUDA_ERROR_INVALID_VALUE : DRIVER(cuDeviceCanAccessPeer)(&can, device, peer);
    if (!result)
        result = can ? retain(peer, &context) : CUDA_ERROR_INVALID_DEVICE;
    return result ? result : DRIVER(cuCtxEnablePeerAccess)(context, 0);
}

cudaError_t cudaDeviceEnablePeerAccess(int peerDevice, unsigned flags) {
    COMPOSE(DeviceEnablePeerAccess, NEEDS_CONTEXT, enable_peer(peerDevice, flags));
}

/* The peer's context may be one that the runtime has not worked in. */
static CUresult disable_peer(int peer) {
    CUcontext context;
    unsigned flags;
    int is_active = 0;
    CUresult result = DRIVER(cuDevicePrimaryCtxGetState)(peer, &flags, &is_active);
    if (!result)
        result = is_active ? retain(peer, &context) : CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
    return result ? result : DRIVER(cuCtxDisablePeerAccess)(context);
}

cudaError_t cudaDeviceDisablePeerAccess(int peerDevice) {
    COMPOSE(DeviceDisablePeerAccess, NEEDS_CONTEXT, disable_peer(peerDevice));
}
