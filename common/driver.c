#include "common/driver.h"

#include <pthread.h>
#include <stdbool.h>
#include <string.h>

#include "common/bytes.h"

static struct driver driver;
static bool is_complete;
static struct driver_contexts contexts;

static bool find_version(const char *name, unsigned version, void *function) {
    void *address = NULL; /* stays so for a missing symbol, which is no error */
#if CUDART_VERSION >= 12050
    cudaGetDriverEntryPointByVersion(name, &address, version, cudaEnableDefault, NULL);
#else
    (void)version;
    cudaGetDriverEntryPoint(name, &address, cudaEnableDefault, NULL);
#endif
    memcpy(function, &address, sizeof address);
    return address;
}

static bool find(const char *name, void *function) {
    return find_version(name, 12000, function);
}

static void load(void) {
    is_complete = find("cuGetErrorString", &driver.error_text) &&
                  find("cuDeviceGetAttribute", &driver.attribute) &&
                  find("cuDeviceGetUuid", &driver.uuid) &&
                  find("cuMemGetAllocationGranularity", &driver.granularity) &&
                  find("cuMemCreate", &driver.create) && find("cuMemRelease", &driver.release) &&
                  find("cuMemRetainAllocationHandle", &driver.retain) &&
                  find("cuMemExportToShareableHandle", &driver.export_handle) &&
                  find("cuMemImportFromShareableHandle", &driver.import_handle) &&
                  find("cuMemAddressReserve", &driver.reserve) &&
                  find("cuMemAddressFree", &driver.free_address) && find("cuMemMap", &driver.map) &&
                  find("cuMemUnmap", &driver.unmap) && find("cuMemSetAccess", &driver.set_access);
}

const struct driver *driver_get(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return is_complete ? &driver : NULL;
}

static void load_contexts(void) {
    find("cuDevicePrimaryCtxGetState", &contexts.primary_state);
    int version = 0;
    if (find("cuCtxGetCurrent", &contexts.current) &&
        cudaDriverGetVersion(&version) == cudaSuccess && version >= 12050)
        find_version("cuCtxRecordEvent", 12050, &contexts.record_event);
}

const struct driver_contexts *driver_contexts(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_contexts);
    return &contexts;
}

void driver_device_uuid(int device, const struct cudaDeviceProp *properties, uint8_t uuid[16]) {
    CUuuid instance;
    const bool is_known = driver_get() && driver.uuid(&instance, device) == CUDA_SUCCESS;
    memcpy(uuid, is_known ? instance.bytes : properties->uuid.bytes, sizeof instance.bytes);
}

CUresult driver_set_access(CUdeviceptr address, uint64_t size, int device,
                           CUmemAccess_flags access) {
    const CUmemAccessDesc description = {{CU_MEM_LOCATION_TYPE_DEVICE, device}, access};
    return driver.set_access(address, size, &description, 1);
}

CUresult driver_map_at(CUdeviceptr address, CUmemGenericAllocationHandle handle, uint64_t size,
                       int device) {
    CUresult result = driver.map(address, size, 0, handle, 0);
    if (result != CUDA_SUCCESS)
        return result;
    result = driver_set_access(address, size, device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    if (result != CUDA_SUCCESS)
        driver.unmap(address, size);
    return result;
}

CUresult driver_map(CUdeviceptr *address, CUmemGenericAllocationHandle handle, uint64_t size,
                    int device) {
    CUresult result = driver.reserve(address, size, SEGMENT_UNIT, 0, 0);
    if (result == CUDA_SUCCESS &&
        (result = driver_map_at(*address, handle, size, device)) != CUDA_SUCCESS)
        driver.free_address(*address, size);
    return result;
}

CUresult driver_unmap(CUdeviceptr address, uint64_t size) {
    const CUresult result = driver.unmap(address, size);
    if (result == CUDA_SUCCESS)
        driver.free_address(address, size); /* a failure loses only addresses */
    return result;
}
