/* CUDA's driver API, for what the runtime lacks. The entry points come from the runtime, so nothing
 * links libcuda. */
#pragma once

#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>
#include <stdint.h>

struct driver {
    PFN_cuGetErrorString_v6000 error_text;
    PFN_cuDeviceGetAttribute_v2000 attribute;
    PFN_cuDeviceGetUuid_v11040 uuid;
    PFN_cuMemGetAllocationGranularity_v10020 granularity;
    PFN_cuMemCreate_v10020 create;
    PFN_cuMemRelease_v10020 release;
    PFN_cuMemRetainAllocationHandle_v11000 retain;
    PFN_cuMemExportToShareableHandle_v10020 export_handle;
    PFN_cuMemImportFromShareableHandle_v10020 import_handle;
    PFN_cuMemAddressReserve_v10020 reserve;
    PFN_cuMemAddressFree_v10020 free_address;
    PFN_cuMemMap_v10020 map;
    PFN_cuMemUnmap_v10020 unmap;
    PFN_cuMemSetAccess_v10020 set_access;
};

/* NULL if the driver lacks one of them. It creates no context. */
const struct driver *driver_get(void);

/* The calls on contexts, each NULL if the driver lacks it. The last came with CUDA 12.5. */
struct driver_contexts {
    PFN_cuDevicePrimaryCtxGetState_v7000 primary_state;
    PFN_cuCtxGetCurrent_v4000 current;
    CUresult (*record_event)(CUcontext context, CUevent event);
};
const struct driver_contexts *driver_contexts(void);

/* The UUID that tells devices apart: under MIG the instance's, where the properties may have its
 * parent's. */
void driver_device_uuid(int device, const struct cudaDeviceProp *properties, uint8_t uuid[16]);

/* Maps all of an allocation at a new address, for `device` to read and write. */
CUresult driver_map(CUdeviceptr *address, CUmemGenericAllocationHandle handle, uint64_t size,
                    int device);
/* The same at an address that has been reserved. */
CUresult driver_map_at(CUdeviceptr address, CUmemGenericAllocationHandle handle, uint64_t size,
                       int device);
CUresult driver_set_access(CUdeviceptr address, uint64_t size, int device,
                           CUmemAccess_flags access);
/* No work may be pending on the range. */
CUresult driver_unmap(CUdeviceptr address, uint64_t size);
