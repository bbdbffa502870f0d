/* The real runtime and libgpucache, both loaded at the program's first call. */
#pragma once

#include <cuda_runtime_api.h>
#include <gpucache.h>
#include <stdbool.h>

/* The headers declare these only for programs that are built with a per-thread default stream. */
__typeof__(cudaMallocAsync) cudaMallocAsync_ptsz;
__typeof__(cudaFreeAsync) cudaFreeAsync_ptsz;
__typeof__(cudaStreamBeginCapture) cudaStreamBeginCapture_ptsz;
__typeof__(cudaStreamEndCapture) cudaStreamEndCapture_ptsz;

/* clang-format off */
#define RUNTIME_FUNCTIONS(X) \
    X(cudaDeviceReset) X(cudaDeviceSynchronize) X(cudaFree) X(cudaFreeAsync) X(cudaFreeHost) \
    X(cudaGetDevice) X(cudaHostAlloc) X(cudaIpcGetMemHandle) X(cudaMalloc) X(cudaMallocAsync) \
    X(cudaMallocPitch) X(cudaMemGetInfo) X(cudaStreamBeginCapture) X(cudaStreamEndCapture) \
    X(cudaStreamIsCapturing) X(cudaThreadExchangeStreamCaptureMode)

#define LIBRARY_FUNCTIONS(X) \
    X(gpucache_capture_begin) X(gpucache_capture_end) X(gpucache_default_pool) \
    X(gpucache_graph_release) X(gpucache_has_address) X(gpucache_last_error) \
    X(gpucache_memory_available) X(gpucache_pool_alloc_ex) X(gpucache_pool_close) \
    X(gpucache_pool_free) X(gpucache_pool_open) X(gpucache_pool_trim) \
    X(gpucache_set_default_options)
/* clang-format on */

// NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator takes none
#define POINTER_TO(name) __typeof__(name) *name;

struct libraries {
    RUNTIME_FUNCTIONS(POINTER_TO)
    LIBRARY_FUNCTIONS(POINTER_TO)
    cudaError_t (*cudaStreamGetDevice)(cudaStream_t stream, int *device); /* NULL before 12.8 */
    bool has_library;
};

/* NULL if there is no runtime. */
const struct libraries *libraries_get(void);

/* Begins an exported function. `serves` is false if the call must go straight to the runtime, as
 * libgpucache cannot be used. */
#define ENTER(real, serves)                                                                        \
    const struct libraries *const real = libraries_get();                                          \
    if (!(real))                                                                                   \
        return cudaErrorInitializationError;                                                       \
    const bool serves = (real)->has_library

static inline cudaStream_t per_thread(cudaStream_t stream) {
    return stream ? stream : cudaStreamPerThread;
}

/* Each makes the runtime fail in that way, so that cudaGetLastError() has the code too. */
cudaError_t fail_as_invalid(const struct libraries *real);
/* For what libgpucache has just returned. */
cudaError_t fail_as_library(const struct libraries *real, int code);
