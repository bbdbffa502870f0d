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

static bool captures_on(cudaStream_t stream, int device, bool blocking_only) {
    return stream->capture && stream->device == device && (stream->is_blocking || !blocking_only);
}

bool capture_spoil_device(int device, bool blocking_only) {
    bool found = false;
    for (size_t i = 0; captures && stream_at(i); i++)
        if (captures_on(stream_at(i), device, blocking_only))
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
                                .graph = graph_new(stream->device),
                                .next = captures};
    captures = stream->capture = capture;
    stream->last_node = 0;
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    API(StreamBeginCapture, NEEDS_CONTEXT, begin(stream, mode));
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

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
    API(StreamEndCapture, NEEDS_CONTEXT, end(stream, pGraph));
}

static cudaError_t describe(cudaStream_t stream, enum cudaStreamCaptureStatus *status,
                            unsigned long long *id, cudaGraph_t *graph) {
    const cudaError_t error = status ? stream_resolve(&stream) : cudaErrorInvalidValue;
    if (error)
        return error;
    /* Asking fails like any other use of the legacy stream, but spoils nothing. */
    for (size_t i = 0; captures && stream->kind == STREAM_LEGACY && stream_at(i); i++)
        if (captures_on(stream_at(i), stream->device, true))
            return cudaErrorStreamCaptureImplicit;
    const struct capture *capture = stream->capture;
    *status = cudaStreamCaptureStatusNone;
    if (!capture)
        return cudaSuccess;
    *status =
        capture->is_spoiled ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
    if (id)
        *id = capture->id;
    if (graph)
        *graph = capture->graph;
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream,
                                  enum cudaStreamCaptureStatus *pCaptureStatus) {
    API(StreamIsCapturing, NEEDS_CONTEXT, describe(stream, pCaptureStatus, NULL, NULL));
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
    /* Nodes have no handles here. PyTorch asks for them even where it wants only the status. */
    if (dependencies)
        *dependencies = NULL;
    if (dependency_count)
        *dependency_count = 0;
    API(StreamGetCaptureInfo, NEEDS_CONTEXT, describe(stream, status, id, graph));
}

static cudaError_t exchange_mode(enum cudaStreamCaptureMode *mode) {
    if (!mode || *mode > cudaStreamCaptureModeRelaxed)
        return cudaErrorInvalidValue;
    const enum cudaStreamCaptureMode before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode) {
    API(ThreadExchangeStreamCaptureMode, NEEDS_CONTEXT, exchange_mode(mode));
}
