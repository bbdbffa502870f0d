/* The driver's calls. There is one context, which is current to every thread.
 *
 * A handle of virtual memory is the size of its memory. The closing of an exported
 * descriptor cannot be seen from here, so the daemon's own count stands for those frees. */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "common/bytes.h"
#include "common/macros.h"
#include "tests/bench/standin/standin.h"

enum { IMPORTED = 1 }; /* a handle that is no size */

/* The handle that this thread exported last. Its descriptor now stands for the memory. */
static __thread CUmemGenericAllocationHandle exported;

static CUresult create(CUmemGenericAllocationHandle *handle, size_t size,
                       const CUmemAllocationProp *properties, unsigned long long flags) {
    count(ALLOCATE);
    *handle = size;
    return device_take(size) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult release(CUmemGenericAllocationHandle handle) {
    if (handle == IMPORTED)
        return CUDA_SUCCESS;
    if (handle != exported)
        count(FREE);
    exported = 0;
    device_give(handle);
    return CUDA_SUCCESS;
}

static CUresult export_handle(void *out, CUmemGenericAllocationHandle handle,
                              CUmemAllocationHandleType type, unsigned long long flags) {
    const int descriptor = *(int *)out = memfd_create("stand-in", MFD_CLOEXEC);
    exported = handle;
    return descriptor >= 0 ? CUDA_SUCCESS : CUDA_ERROR_OPERATING_SYSTEM;
}

static CUresult import_handle(CUmemGenericAllocationHandle *handle, void *descriptor,
                              CUmemAllocationHandleType type) {
    count(OPEN);
    *handle = IMPORTED;
    return CUDA_SUCCESS;
}

static CUresult reserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                        unsigned long long flags) {
    *address = new_addresses(size);
    return CUDA_SUCCESS;
}

static CUresult free_address(CUdeviceptr address, size_t size) {
    return CUDA_SUCCESS;
}

static CUresult map(CUdeviceptr address, size_t size, size_t offset,
                    CUmemGenericAllocationHandle handle, unsigned long long flags) {
    count(MAP);
    return CUDA_SUCCESS;
}

static CUresult unmap(CUdeviceptr address, size_t size) {
    count(UNMAP);
    return CUDA_SUCCESS;
}

static CUresult set_access(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                           size_t devices) {
    return CUDA_SUCCESS;
}

static CUresult granularity(size_t *bytes, const CUmemAllocationProp *properties,
                            CUmemAllocationGranularity_flags which) {
    *bytes = SEGMENT_UNIT;
    return CUDA_SUCCESS;
}

static CUresult attribute(int *value, CUdevice_attribute which, CUdevice device) {
    *value = which == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED ||
             which == CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED;
    return CUDA_SUCCESS;
}

static CUresult uuid(CUuuid *out, CUdevice device) {
    *out = (CUuuid){"stand-in"};
    return CUDA_SUCCESS;
}

static CUresult allocate(CUdeviceptr *address, size_t size) {
    return (CUresult)cudaMalloc((void **)address, size);
}

static CUresult deallocate(CUdeviceptr address) {
    return (CUresult)cudaFree((void *)address);
}

static CUresult open_handle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
    cudaIpcMemHandle_t copy;
    memcpy(&copy, &handle, sizeof copy);
    return (CUresult)cudaIpcOpenMemHandle((void **)address, copy, flags);
}

/* The one pool keeps all that it is given, and has one block. */
static cuuint64_t pool_bytes;

static CUresult allocate_in_order(CUdeviceptr *address, size_t size, CUstream stream) {
    static CUdeviceptr block;
    if (size > pool_bytes)
        block = new_addresses(pool_bytes = size);
    *address = block;
    return CUDA_SUCCESS;
}

#define CONTEXT ((CUcontext)0x100)

/* clang-format off */
#define PLAIN_CALLS(X)                                                                             \
    X(cuInit, (unsigned flags), )                                                                  \
    X(cuDriverGetVersion, (int *version), *version = CUDA_VERSION)                                 \
    X(cuGetErrorString, (CUresult result, const char **text),                                      \
      *text = result == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "an error")                   \
    X(cuDeviceGetCount, (int *devices), *devices = 1)                                              \
    X(cuDeviceGetName, (char *name, int size, CUdevice device),                                    \
      snprintf(name, (size_t)size, "stand-in"))                                                    \
    X(cuDeviceTotalMem, (size_t *bytes, CUdevice device), *bytes = device_bytes())                 \
    X(cuDevicePrimaryCtxGetState, (CUdevice device, unsigned *flags, int *active),                 \
      *flags = 0, *active = 1)                                                                     \
    X(cuDevicePrimaryCtxRetain, (CUcontext *context, CUdevice device), *context = CONTEXT)         \
    X(cuDevicePrimaryCtxRelease, (CUdevice device), )                                              \
    X(cuCtxGetCurrent, (CUcontext *context), *context = CONTEXT)                                   \
    X(cuCtxGetId, (CUcontext context, unsigned long long *id), *id = 1)                            \
    X(cuCtxGetDevice, (CUdevice *device), *device = 0)                                             \
    X(cuCtxPushCurrent, (CUcontext context), )                                                     \
    X(cuCtxPopCurrent, (CUcontext *context), )                                                     \
    X(cuCtxSynchronize, (void), )                                                                  \
    X(cuCtxRecordEvent, (CUcontext context, CUevent event), count(RECORD))                         \
    X(cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode *mode), )                            \
    X(cuIpcCloseMemHandle, (CUdeviceptr address), count(CLOSE))                                    \
    X(cuMemGetInfo, (size_t *unused, size_t *total), cudaMemGetInfo(unused, total))                \
    X(cuIpcOpenEventHandle, (CUevent *event, CUipcEventHandle handle), *event = new_handle())      \
    X(cuEventCreate, (CUevent *event, unsigned flags), *event = new_handle())                      \
    X(cuEventDestroy, (CUevent event), )                                                           \
    X(cuEventRecord, (CUevent event, CUstream stream), count(RECORD))                              \
    X(cuEventQuery, (CUevent event), )                                                             \
    X(cuStreamCreate, (CUstream *stream, unsigned flags), *stream = new_handle())                  \
    X(cuStreamDestroy, (CUstream stream), )                                                        \
    X(cuStreamQuery, (CUstream stream), )                                                          \
    X(cuStreamSynchronize, (CUstream stream), )                                                    \
    X(cuStreamWaitEvent, (CUstream stream, CUevent event, unsigned flags), )                       \
    X(cuStreamGetId, (CUstream stream, unsigned long long *id), *id = (uintptr_t)stream)           \
    X(cuStreamGetCtx, (CUstream stream, CUcontext *context), *context = CONTEXT)                   \
    X(cuLaunchKernel, (void), )                                                                    \
    X(cuMemFreeAsync, (CUdeviceptr address, CUstream stream), )                                    \
    X(cuDeviceGetMemPool, (CUmemoryPool *pool, CUdevice device), *pool = (CUmemoryPool)0x200)      \
    X(cuMemPoolGetAttribute, (CUmemoryPool pool, CUmemPool_attribute which, cuuint64_t *value),    \
      *value = pool_bytes)                                                                         \
    X(cuStreamIsCapturing, (CUstream stream, CUstreamCaptureStatus *status),                       \
      *status = CU_STREAM_CAPTURE_STATUS_NONE)
/* clang-format on */

#define AS_FUNCTION(name, parameters, ...)                                                         \
    static CUresult plain_##name parameters {                                                      \
        __VA_ARGS__;                                                                               \
        return CUDA_SUCCESS;                                                                       \
    }
#define AS_ENTRY(name, parameters, ...) {#name, (function)plain_##name},

PLAIN_CALLS(AS_FUNCTION)

static CUresult unsupported(void) {
    return CUDA_ERROR_NOT_SUPPORTED;
}

typedef void (*function)(void);

static const struct {
    const char *name;
    function address;
} entry_points[] = {{"cuDeviceGetAttribute", (function)attribute},
                    {"cuDeviceGetUuid", (function)uuid},
                    {"cuIpcOpenMemHandle", (function)open_handle},
                    {"cuMemAlloc", (function)allocate},
                    {"cuMemAllocAsync", (function)allocate_in_order},
                    {"cuMemFree", (function)deallocate},
                    {"cuMemAddressFree", (function)free_address},
                    {"cuMemAddressReserve", (function)reserve},
                    {"cuMemCreate", (function)create},
                    {"cuMemExportToShareableHandle", (function)export_handle},
                    {"cuMemGetAllocationGranularity", (function)granularity},
                    {"cuMemImportFromShareableHandle", (function)import_handle},
                    {"cuMemMap", (function)map},
                    {"cuMemRelease", (function)release},
                    {"cuMemSetAccess", (function)set_access},
                    {"cuMemUnmap", (function)unmap},
                    PLAIN_CALLS(AS_ENTRY)};

CUresult cuGetProcAddress(const char *name, void **out, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status) {
    function address = (function)unsupported;
    for (size_t i = 0; i < LENGTH(entry_points); i++)
        if (strcmp(name, entry_points[i].name) == 0)
            address = entry_points[i].address;
    memcpy((void *)out, (const void *)&address, sizeof address);
    if (status)
        *status = CU_GET_PROC_ADDRESS_SUCCESS;
    return CUDA_SUCCESS;
}

/* PyTorch finds the driver through the runtime. */
#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **out, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *status) {
    if (status)
        *status = cudaDriverEntryPointSuccess;
    return (cudaError_t)cuGetProcAddress(name, out, (int)version, flags, NULL);
}
#endif
