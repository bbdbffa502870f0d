/* The calls that the simulator knows, and how it counts them. A driver call and its twin in the
 * runtime have one counter, so a test may count, fail or stall both by either name. */
#pragma once

#include <cuda.h>
#include <stdbool.h>

// clang-format off
/* X(name, the version that brought this form, its symbol's suffix, its counter). The runtime uses
 * these. */
#define DRIVER_CALLS_OF_RUNTIME(X)                                                                 \
    X(cuCtxDisablePeerAccess, 4000, "", DeviceDisablePeerAccess)                                   \
    X(cuCtxEnablePeerAccess, 4000, "", DeviceEnablePeerAccess)                                     \
    X(cuCtxGetCurrent, 4000, "", cuCtxGetCurrent)                                                  \
    X(cuCtxGetDevice, 2000, "", GetDevice)                                                         \
    X(cuCtxGetFlags, 7000, "", cuCtxGetFlags)                                                      \
    X(cuCtxGetId, 12000, "", cuCtxGetId)                                                           \
    X(cuCtxGetStreamPriorityRange, 5050, "", DeviceGetStreamPriorityRange)                         \
    X(cuCtxSetCurrent, 4000, "", cuCtxSetCurrent)                                                  \
    X(cuCtxSynchronize, 2000, "", DeviceSynchronize)                                               \
    X(cuDeviceCanAccessPeer, 4000, "", DeviceCanAccessPeer)                                        \
    X(cuDeviceGetAttribute, 2000, "", DeviceGetAttribute)                                          \
    X(cuDeviceGetCount, 2000, "", GetDeviceCount)                                                  \
    X(cuDeviceGetName, 2000, "", cuDeviceGetName)                                                  \
    X(cuDeviceGetPCIBusId, 4010, "", DeviceGetPCIBusId)                                            \
    X(cuDeviceGetUuid, 9020, "", cuDeviceGetUuid)                                                  \
    X(cuDevicePrimaryCtxGetState, 7000, "", cuDevicePrimaryCtxGetState)                            \
    X(cuDevicePrimaryCtxRelease, 11000, "_v2", cuDevicePrimaryCtxRelease)                          \
    X(cuDevicePrimaryCtxReset, 11000, "_v2", DeviceReset)                                          \
    X(cuDevicePrimaryCtxRetain, 7000, "", cuDevicePrimaryCtxRetain)                                \
    X(cuDeviceTotalMem, 3020, "_v2", cuDeviceTotalMem)                                             \
    X(cuDriverGetVersion, 2020, "", DriverGetVersion)                                              \
    X(cuEventCreate, 2000, "", EventCreateWithFlags)                                               \
    X(cuEventDestroy, 4000, "_v2", EventDestroy)                                                   \
    X(cuEventElapsedTime, 2000, "", EventElapsedTime)                                              \
    X(cuEventQuery, 2000, "", EventQuery)                                                          \
    X(cuEventRecord, 2000, "", EventRecord)                                                        \
    X(cuEventRecordWithFlags, 11010, "", EventRecordWithFlags)                                     \
    X(cuEventSynchronize, 2000, "", EventSynchronize)                                              \
    X(cuFuncGetAttribute, 2020, "", FuncGetAttributes)                                             \
    X(cuFuncSetAttribute, 9000, "", FuncSetAttribute)                                              \
    X(cuGetProcAddress, 12000, "_v2", cuGetProcAddress)                                            \
    X(cuGraphDestroy, 10000, "", GraphDestroy)                                                     \
    X(cuGraphExecDestroy, 10000, "", GraphExecDestroy)                                             \
    X(cuGraphGetNodes, 10000, "", GraphGetNodes)                                                   \
    X(cuGraphInstantiateWithFlags, 11040, "", GraphInstantiateWithFlags)                           \
    X(cuGraphLaunch, 10000, "", GraphLaunch)                                                       \
    X(cuInit, 2000, "", cuInit)                                                                    \
    X(cuIpcCloseMemHandle, 4010, "", IpcCloseMemHandle)                                            \
    X(cuIpcGetEventHandle, 4010, "", IpcGetEventHandle)                                            \
    X(cuIpcGetMemHandle, 4010, "", IpcGetMemHandle)                                                \
    X(cuIpcOpenEventHandle, 4010, "", IpcOpenEventHandle)                                          \
    X(cuIpcOpenMemHandle, 11000, "_v2", IpcOpenMemHandle)                                          \
    X(cuKernelGetFunction, 12000, "", cuKernelGetFunction)                                         \
    X(cuLaunchHostFunc, 10000, "", LaunchHostFunc)                                                 \
    X(cuLaunchKernel, 4000, "", LaunchKernel)                                                      \
    X(cuLibraryGetKernel, 12000, "", cuLibraryGetKernel)                                           \
    X(cuLibraryLoadData, 12000, "", cuLibraryLoadData)                                             \
    X(cuMemAlloc, 3020, "_v2", Malloc)                                                             \
    X(cuMemAllocAsync, 11020, "", MallocAsync)                                                     \
    X(cuDeviceGetDefaultMemPool, 11020, "", cuDeviceGetDefaultMemPool)                             \
    X(cuMemPoolGetAttribute, 11020, "", cuMemPoolGetAttribute)                                     \
    X(cuMemPoolSetAttribute, 11020, "", cuMemPoolSetAttribute)                                     \
    X(cuMemPoolTrimTo, 11020, "", cuMemPoolTrimTo)                                                 \
    X(cuMemAllocHost, 3020, "_v2", MallocHost)                                                     \
    X(cuMemAllocManaged, 6000, "", MallocManaged)                                                  \
    X(cuMemAllocPitch, 3020, "_v2", MallocPitch)                                                   \
    X(cuMemFree, 3020, "_v2", Free)                                                                \
    X(cuMemFreeAsync, 11020, "", FreeAsync)                                                        \
    X(cuMemFreeHost, 2000, "", FreeHost)                                                           \
    X(cuMemGetInfo, 3020, "_v2", MemGetInfo)                                                       \
    X(cuMemHostAlloc, 2020, "", HostAlloc)                                                         \
    X(cuMemHostGetDevicePointer, 3020, "_v2", HostGetDevicePointer)                                \
    X(cuMemHostRegister, 6050, "_v2", HostRegister)                                                \
    X(cuMemHostUnregister, 4000, "", HostUnregister)                                               \
    X(cuMemcpy, 4000, "", Memcpy)                                                                  \
    X(cuMemcpyAsync, 4000, "", MemcpyAsync)                                                        \
    X(cuMemcpyDtoD, 3020, "_v2", Memcpy)                                                           \
    X(cuMemcpyDtoDAsync, 3020, "_v2", MemcpyAsync)                                                 \
    X(cuMemcpyDtoH, 3020, "_v2", Memcpy)                                                           \
    X(cuMemcpyDtoHAsync, 3020, "_v2", MemcpyAsync)                                                 \
    X(cuMemcpyHtoD, 3020, "_v2", Memcpy)                                                           \
    X(cuMemcpyHtoDAsync, 3020, "_v2", MemcpyAsync)                                                 \
    X(cuMemsetD8, 3020, "_v2", Memset)                                                             \
    X(cuMemsetD8Async, 3020, "", MemsetAsync)                                                      \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, 7000, "",                              \
      OccupancyMaxActiveBlocksPerMultiprocessorWithFlags)                                          \
    X(cuPointerGetAttributes, 7000, "", PointerGetAttributes)                                      \
    X(cuStreamBeginCapture, 10010, "_v2", StreamBeginCapture)                                      \
    X(cuStreamCreate, 2000, "", StreamCreateWithFlags)                                             \
    X(cuStreamCreateWithPriority, 5050, "", StreamCreateWithPriority)                              \
    X(cuStreamDestroy, 4000, "_v2", StreamDestroy)                                                 \
    X(cuStreamEndCapture, 10000, "", StreamEndCapture)                                             \
    X(cuStreamGetCaptureInfo, 11030, "_v2", StreamGetCaptureInfo)                                  \
    X(cuStreamGetFlags, 5050, "", StreamGetFlags)                                                  \
    X(cuStreamGetId, 12000, "", StreamGetId)                                                       \
    X(cuStreamGetPriority, 5050, "", StreamGetPriority)                                            \
    X(cuStreamIsCapturing, 10000, "", StreamIsCapturing)                                           \
    X(cuStreamQuery, 2000, "", StreamQuery)                                                        \
    X(cuStreamSynchronize, 2000, "", StreamSynchronize)                                            \
    X(cuStreamWaitEvent, 3020, "", StreamWaitEvent)                                                \
    X(cuThreadExchangeStreamCaptureMode, 10010, "", ThreadExchangeStreamCaptureMode)               \
    DRIVER_CALLS_OF_NEW_RUNTIME(X)
#if CUDA_VERSION >= 12080
#define DRIVER_CALLS_OF_NEW_RUNTIME(X) X(cuStreamGetDevice, 12080, "", StreamGetDevice)
#else
#define DRIVER_CALLS_OF_NEW_RUNTIME(X)
#endif

#define DRIVER_CALLS(X)                                                                            \
    DRIVER_CALLS_OF_RUNTIME(X)                                                                     \
    X(cuArray3DCreate, 3020, "_v2", cuArray3DCreate)                                               \
    X(cuArrayDestroy, 2000, "", cuArrayDestroy)                                                    \
    X(cuCtxCreate, 3020, "_v2", cuCtxCreate)                                                       \
    X(cuCtxCreate, 11040, "_v3", cuCtxCreate)                                                      \
    X(cuCtxCreate, 12050, "_v4", cuCtxCreate)                                                      \
    X(cuCtxDestroy, 4000, "_v2", cuCtxDestroy)                                                     \
    X(cuCtxGetDevice, 13000, "_v2", GetDevice)                                                     \
    X(cuCtxPopCurrent, 4000, "_v2", cuCtxPopCurrent)                                               \
    X(cuCtxPushCurrent, 4000, "_v2", cuCtxPushCurrent)                                             \
    X(cuCtxRecordEvent, 12050, "", cuCtxRecordEvent)                                               \
    X(cuCtxSynchronize, 13000, "_v2", DeviceSynchronize)                                           \
    X(cuDeviceGet, 2000, "", cuDeviceGet)                                                          \
    X(cuDeviceGetGraphMemAttribute, 11040, "", cuDeviceGetGraphMemAttribute)                       \
    X(cuDeviceGetMemPool, 11020, "", cuDeviceGetMemPool)                                           \
    X(cuDeviceGetUuid, 11040, "_v2", cuDeviceGetUuid)                                              \
    X(cuEventElapsedTime, 12080, "_v2", EventElapsedTime)                                          \
    X(cuGetErrorName, 6000, "", cuGetErrorName)                                                    \
    X(cuGetErrorString, 6000, "", cuGetErrorString)                                                \
    X(cuGetProcAddress, 11030, "", cuGetProcAddress)                                               \
    X(cuMemAddressFree, 10020, "", cuMemAddressFree)                                               \
    X(cuMemAddressReserve, 10020, "", cuMemAddressReserve)                                         \
    X(cuMemAllocFromPoolAsync, 11020, "", cuMemAllocFromPoolAsync)                                 \
    X(cuMemCreate, 10020, "", cuMemCreate)                                                         \
    X(cuMemExportToShareableHandle, 10020, "", cuMemExportToShareableHandle)                       \
    X(cuMemGetAccess, 10020, "", cuMemGetAccess)                                                   \
    X(cuMemGetAddressRange, 3020, "_v2", cuMemGetAddressRange)                                     \
    X(cuMemGetAllocationGranularity, 10020, "", cuMemGetAllocationGranularity)                     \
    X(cuMemGetAllocationPropertiesFromHandle, 10020, "", cuMemGetAllocationPropertiesFromHandle)   \
    X(cuMemImportFromShareableHandle, 10020, "", cuMemImportFromShareableHandle)                   \
    X(cuMemMap, 10020, "", cuMemMap)                                                               \
    X(cuMemPoolCreate, 11020, "", cuMemPoolCreate)                                                 \
    X(cuMemPoolDestroy, 11020, "", cuMemPoolDestroy)                                               \
    X(cuMemRelease, 10020, "", cuMemRelease)                                                       \
    X(cuMemRetainAllocationHandle, 11000, "", cuMemRetainAllocationHandle)                         \
    X(cuMemSetAccess, 10020, "", cuMemSetAccess)                                                   \
    X(cuMemUnmap, 10020, "", cuMemUnmap)                                                           \
    X(cuMemsetD32Async, 3020, "", cuMemsetD32Async)                                                \
    X(cuPointerGetAttribute, 4000, "", PointerGetAttributes)                                       \
    X(cuStreamGetCaptureInfo, 10010, "", StreamGetCaptureInfo)                                     \
    X(cuStreamGetCaptureInfo, 12030, "_v3", StreamGetCaptureInfo)                                  \
    X(cuStreamGetCtx, 9020, "", cuStreamGetCtx)                                                    \
    X(cuStreamGetCtx, 12050, "_v2", cuStreamGetCtx)                                                \
    X(cuStreamWriteValue32, 11070, "_v2", cuStreamWriteValue32)                                    \
    X(cuStreamWriteValue64, 11070, "_v2", cuStreamWriteValue64)

/* The counters that have a runtime call's name. */
#define FUNCTIONS(X)                                                                               \
    X(DeviceGetAttribute) X(DeviceReset) X(DeviceSynchronize) X(DriverGetVersion)                  \
    X(EventCreate) X(EventCreateWithFlags) X(EventDestroy) X(EventQuery) X(EventRecord)            \
    X(EventSynchronize) X(Free) X(FreeHost) X(FuncGetAttributes) X(GetDevice) X(GetDeviceCount)    \
    X(GetDeviceProperties) X(GetDriverEntryPointByVersion) X(GetLastError) X(GraphDestroy)         \
    X(GraphExecDestroy) X(GraphInstantiate) X(GraphInstantiateWithFlags) X(GraphLaunch)            \
    X(HostAlloc) X(HostGetDevicePointer) X(HostRegister) X(HostUnregister) X(IpcCloseMemHandle)    \
    X(IpcGetEventHandle) X(IpcGetMemHandle) X(IpcOpenEventHandle) X(IpcOpenMemHandle)              \
    X(LaunchHostFunc) X(LaunchKernel) X(Malloc) X(MallocHost) X(MallocManaged) X(MemGetInfo)       \
    X(Memcpy) X(MemcpyAsync) X(Memset) X(MemsetAsync) X(PeekAtLastError) X(PointerGetAttributes)   \
    X(RuntimeGetVersion) X(SetDevice) X(StreamBeginCapture) X(StreamCreate)                        \
    X(StreamCreateWithFlags) X(StreamDestroy) X(StreamEndCapture) X(StreamGetCaptureInfo)          \
    X(StreamGetDevice) X(StreamGetFlags) X(StreamGetId) X(StreamIsCapturing) X(StreamQuery)        \
    X(StreamSynchronize) X(StreamWaitEvent) X(ThreadExchangeStreamCaptureMode)                     \
    X(DeviceCanAccessPeer) X(FreeAsync) X(GetDriverEntryPoint) X(MallocAsync) X(MallocPitch)       \
    X(MemcpyPeer) X(DeviceGetStreamPriorityRange) X(StreamCreateWithPriority)                    \
    X(DeviceDisablePeerAccess) X(DeviceEnablePeerAccess) X(DeviceGetPCIBusId) X(EventElapsedTime)  \
    X(EventRecordWithFlags) X(FuncSetAttribute) X(GraphGetNodes) X(LaunchCooperativeKernel)        \
    X(LaunchKernelExC) X(Memcpy2DAsync) X(MemcpyPeerAsync) X(StreamGetPriority)                    \
    X(OccupancyMaxActiveBlocksPerMultiprocessorWithFlags) X(ProfilerStart) X(ProfilerStop)         \
    ABSENT_FUNCTIONS(X)
/* A program that names these loads, and is refused if it calls one. */
#define ABSENT_FUNCTIONS(X)                                                                        \
    X(GetSymbolAddress) X(GraphDebugDotPrint) X(GraphNodeGetDependencies) X(MemPoolSetAccess)      \
    X(MemcpyToSymbol) X(StreamAddCallback)
/* Those of the driver's calls that have no twin. */
#define DRIVER_FUNCTIONS(X)                                                                        \
    X(cuArray3DCreate) X(cuArrayDestroy) X(cuDeviceGetDefaultMemPool) X(cuDeviceGetMemPool)        \
    X(cuDeviceGetGraphMemAttribute) X(cuMemAllocFromPoolAsync) X(cuMemPoolCreate)                  \
    X(cuMemPoolDestroy) X(cuMemPoolGetAttribute) X(cuMemPoolSetAttribute) X(cuMemPoolTrimTo)       \
    X(cuCtxCreate) X(cuCtxDestroy) X(cuCtxGetCurrent) X(cuCtxGetFlags) X(cuCtxGetId)               \
    X(cuCtxPopCurrent) X(cuCtxPushCurrent) X(cuCtxRecordEvent) X(cuCtxSetCurrent) X(cuDeviceGet)   \
    X(cuDeviceGetName) X(cuDeviceGetUuid) X(cuDevicePrimaryCtxGetState)                            \
    X(cuDevicePrimaryCtxRelease) X(cuDevicePrimaryCtxRetain) X(cuDeviceTotalMem) X(cuGetErrorName) \
    X(cuGetErrorString) X(cuGetProcAddress) X(cuInit) X(cuKernelGetFunction) X(cuLibraryGetKernel) \
    X(cuLibraryLoadData) X(cuMemAddressFree) X(cuMemAddressReserve) X(cuMemCreate)                 \
    X(cuMemExportToShareableHandle) X(cuMemGetAddressRange) X(cuMemGetAllocationGranularity)       \
    X(cuMemGetAllocationPropertiesFromHandle) X(cuMemImportFromShareableHandle) X(cuMemMap)        \
    X(cuMemRelease) X(cuMemRetainAllocationHandle) X(cuMemGetAccess) X(cuMemSetAccess)             \
    X(cuMemUnmap)                                                                                  \
    X(cuMemsetD32Async) X(cuStreamGetCtx) X(cuStreamWriteValue32) X(cuStreamWriteValue64)
#define AS_ENUMERATOR(name) FUNCTION_##name,
enum function {
    FUNCTION_ANY, FUNCTIONS(AS_ENUMERATOR) DRIVER_FUNCTIONS(AS_ENUMERATOR) FUNCTION_COUNT
};
// clang-format on

/* All that the runtime takes from the driver beyond documented calls. It only keeps the counts
 * right, so that a call of the runtime counts once however many of the driver's it makes. */
struct cudasim_tally {
    /* For a call that has no one twin. With `may_fail`, gives the error that a test asked for. */
    CUresult (*count)(enum function function, bool may_fail);
    /* Whether this thread's driver calls pass uncounted, and never fail or stall on request. */
    void (*set_quiet)(bool is_quiet);
};
