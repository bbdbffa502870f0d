#include "client/preload/capture.h"

#include <pthread.h>
#include <stdatomic.h>

#include "client/preload/libraries.h"

/* Captures that overlap share one graph's memory, which holds only what was freed meanwhile. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static gpucache_graph graph;
static atomic_uint open_count;
static atomic_bool has_freed;

void captures_note_free(void) {
    if (open_count > 0)
        has_freed = true;
}

static bool announce(const struct libraries *real, cudaStream_t stream) {
    pthread_mutex_lock(&lock);
    open_count++; /* first, so that no free goes unnoted */
    const bool is_announced = real->gpucache_capture_begin(stream, &graph) == 0;
    open_count -= !is_announced;
    pthread_mutex_unlock(&lock);
    return is_announced;
}

static void conclude(const struct libraries *real, cudaStream_t stream) {
    pthread_mutex_lock(&lock);
    if (real->gpucache_capture_end(stream) == 0 && --open_count == 0) {
        /* Those frees could not synchronize the device, so that is done now. */
        const bool must_synchronize = atomic_exchange(&has_freed, false);
        if (real->gpucache_graph_release(graph, must_synchronize ? GPUCACHE_STREAM_ANY : stream) ==
            0)
            graph = 0;
        else if (must_synchronize)
            has_freed = true;
    }
    pthread_mutex_unlock(&lock);
}

static cudaError_t begin(const struct libraries *real, bool serves, cudaStream_t stream,
                         enum cudaStreamCaptureMode mode) {
    const bool is_announced = serves && announce(real, stream);
    const cudaError_t status = real->cudaStreamBeginCapture(stream, mode);
    if (is_announced && status != cudaSuccess)
        conclude(real, stream);
    return status;
}

static cudaError_t end(const struct libraries *real, bool serves, cudaStream_t stream,
                       cudaGraph_t *captured) {
    const cudaError_t status = real->cudaStreamEndCapture(stream, captured);
    if (serves)
        conclude(real, stream);
    return status;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    ENTER(real, serves);
    return begin(real, serves, stream, mode);
}

cudaError_t cudaStreamBeginCapture_ptsz(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    ENTER(real, serves);
    return begin(real, serves, per_thread(stream), mode);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
    ENTER(real, serves);
    return end(real, serves, stream, pGraph);
}

cudaError_t cudaStreamEndCapture_ptsz(cudaStream_t stream, cudaGraph_t *pGraph) {
    ENTER(real, serves);
    return end(real, serves, per_thread(stream), pGraph);
}
