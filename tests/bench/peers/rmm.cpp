// RMM's pool over cudaMalloc, starting empty.
#include <rmm/mr/device/cuda_memory_resource.hpp>
#include <rmm/mr/device/pool_memory_resource.hpp>

#include "../allocator.h"

namespace {

rmm::mr::cuda_memory_resource upstream;
rmm::mr::pool_memory_resource<rmm::mr::cuda_memory_resource> pool(&upstream, 0);

int allocate(void **ptr, size_t size, cudaStream_t stream) try {
    *ptr = pool.allocate(size, stream);
    return 0;
} catch (const std::bad_alloc &) {
    return -ENOMEM;
}

int release(void *ptr, cudaStream_t stream, size_t size) {
    pool.deallocate(ptr, size, stream);
    return 0;
}

} // namespace

extern "C" const allocator peer = {nullptr, allocate, release, nullptr, nullptr, nullptr};
