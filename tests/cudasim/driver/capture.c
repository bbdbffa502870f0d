#include "capture.h"

#include "graph.h"

#include <stdlib.h>

static struct capture *captures;
static unsigned long long ids;
static _Thread_local enum cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

struct capture *capture_find(unsigned long long id) {
    struct capture *capture = captures;
    while (capture && capture->id != id)
        capture = capture->next;
    return capture;
}

cudaError_t capture_spoil(struct capture *capture, cudaError_t error) {
    if (capture)
        capture->is_spoiled = true;
    return error;
}

static bool captures_on(cudaStream_t stream, CUcontext context, bool blocking_only) {
    return stream->capture && stream->context == context && (stream->is_blocking || !blocking_only);
}

bool capture_spoil_context(CUcontext context, bool blocking_only) {
    bool found = false;
    for (size_t i = 0; captures && stream_at(i); i++)
        if (captures_on(stream_at(i), context, blocking_only))
            found = stream_at(i)->capture->is_spoiled = true;
    return found;
}

static bool forbids_this_thread(const struct capture *capture) {
    if (thread_mode == cudaStreamCaptureModeRelaxed)
        return false;
    if (pthread_equal(capture->thread, pthread_self()))
        return capture->mode != cudaStreamCaptureModeRelaxed;
    return capture->mode == cudaStreamCaptureModeGlobal &&
           thread_mode == cudaStreamCaptureModeGlobal;
}

cudaError_t capture_check_unsafe_call(void) {
    cudaError_t error = cudaSuccess;
    for (struct capture *capture = captures; capture; capture = capture->next)
        if (forbids_this_thread(capture))
            error = capture_spoil(capture, cudaErrorStreamCaptureUnsupported);
    return error;
}

cudaError_t capture_add(cudaStream_t stream, const struct work *work) {
    if (stream->capture->is_spoiled)
        return cudaErrorStreamCaptureInvalidated;
    stream->last_node =
        graph_add(stream->capture->graph, work, stream->last_node, stream->last_node);
    return cudaSuccess;
}

cudaError_t capture_follow(cudaStream_t stream, struct capture *capture, size_t node) {
    if (stream->kind == STREAM_LEGACY)
        return capture_spoil(capture, cudaErrorStreamCaptureImplicit);
    if (stream->capture && stream->capture != capture)
        return capture_spoil(capture, capture_spoil(stream->capture, cudaErrorStreamCaptureMerge));
    if (capture->is_spoiled)
        return cudaErrorStreamCaptureInvalidated;
    stream->last_node = stream->capture
                            ? graph_add(capture->graph, &(struct work){0}, stream->last_node, node)
                            : node;
    stream->capture = capture;
    return cudaSuccess;
}

/* Returns the graph, which the caller now owns. */
static cudaGraph_t dissolve(struct capture *capture) {
    for (size_t i = 0; stream_at(i); i++)
        if (stream_at(i)->capture == capture)
            stream_at(i)->capture = NULL;
    struct capture **link = &captures;
    while (*link != capture)
        link = &(*link)->next;
    *link = capture->next;
    cudaGraph_t graph = capture->graph;
    free(capture);
    return graph;
}

void capture_abandon(cudaStream_t stream) {
    struct capture *capture = stream->capture;
    capture->is_spoiled = true;
    stream->capture = NULL;
    if (capture->origin == stream)
        graph_free(dissolve(capture));
}

static cudaError_t begin(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    const cudaError_t error =
        mode > cudaStreamCaptureModeRelaxed ? cudaErrorInvalidValue : stream_resolve(&stream);
    if (error)
        return error;
    if (stream->kind == STREAM_LEGACY)
        return cudaErrorStreamCaptureUnsupported;
    if (stream->capture)
        return cudaErrorIllegalState;
    struct capture *capture = resize(NULL, 1, sizeof *capture);
    *capture = (struct capture){.id = ++ids,
                                .mode = mode,
                                .thread = pthread_self(),
                                .origin = stream,
                                .graph = graph_new(stream->context),
                                .next = captures};
    captures = stream->capture = capture;
    stream->last_node = 0;
    return cudaSuccess;
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode) {
    API(StreamBeginCapture, NEEDS_CONTEXT, begin(hStream, (enum cudaStreamCaptureMode)mode));
}

static cudaError_t end(cudaStream_t stream, cudaGraph_t *graph) {
    cudaError_t error = graph ? stream_resolve(&stream) : cudaErrorInvalidValue;
    if (error)
        return error;
    *graph = NULL;
    struct capture *capture = stream->capture;
    if (!capture)
        return cudaErrorIllegalState;
    if (capture->origin != stream)
        return capture_spoil(capture, cudaErrorStreamCaptureUnmatched);
    if (capture->mode != cudaStreamCaptureModeRelaxed &&
        !pthread_equal(capture->thread, pthread_self()))
        return cudaErrorStreamCaptureWrongThread;

    if (capture->is_spoiled)
        error = cudaErrorStreamCaptureInvalidated;
    else if (!graph_is_joined_at(capture->graph, stream->last_node))
        error = cudaErrorStreamCaptureUnjoined;
    if (error)
        graph_free(dissolve(capture));
    else
        *graph = dissolve(capture);
    return error;
}

CUresult cuStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
    API(StreamEndCapture, NEEDS_CONTEXT, end(stream, pGraph));
}

static cudaError_t describe(cudaStream_t stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                            cudaGraph_t *graph) {
    const cudaError_t error = status ? stream_resolve(&stream) : cudaErrorInvalidValue;
    if (error)
        return error;
    /* Asking fails like any other use of the legacy stream, but spoils nothing. */
    for (size_t i = 0; captures && stream->kind == STREAM_LEGACY && stream_at(i); i++)
        if (captures_on(stream_at(i), stream->context, true))
            return cudaErrorStreamCaptureImplicit;
    const struct capture *capture = stream->capture;
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (!capture)
        return cudaSuccess;
    *status = capture->is_spoiled ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                  : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (id)
        *id = capture->id;
    if (graph)
        *graph = capture->graph;
    return cudaSuccess;
}

CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus *captureStatus) {
    API(StreamIsCapturing, NEEDS_CONTEXT, describe(hStream, captureStatus, NULL, NULL));
}

FORM(cuStreamGetCaptureInfo_v3,
     (CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
      const CUgraphNode **dependencies, const void **edges, size_t *count)) {
    /* Nodes have no handles here. PyTorch asks for them even where it wants only the status. */
    if (dependencies)
        *dependencies = NULL;
    if (edges)
        *edges = NULL;
    if (count)
        *count = 0;
    API(StreamGetCaptureInfo, NEEDS_CONTEXT, describe(stream, status, id, graph));
}

FORM(cuStreamGetCaptureInfo_v2, (CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                 CUgraph *graph, const CUgraphNode **dependencies, size_t *count)) {
    return form_cuStreamGetCaptureInfo_v3(stream, status, id, graph, dependencies, NULL, count);
}

FORM(cuStreamGetCaptureInfo, (CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id)) {
    API(StreamGetCaptureInfo, NEEDS_CONTEXT, describe(stream, status, id, NULL));
}

static cudaError_t exchange_mode(CUstreamCaptureMode *mode) {
    if (!mode || *mode > CU_STREAM_CAPTURE_MODE_RELAXED)
        return cudaErrorInvalidValue;
    const enum cudaStreamCaptureMode before = thread_mode;
    thread_mode = (enum cudaStreamCaptureMode)(*mode);
    *mode = (CUstreamCaptureMode)before;
    return cudaSuccess;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    API(ThreadExchangeStreamCaptureMode, NEEDS_DRIVER, exchange_mode(mode));
}
