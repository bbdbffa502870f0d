/* The driver's virtual memory calls. A handle is the size of its memory. The closing of an exported
 * descriptor cannot be seen from here, so the daemon's own count stands for those frees. */
#include <cuda.h>
#include <cuda_runtime_api.h>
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

static CUresult unsupported(void) {
    return CUDA_ERROR_NOT_SUPPORTED;
}

typedef void (*function)(void);

static const struct {
    const char *name;
    function address;
} entry_points[] = {
    {"cuDeviceGetAttribute", (function)attribute},
    {"cuDeviceGetUuid", (function)uuid},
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
};

static cudaError_t look_up(const char *name, void **out,
                           enum cudaDriverEntryPointQueryResult *status) {
    function address = (function)unsupported;
    for (size_t i = 0; i < LENGTH(entry_points); i++)
        if (strcmp(name, entry_points[i].name) == 0)
            address = entry_points[i].address;
    memcpy(out, &address, sizeof address);
    if (status)
        *status = cudaDriverEntryPointSuccess;
    return cudaSuccess;
}

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **out, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *status) {
    return look_up(name, out, status);
}
#else
cudaError_t cudaGetDriverEntryPoint(const char *name, void **out, unsigned long long flags,
                                    enum cudaDriverEntryPointQueryResult *status) {
    return look_up(name, out, status);
}
#endif
