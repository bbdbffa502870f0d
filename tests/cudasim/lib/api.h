/* What each entry point does before and after its own work. One lock guards all of a process's
 * simulated state; it is held from api_enter() to api_leave(), except while waiting. */
#pragma once

#include "node.h"

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <pthread.h>

// clang-format off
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
    X(DeviceGetDefaultMemPool) X(GetSymbolAddress) X(GraphDebugDotPrint)                           \
    X(GraphNodeGetDependencies) X(MemPoolGetAttribute) X(MemPoolSetAccess) X(MemPoolSetAttribute)  \
    X(MemPoolTrimTo) X(MemcpyToSymbol) X(StreamAddCallback)
#define DRIVER_FUNCTIONS(X)                                                                        \
    X(cuDeviceGetAttribute) X(cuDeviceGetUuid) X(cuDevicePrimaryCtxGetState) X(cuMemAddressFree)   \
    X(cuMemAddressReserve) X(cuMemCreate) X(cuMemExportToShareableHandle)                          \
    X(cuMemGetAllocationGranularity) X(cuMemGetAllocationPropertiesFromHandle)                     \
    X(cuMemImportFromShareableHandle) X(cuMemMap) X(cuMemRelease) X(cuMemRetainAllocationHandle)   \
    X(cuMemSetAccess) X(cuMemUnmap) X(cuStreamWriteValue64) X(cuCtxGetCurrent) X(cuCtxRecordEvent) \
    X(cuCtxSetCurrent) X(cuDeviceGet) X(cuDevicePrimaryCtxRetain) X(cuMemsetD32Async)              \
    X(cuStreamWriteValue32) X(cuMemGetAddressRange)
#define AS_ENUMERATOR(name) FUNCTION_##name,
enum function {
    FUNCTION_ANY, FUNCTIONS(AS_ENUMERATOR) DRIVER_FUNCTIONS(AS_ENUMERATOR) FUNCTION_COUNT
};
// clang-format on

#if CUDA_VERSION < 12050
CUresult cuCtxRecordEvent(CUcontext hCtx, CUevent hEvent);
#endif

/* Each level includes the one before. */
enum needs {
    NEEDS_DRIVER,
    NEEDS_CONTEXT,              /* makes one on the current device, and reports sticky errors */
    NEEDS_NO_CAPTURE_IF_STRICT, /* the next level, but for a call that a GPU lets pass */
    NEEDS_NO_CAPTURE, /* is unsafe while a stream captures, unless the thread is relaxed */
};

#define API(name, needs, work)                                                                     \
    cudaError_t api_error = api_enter(FUNCTION_##name, needs);                                     \
    return api_leave(api_error ? api_error : (work))

/* The driver's calls make no context and leave the last error alone. Its codes have the numbers of
 * the runtime's, so the work is written in those. */
#define DRIVER_API(name, needs, work)                                                              \
    cudaError_t api_error = api_enter_driver(FUNCTION_##name, needs);                              \
    return api_leave_driver(api_error ? api_error : (work))

cudaError_t api_enter_driver(enum function function, enum needs needs);
CUresult api_leave_driver(cudaError_t error);
cudaError_t api_enter(enum function function, enum needs needs);
cudaError_t api_leave(cudaError_t error);

extern pthread_mutex_t sim_lock;
extern _Thread_local bool in_host_function;
/* Once set, every call that needs a context fails with it, and queued work is dropped. */
extern cudaError_t sticky_error;

/* Reads the environment and joins the node, once. */
void sim_start(void);
/* The name of the call that this thread is in. */
const char *api_name(void);
enum function function_named(const char *name);
uint64_t api_calls(enum function function);
/* Lets other threads in meanwhile. */
void api_sleep_us(uint64_t us);

/* Records a violation by the current call, and gives the error to return. */
#define MISUSE(error, what) (violation("%s: %s", api_name(), what), (error))
