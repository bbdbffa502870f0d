/* The runtime's calls that allocate and free. Bad arguments go to the runtime, for its own answer.
 */
#include <errno.h>
#include <stdatomic.h>

#include "client/preload/blocks.h"
#include "client/preload/capture.h"
#include "common/bytes.h"
#include "common/log.h"

/* What textures need. Where all sizes are multiples of it, so are the addresses. */
enum { TEXTURE_ALIGNMENT = 512 };

/* ---- Allocating ---- */

struct request {
    size_t size, alignment;
    cudaStream_t stream; /* or GPUCACHE_STREAM_ANY */
    bool is_pinned;
};

static bool is_ordinary(void **pointer, size_t size) {
    return pointer && size > 0 && size <= BYTES_MAX;
}

static size_t rounded(size_t size) {
    return (size + TEXTURE_ALIGNMENT - 1) / TEXTURE_ALIGNMENT * TEXTURE_ALIGNMENT;
}

static int pinned_pool(const struct libraries *real, gpucache_pool **pool) {
    static _Atomic(gpucache_pool *) opened;
    if ((*pool = opened))
        return 0;
    gpucache_pool *first = NULL;
    const int r = real->gpucache_pool_open(pool, "pinned", NULL);
    if (r == 0 && !atomic_compare_exchange_strong(&opened, &first, *pool)) {
        real->gpucache_pool_close(*pool);
        *pool = first;
    }
    return r;
}

/* The runtime's allocations leave a context current, and libgpucache's do not. */
static void bind_context(const struct libraries *real) {
    enum cudaStreamCaptureStatus ignored;
    real->cudaStreamIsCapturing(cudaStreamPerThread, &ignored);
}

static cudaError_t allocate(const struct libraries *real, void **pointer, struct request request) {
    struct block block = {.is_pinned = request.is_pinned};
    const cudaError_t status = real->cudaGetDevice(&block.device);
    if (status != cudaSuccess)
        return status;
    bind_context(real);
    int r = request.is_pinned ? pinned_pool(real, &block.pool)
                              : real->gpucache_default_pool(&block.pool);
    if (r == 0)
        r = real->gpucache_pool_alloc_ex(block.pool, pointer, rounded(request.size), request.stream,
                                         request.alignment, NULL);
    if (r == 0 && !blocks_add(*pointer, block)) {
        real->gpucache_pool_free(block.pool, *pointer, request.stream);
        r = -ENOMEM;
    }
    if (r == 0)
        return cudaSuccess;
    *pointer = NULL;
    return fail_as_library(real, r);
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
    ENTER(real, serves);
    if (!serves || !is_ordinary(devPtr, size))
        return real->cudaMalloc(devPtr, size);
    return allocate(real, devPtr, (struct request){.size = size, .stream = GPUCACHE_STREAM_ANY});
}

cudaError_t cudaMallocPitch(void **devPtr, size_t *pitch, size_t width, size_t height) {
    ENTER(real, serves);
    struct request request = {.alignment = TEXTURE_ALIGNMENT, .stream = GPUCACHE_STREAM_ANY};
    if (!serves || !pitch || __builtin_mul_overflow(rounded(width), height, &request.size) ||
        !is_ordinary(devPtr, request.size))
        return real->cudaMallocPitch(devPtr, pitch, width, height);
    *pitch = rounded(width);
    return allocate(real, devPtr, request);
}

static cudaError_t allocate_pinned(const struct libraries *real, bool serves, void **pointer,
                                   size_t size, unsigned flags) {
    /* All our pinned memory has these two. */
    const unsigned honoured = cudaHostAllocPortable | cudaHostAllocMapped;
    if (!serves || !is_ordinary(pointer, size) || flags & ~honoured)
        return real->cudaHostAlloc(pointer, size, flags);
    return allocate(
        real, pointer,
        (struct request){.size = size, .stream = GPUCACHE_STREAM_ANY, .is_pinned = true});
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned flags) {
    ENTER(real, serves);
    return allocate_pinned(real, serves, pHost, size, flags);
}

cudaError_t cudaMallocHost(void **ptr, size_t size) {
    ENTER(real, serves);
    return allocate_pinned(real, serves, ptr, size, cudaHostAllocDefault);
}

/* Also true for a stream that cannot be used at all. */
static bool is_capturing(const struct libraries *real, cudaStream_t stream) {
    enum cudaStreamCaptureStatus capture;
    return real->cudaStreamIsCapturing(stream, &capture) != cudaSuccess ||
           capture != cudaStreamCaptureStatusNone;
}

static bool is_on_current_device(const struct libraries *real, cudaStream_t stream) {
    int current, own;
    return !real->cudaStreamGetDevice ||
           (real->cudaGetDevice(&current) == cudaSuccess &&
            real->cudaStreamGetDevice(stream, &own) == cudaSuccess && own == current);
}

/* In a capture the memory is the graph's own, which only CUDA can give. */
static cudaError_t allocate_in_order(const struct libraries *real, bool serves, void **pointer,
                                     size_t size, cudaStream_t stream) {
    if (!serves || !is_ordinary(pointer, size) || is_capturing(real, stream) ||
        !is_on_current_device(real, stream))
        return real->cudaMallocAsync(pointer, size, stream);
    return allocate(real, pointer, (struct request){.size = size, .stream = stream});
}

cudaError_t cudaMallocAsync(void **devPtr, size_t size, cudaStream_t hStream) {
    ENTER(real, serves);
    return allocate_in_order(real, serves, devPtr, size, hStream);
}

cudaError_t cudaMallocAsync_ptsz(void **devPtr, size_t size, cudaStream_t hStream) {
    ENTER(real, serves);
    return allocate_in_order(real, serves, devPtr, size, per_thread(hStream));
}

/* ---- Freeing ---- */

/* A double free must not reach the runtime, which might free the whole segment. */
static bool is_foreign(const struct libraries *real, const void *pointer) {
    return !pointer || !real->gpucache_has_address(pointer);
}

static cudaError_t free_block(const struct libraries *real, void *pointer, struct block block,
                              cudaStream_t stream) {
    const int r = real->gpucache_pool_free(block.pool, pointer, stream);
    captures_note_free();
    if (r == 0)
        return cudaSuccess;
    /* A kernel's fault, which programs expect to hear of here. */
    const cudaError_t status = r == -EIO ? real->cudaDeviceSynchronize() : cudaSuccess;
    if (status != cudaSuccess)
        return status;
    log_warning("%s", real->gpucache_last_error());
    return fail_as_invalid(real);
}

cudaError_t cudaFree(void *devPtr) {
    ENTER(real, serves);
    struct block block;
    if (serves && blocks_take(devPtr, false, &block))
        return free_block(real, devPtr, block, GPUCACHE_STREAM_ANY);
    return !serves || is_foreign(real, devPtr) ? real->cudaFree(devPtr) : fail_as_invalid(real);
}

cudaError_t cudaFreeHost(void *ptr) {
    ENTER(real, serves);
    struct block block;
    if (serves && blocks_take(ptr, true, &block))
        return free_block(real, ptr, block, GPUCACHE_STREAM_ANY);
    return !serves || is_foreign(real, ptr) ? real->cudaFreeHost(ptr) : fail_as_invalid(real);
}

/* As in CUDA, a capture can free only a graph's own memory. */
static cudaError_t free_in_order(const struct libraries *real, bool serves, void *pointer,
                                 cudaStream_t stream) {
    struct block block;
    if (serves && !is_capturing(real, stream) && blocks_take(pointer, false, &block))
        return free_block(real, pointer, block, stream);
    return !serves || is_foreign(real, pointer) ? real->cudaFreeAsync(pointer, stream)
                                                : fail_as_invalid(real);
}

cudaError_t cudaFreeAsync(void *devPtr, cudaStream_t hStream) {
    ENTER(real, serves);
    return free_in_order(real, serves, devPtr, hStream);
}

cudaError_t cudaFreeAsync_ptsz(void *devPtr, cudaStream_t hStream) {
    ENTER(real, serves);
    return free_in_order(real, serves, devPtr, per_thread(hStream));
}

/* ---- Exporting ---- */

/* A handle would stand for the whole segment, and its importer would get the wrong address. */
cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *devPtr) {
    static atomic_bool has_told;
    ENTER(real, serves);
    if (!serves || is_foreign(real, devPtr))
        return real->cudaIpcGetMemHandle(handle, devPtr);
    if (!atomic_exchange(&has_told, true))
        log_warning("cudaIpcGetMemHandle cannot export memory that came from gpucache; run this "
                    "program without --preload");
    return fail_as_invalid(real);
}
