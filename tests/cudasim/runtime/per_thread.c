/* The symbols that code built with --default-stream per-thread calls. In them stream 0 means the
 * thread's own stream. Each is counted, failed and stalled under its plain name. */
#include "runtime.h"

/* CUDA 13 deprecates cudaGetDriverEntryPoint. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define TWIN(name, suffix, parameters, arguments)                                                  \
    cudaError_t name##_##suffix parameters;                                                        \
    cudaError_t name##_##suffix parameters {                                                       \
        is_per_thread = true;                                                                      \
        const cudaError_t error = name arguments;                                                  \
        is_per_thread = false;                                                                     \
        return error;                                                                              \
    }

// clang-format off
TWIN(cudaEventRecord, ptsz, (cudaEvent_t event, cudaStream_t stream), (event, stream))
TWIN(cudaFreeAsync, ptsz, (void *pointer, cudaStream_t stream), (pointer, stream))
TWIN(cudaGetDriverEntryPoint, ptsz,
     (const char *name, void **function, unsigned long long flags,
      enum cudaDriverEntryPointQueryResult *status),
     (name, function, flags, status))
TWIN(cudaGraphLaunch, ptsz, (cudaGraphExec_t graph, cudaStream_t stream), (graph, stream))
TWIN(cudaLaunchHostFunc, ptsz,
     (cudaStream_t stream, cudaHostFn_t function, void *argument),
     (stream, function, argument))
TWIN(cudaLaunchKernel, ptsz,
     (const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared_bytes,
      cudaStream_t stream),
     (kernel, grid, block, arguments, shared_bytes, stream))
TWIN(cudaMallocAsync, ptsz,
     (void **pointer, size_t size, cudaStream_t stream),
     (pointer, size, stream))
TWIN(cudaMemcpy, ptds,
     (void *to, const void *from, size_t size, enum cudaMemcpyKind kind),
     (to, from, size, kind))
TWIN(cudaMemcpyAsync, ptsz,
     (void *to, const void *from, size_t size, enum cudaMemcpyKind kind, cudaStream_t stream),
     (to, from, size, kind, stream))
TWIN(cudaMemset, ptds, (void *address, int byte, size_t size), (address, byte, size))
TWIN(cudaMemsetAsync, ptsz,
     (void *address, int byte, size_t size, cudaStream_t stream),
     (address, byte, size, stream))
TWIN(cudaStreamBeginCapture, ptsz,
     (cudaStream_t stream, enum cudaStreamCaptureMode mode),
     (stream, mode))
TWIN(cudaStreamEndCapture, ptsz, (cudaStream_t stream, cudaGraph_t *graph), (stream, graph))
TWIN(cudaStreamGetFlags, ptsz, (cudaStream_t stream, unsigned *flags), (stream, flags))
TWIN(cudaStreamGetId, ptsz, (cudaStream_t stream, unsigned long long *id), (stream, id))
TWIN(cudaStreamIsCapturing, ptsz,
     (cudaStream_t stream, enum cudaStreamCaptureStatus *status),
     (stream, status))
TWIN(cudaStreamQuery, ptsz, (cudaStream_t stream), (stream))
TWIN(cudaStreamSynchronize, ptsz, (cudaStream_t stream), (stream))
TWIN(cudaStreamWaitEvent, ptsz,
     (cudaStream_t stream, cudaEvent_t event, unsigned flags),
     (stream, event, flags))
#if CUDART_VERSION >= 12050
TWIN(cudaGetDriverEntryPointByVersion, ptsz,
     (const char *name, void **function, unsigned version, unsigned long long flags,
      enum cudaDriverEntryPointQueryResult *status),
     (name, function, version, flags, status))
#endif
#if CUDART_VERSION >= 12080
TWIN(cudaStreamGetDevice, ptsz, (cudaStream_t stream, int *device), (stream, device))
#endif
#if CUDART_VERSION >= 13000
TWIN(cudaStreamGetCaptureInfo, ptsz,
     (cudaStream_t stream, enum cudaStreamCaptureStatus *status, unsigned long long *id,
      cudaGraph_t *graph, const cudaGraphNode_t **nodes, const cudaGraphEdgeData **edges,
      size_t *count),
     (stream, status, id, graph, nodes, edges, count))
#else
TWIN(cudaStreamGetCaptureInfo_v2, ptsz,
     (cudaStream_t stream, enum cudaStreamCaptureStatus *status, unsigned long long *id,
      cudaGraph_t *graph, const cudaGraphNode_t **nodes, size_t *count),
     (stream, status, id, graph, nodes, count))
#endif
// clang-format on
