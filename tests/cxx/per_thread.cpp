/* A file as nvcc's --default-stream per-thread sees it, linked with one that is not. */
#define CUDA_API_PER_THREAD_DEFAULT_STREAM
#include <gpucache.hpp>

gpucache_stream per_thread_allocator_stream(gpucache::pool_ref from) {
    return gpucache::allocator<int>(from).stream().get();
}
