/* libcuda.so.1: the calls that PyTorch takes from the driver's library by name. The simulated
 * runtime answers them. */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <string.h>

static CUresult find(const char *name, void *function) {
    void *address = NULL;
#if CUDART_VERSION >= 12050
    const cudaError_t error =
        cudaGetDriverEntryPointByVersion(name, &address, CUDART_VERSION, cudaEnableDefault, NULL);
#else
    const cudaError_t error = cudaGetDriverEntryPoint(name, &address, cudaEnableDefault, NULL);
#endif
    memcpy(function, (const void *)&address, sizeof address);
    return (CUresult)error;
}

#define FORWARD(name, parameters, arguments)                                                       \
    CUresult name parameters {                                                                     \
        __typeof__(&(name)) function;                                                              \
        const CUresult failure = find(#name, (void *)&function);                                   \
        return failure ? failure : function arguments;                                             \
    }

// clang-format off
FORWARD(cuCtxGetCurrent, (CUcontext *pctx), (pctx))
FORWARD(cuCtxSetCurrent, (CUcontext ctx), (ctx))
FORWARD(cuDeviceGet, (CUdevice *device, int ordinal), (device, ordinal))
FORWARD(cuDeviceGetAttribute, (int *pi, CUdevice_attribute attrib, CUdevice dev), (pi, attrib, dev))
FORWARD(cuDevicePrimaryCtxGetState, (CUdevice dev, unsigned *flags, int *active),
        (dev, flags, active))
FORWARD(cuDevicePrimaryCtxRetain, (CUcontext *pctx, CUdevice dev), (pctx, dev))
FORWARD(cuGetErrorString, (CUresult error, const char **pStr), (error, pStr))
// clang-format on
