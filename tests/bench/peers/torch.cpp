// PyTorch's caching allocator, as PYTORCH_CUDA_ALLOC_CONF sets it.
#include <c10/cuda/CUDACachingAllocator.h>

#include "../allocator.h"

namespace {

int start() {
    c10::cuda::CUDACachingAllocator::init(1);
    return 0;
}

int allocate(void **ptr, size_t size, cudaStream_t stream) try {
    *ptr = c10::cuda::CUDACachingAllocator::raw_alloc_with_stream(size, stream);
    return 0;
} catch (const c10::OutOfMemoryError &) {
    return -ENOMEM;
}

int release(void *ptr, cudaStream_t, size_t) {
    c10::cuda::CUDACachingAllocator::raw_delete(ptr);
    return 0;
}

} // namespace

extern "C" const allocator peer = {start, allocate, release, nullptr, nullptr, nullptr};
