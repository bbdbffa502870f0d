/* The forms of the calls in which stream 0 means the thread's own stream. */
#include "stream.h"

#define TWIN(symbol, ending, parameters, arguments)                                                \
    CUresult form_##symbol parameters __asm__(#symbol);                                            \
    FORM(symbol##_##ending, parameters) {                                                          \
        stream_zero_is_per_thread = true;                                                          \
        const CUresult result = form_##symbol arguments;                                           \
        stream_zero_is_per_thread = false;                                                         \
        return result;                                                                             \
    }

// clang-format off
TWIN(cuEventRecord, ptsz, (CUevent event, CUstream stream), (event, stream))
TWIN(cuEventRecordWithFlags, ptsz,
     (CUevent event, CUstream stream, unsigned flags),
     (event, stream, flags))
TWIN(cuGraphLaunch, ptsz, (CUgraphExec graph, CUstream stream), (graph, stream))
TWIN(cuLaunchHostFunc, ptsz,
     (CUstream stream, CUhostFn function, void *argument),
     (stream, function, argument))
TWIN(cuLaunchKernel, ptsz,
     (CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
      unsigned bytes, CUstream stream, void **arguments, void **extra),
     (f, gx, gy, gz, bx, by, bz, bytes, stream, arguments, extra))
TWIN(cuMemAllocAsync, ptsz,
     (CUdeviceptr *address, size_t size, CUstream stream),
     (address, size, stream))
TWIN(cuMemAllocFromPoolAsync, ptsz,
     (CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream stream),
     (address, size, pool, stream))
TWIN(cuMemFreeAsync, ptsz, (CUdeviceptr address, CUstream stream), (address, stream))
TWIN(cuMemcpy, ptds, (CUdeviceptr to, CUdeviceptr from, size_t size), (to, from, size))
TWIN(cuMemcpyAsync, ptsz,
     (CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream),
     (to, from, size, stream))
TWIN(cuMemcpyDtoD_v2, ptds, (CUdeviceptr to, CUdeviceptr from, size_t size), (to, from, size))
TWIN(cuMemcpyDtoDAsync_v2, ptsz,
     (CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream),
     (to, from, size, stream))
TWIN(cuMemcpyDtoH_v2, ptds, (void *to, CUdeviceptr from, size_t size), (to, from, size))
TWIN(cuMemcpyDtoHAsync_v2, ptsz,
     (void *to, CUdeviceptr from, size_t size, CUstream stream),
     (to, from, size, stream))
TWIN(cuMemcpyHtoD_v2, ptds, (CUdeviceptr to, const void *from, size_t size), (to, from, size))
TWIN(cuMemcpyHtoDAsync_v2, ptsz,
     (CUdeviceptr to, const void *from, size_t size, CUstream stream),
     (to, from, size, stream))
TWIN(cuMemsetD32Async, ptsz,
     (CUdeviceptr to, unsigned word, size_t count, CUstream stream),
     (to, word, count, stream))
TWIN(cuMemsetD8_v2, ptds, (CUdeviceptr to, unsigned char byte, size_t size), (to, byte, size))
TWIN(cuMemsetD8Async, ptsz,
     (CUdeviceptr to, unsigned char byte, size_t size, CUstream stream),
     (to, byte, size, stream))
TWIN(cuStreamBeginCapture_v2, ptsz, (CUstream stream, CUstreamCaptureMode mode), (stream, mode))
TWIN(cuStreamEndCapture, ptsz, (CUstream stream, CUgraph *graph), (stream, graph))
TWIN(cuStreamGetCaptureInfo, ptsz,
     (CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id),
     (stream, status, id))
TWIN(cuStreamGetCaptureInfo_v2, ptsz,
     (CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph, const
      CUgraphNode **nodes, size_t *count),
     (stream, status, id, graph, nodes, count))
TWIN(cuStreamGetCaptureInfo_v3, ptsz,
     (CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph, const
      CUgraphNode **nodes, const void **edges, size_t *count),
     (stream, status, id, graph, nodes, edges, count))
TWIN(cuStreamGetCtx, ptsz, (CUstream stream, CUcontext *context), (stream, context))
TWIN(cuStreamGetCtx_v2, ptsz,
     (CUstream stream, CUcontext *context, void **green),
     (stream, context, green))
TWIN(cuStreamGetFlags, ptsz, (CUstream stream, unsigned *flags), (stream, flags))
TWIN(cuStreamGetId, ptsz, (CUstream stream, unsigned long long *id), (stream, id))
TWIN(cuStreamGetPriority, ptsz, (CUstream stream, int *priority), (stream, priority))
TWIN(cuStreamIsCapturing, ptsz, (CUstream stream, CUstreamCaptureStatus *status), (stream, status))
TWIN(cuStreamQuery, ptsz, (CUstream stream), (stream))
TWIN(cuStreamSynchronize, ptsz, (CUstream stream), (stream))
TWIN(cuStreamWaitEvent, ptsz,
     (CUstream stream, CUevent event, unsigned flags),
     (stream, event, flags))
TWIN(cuStreamWriteValue32_v2, ptsz,
     (CUstream stream, CUdeviceptr to, cuuint32_t value, unsigned flags),
     (stream, to, value, flags))
TWIN(cuStreamWriteValue64_v2, ptsz,
     (CUstream stream, CUdeviceptr to, cuuint64_t value, unsigned flags),
     (stream, to, value, flags))
#if CUDA_VERSION >= 12080
TWIN(cuStreamGetDevice, ptsz, (CUstream stream, CUdevice *device), (stream, device))
#endif
// clang-format on
