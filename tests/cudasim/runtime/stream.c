/* Streams, events, captures and graphs. */
#include "runtime.h"

cudaError_t cudaStreamCreate(cudaStream_t *pStream) {
    COMPOSE(StreamCreate, NEEDS_CONTEXT, DRIVER(cuStreamCreate)(pStream, 0));
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags) {
    FORWARD(NEEDS_CONTEXT, cuStreamCreate, pStream, flags);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned flags, int priority) {
    FORWARD(NEEDS_CONTEXT, cuStreamCreateWithPriority, pStream, flags, priority);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority) {
    FORWARD(NEEDS_CONTEXT, cuCtxGetStreamPriorityRange, leastPriority, greatestPriority);
}

cudaError_t cudaStreamGetPriority(cudaStream_t hStream, int *priority) {
    FORWARD(NEEDS_CONTEXT, cuStreamGetPriority, hStream, priority);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    FORWARD(NEEDS_CONTEXT, cuStreamDestroy, stream);
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    FORWARD(NEEDS_CONTEXT, cuStreamQuery, stream);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    FORWARD(NEEDS_CONTEXT, cuStreamSynchronize, stream);
}

cudaError_t cudaStreamGetId(cudaStream_t hStream, unsigned long long *streamId) {
    FORWARD(NEEDS_CONTEXT, cuStreamGetId, hStream, streamId);
}

cudaError_t cudaStreamGetFlags(cudaStream_t hStream, unsigned *flags) {
    FORWARD(NEEDS_CONTEXT, cuStreamGetFlags, hStream, flags);
}

#if CUDART_VERSION >= 12080
cudaError_t cudaStreamGetDevice(cudaStream_t hStream, int *device) {
    FORWARD(NEEDS_CONTEXT, cuStreamGetDevice, hStream, device);
}
#endif

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    FORWARD(NEEDS_CONTEXT, cuStreamWaitEvent, stream, event, flags);
}

cudaError_t cudaEventCreate(cudaEvent_t *event) {
    COMPOSE(EventCreate, NEEDS_CONTEXT, DRIVER(cuEventCreate)(event, 0));
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    FORWARD(NEEDS_CONTEXT, cuEventCreate, event, flags);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    FORWARD(NEEDS_CONTEXT, cuEventDestroy, event);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    FORWARD(NEEDS_CONTEXT, cuEventQuery, event);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    FORWARD(NEEDS_CONTEXT, cuEventSynchronize, event);
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    FORWARD(NEEDS_CONTEXT, cuEventRecord, event, stream);
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
    FORWARD(NEEDS_CONTEXT, cuEventRecordWithFlags, event, stream, flags);
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
    FORWARD(NEEDS_CONTEXT, cuEventElapsedTime, ms, start, end);
}

cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t *handle, cudaEvent_t event) {
    FORWARD(NEEDS_CONTEXT, cuIpcGetEventHandle, (CUipcEventHandle *)handle, event);
}

cudaError_t cudaIpcOpenEventHandle(cudaEvent_t *event, cudaIpcEventHandle_t handle) {
    const union {
        cudaIpcEventHandle_t given;
        CUipcEventHandle same;
    } copy = {handle};
    FORWARD(NEEDS_CONTEXT, cuIpcOpenEventHandle, event, copy.same);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    FORWARD(NEEDS_CONTEXT, cuStreamBeginCapture, stream, (CUstreamCaptureMode)mode);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
    FORWARD(NEEDS_CONTEXT, cuStreamEndCapture, stream, pGraph);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream,
                                  enum cudaStreamCaptureStatus *pCaptureStatus) {
    FORWARD(NEEDS_CONTEXT, cuStreamIsCapturing, stream, (CUstreamCaptureStatus *)pCaptureStatus);
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status,
                                     unsigned long long *id, cudaGraph_t *graph,
                                     const cudaGraphNode_t **dependencies,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData **edges,
#endif
                                     size_t *dependency_count) {
#if CUDART_VERSION >= 13000
    if (edges)
        *edges = NULL;
#endif
    FORWARD(NEEDS_CONTEXT, cuStreamGetCaptureInfo, stream, (CUstreamCaptureStatus *)status,
            (cuuint64_t *)id, graph, dependencies, dependency_count);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode) {
    FORWARD(NEEDS_CONTEXT, cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode *)mode);
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                 unsigned long long flags) {
    COMPOSE(GraphInstantiate, NEEDS_CONTEXT,
            DRIVER(cuGraphInstantiateWithFlags)(pGraphExec, graph, flags));
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                          unsigned long long flags) {
    FORWARD(NEEDS_CONTEXT, cuGraphInstantiateWithFlags, pGraphExec, graph, flags);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *numNodes) {
    FORWARD(NEEDS_CONTEXT, cuGraphGetNodes, graph, nodes, numNodes);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
    FORWARD(NEEDS_CONTEXT, cuGraphLaunch, graphExec, stream);
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    FORWARD(NEEDS_CONTEXT, cuGraphDestroy, graph);
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
    FORWARD(NEEDS_CONTEXT, cuGraphExecDestroy, graphExec);
}
