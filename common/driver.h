/* CUDA's driver API, from a libcuda.so.1 that is loaded at run time. Each call is asked for in one
 * fixed form, which every driver from CUDA 12.0 on has. Nothing here needs the CUDA runtime. */
#pragma once

#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>
#include <stdint.h>

// clang-format off
#define DRIVER_ENTRY_POINTS(X)                                                                     \
    X(init, cuInit, 2000)                                                                          \
    X(error_text, cuGetErrorString, 6000)                                                          \
    X(device_count, cuDeviceGetCount, 2000)                                                        \
    X(name, cuDeviceGetName, 2000)                                                                 \
    X(total_bytes, cuDeviceTotalMem, 3020)                                                         \
    X(attribute, cuDeviceGetAttribute, 2000)                                                       \
    X(uuid, cuDeviceGetUuid, 11040)                                                                \
    X(can_access_peer, cuDeviceCanAccessPeer, 4000)                                                \
    X(primary_state, cuDevicePrimaryCtxGetState, 7000)                                             \
    X(primary_retain, cuDevicePrimaryCtxRetain, 7000)                                              \
    X(primary_release, cuDevicePrimaryCtxRelease, 11000)                                           \
    X(context_current, cuCtxGetCurrent, 4000)                                                      \
    X(context_id, cuCtxGetId, 12000)                                                               \
    X(context_device, cuCtxGetDevice, 2000)                                                        \
    X(context_push, cuCtxPushCurrent, 4000)                                                        \
    X(context_pop, cuCtxPopCurrent, 4000)                                                          \
    X(context_synchronize, cuCtxSynchronize, 2000)                                                 \
    X(enable_peer, cuCtxEnablePeerAccess, 4000)                                                    \
    X(disable_peer, cuCtxDisablePeerAccess, 4000)                                                  \
    X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, 10010)                             \
    X(allocate, cuMemAlloc, 3020)                                                                  \
    X(allocate_managed, cuMemAllocManaged, 6000)                                                   \
    X(deallocate, cuMemFree, 3020)                                                                 \
    X(memory_info, cuMemGetInfo, 3020)                                                             \
    X(host_register, cuMemHostRegister, 6050)                                                      \
    X(host_unregister, cuMemHostUnregister, 4000)                                                  \
    X(fill, cuMemsetD8Async, 3020)                                                                 \
    X(copy, cuMemcpyAsync, 4000)                                                                   \
    X(ipc_export, cuIpcGetMemHandle, 4010)                                                         \
    X(ipc_open, cuIpcOpenMemHandle, 11000)                                                         \
    X(ipc_close, cuIpcCloseMemHandle, 4010)                                                        \
    X(ipc_open_event, cuIpcOpenEventHandle, 4010)                                                  \
    X(granularity, cuMemGetAllocationGranularity, 10020)                                           \
    X(create, cuMemCreate, 10020)                                                                  \
    X(release, cuMemRelease, 10020)                                                                \
    X(retain, cuMemRetainAllocationHandle, 11000)                                                  \
    X(export_handle, cuMemExportToShareableHandle, 10020)                                          \
    X(import_handle, cuMemImportFromShareableHandle, 10020)                                        \
    X(reserve, cuMemAddressReserve, 10020)                                                         \
    X(free_address, cuMemAddressFree, 10020)                                                       \
    X(map, cuMemMap, 10020)                                                                        \
    X(unmap, cuMemUnmap, 10020)                                                                    \
    X(set_access, cuMemSetAccess, 10020)                                                           \
    X(event_create, cuEventCreate, 2000)                                                           \
    X(event_destroy, cuEventDestroy, 4000)                                                         \
    X(event_record, cuEventRecord, 2000)                                                           \
    X(event_query, cuEventQuery, 2000)                                                             \
    X(stream_create, cuStreamCreate, 2000)                                                         \
    X(stream_destroy, cuStreamDestroy, 4000)                                                       \
    X(stream_query, cuStreamQuery, 2000)                                                           \
    X(stream_synchronize, cuStreamSynchronize, 2000)                                               \
    X(stream_wait, cuStreamWaitEvent, 3020)                                                        \
    X(stream_flags, cuStreamGetFlags, 5050)                                                        \
    X(stream_id, cuStreamGetId, 12000)                                                             \
    X(stream_context, cuStreamGetCtx, 9020)                                                        \
    X(is_capturing, cuStreamIsCapturing, 10000)                                                    \
    X(capture_info, cuStreamGetCaptureInfo, 11030)

/* Only the digests of sleep need these, and do without them. */
#define DRIVER_OPTIONAL_ENTRY_POINTS(X)                                                            \
    X(host_allocate, cuMemHostAlloc, 2020)                                                         \
    X(host_free, cuMemFreeHost, 2000) \
    X(library_load, cuLibraryLoadData, 12000)                                                      \
    X(library_kernel, cuLibraryGetKernel, 12000)                                                   \
    X(kernel_function, cuKernelGetFunction, 12000)                                                 \
    X(launch, cuLaunchKernel, 4000)

struct driver {
#define DRIVER_MEMBER(member, name, version) PFN_##name##_v##version member;
    DRIVER_ENTRY_POINTS(DRIVER_MEMBER)
    DRIVER_OPTIONAL_ENTRY_POINTS(DRIVER_MEMBER)
    /* cuCtxRecordEvent, or NULL before CUDA 12.5. */
    CUresult (*record_context)(CUcontext context, CUevent event);
};
// clang-format on

/* Filled once driver_start() has succeeded. */
extern struct driver driver_calls __attribute__((visibility("hidden")));

/* Loads the driver for good and starts it, which makes no context. Returns its error, or
 * CUDA_ERROR_STUB_LIBRARY if it is missing or too old. */
CUresult driver_start(void);
/* The calls, or NULL if that fails. */
const struct driver *driver_get(void);

/* NULL if the driver does not know the error, or has not been loaded. */
const char *driver_error_text(CUresult result);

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
