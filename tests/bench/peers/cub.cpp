// cub's caching allocator, with the bins that CMSSW gives it and no limit on its cache.
#include <cub/util_allocator.cuh>

#include "../allocator.h"

namespace {

cub::CachingDeviceAllocator bins(/*bin_growth=*/2, /*min_bin=*/8, /*max_bin=*/30);

int allocate(void **ptr, size_t size, cudaStream_t stream) {
    const cudaError_t status = bins.DeviceAllocate(ptr, size, stream);
    return status == cudaErrorMemoryAllocation ? -ENOMEM : status;
}

int release(void *ptr, cudaStream_t, size_t) {
    return bins.DeviceFree(ptr);
}

} // namespace

extern "C" const allocator peer = {nullptr, allocate, release, nullptr, nullptr, nullptr};
