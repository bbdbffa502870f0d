// An allocator that hands every call to PyTorch's own. The others derive from it and override what
// they change, so the interface's differences between releases are nearly all in this file.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

// GPUCACHE_TORCH_VERSION is 211 for PyTorch 2.11.
#define TORCH_SINCE(minor) (GPUCACHE_TORCH_VERSION >= 200 + (minor))

namespace gpucache_torch {

using namespace c10::CachingDeviceAllocator;
using namespace c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
using c10::MempoolId_t;
using c10::cuda::CUDAStream;

using StreamFilter = std::function<bool(cudaStream_t)>;

#if TORCH_SINCE(11)
using PoolSource = std::shared_ptr<CUDAAllocator>;
#else
using PoolSource = CUDAAllocator *;
#endif

class Forwarder : public CUDAAllocator {
  public:
    explicit Forwarder(CUDAAllocator &native) : native_(native) {
    }

    // clang-format off
#define FORWARD(name, parameters, ...) \
    auto name parameters -> decltype(std::declval<CUDAAllocator &>().name(__VA_ARGS__)) override { \
        return native_.name(__VA_ARGS__); \
    }
    FORWARD(allocate, (size_t size), size)
    FORWARD(raw_alloc, (size_t size), size)
    FORWARD(raw_alloc_with_stream, (size_t size, cudaStream_t stream), size, stream)
    FORWARD(raw_delete, (void *ptr), ptr)
    FORWARD(copy_data, (void *to, const void *from, size_t size) const, to, from, size)
    FORWARD(init, (int count), count)
    FORWARD(initialized, ())
    FORWARD(name, ())
    FORWARD(enable, (bool value), value)
    FORWARD(isEnabled, () const)
    FORWARD(getMemoryFraction, (DeviceIndex device), device)
    FORWARD(setMemoryFraction, (double fraction, DeviceIndex device), fraction, device)
    FORWARD(emptyCache, (MempoolId_t pool), pool)
    FORWARD(cacheInfo, (DeviceIndex device, size_t *largest), device, largest)
    FORWARD(getBaseAllocation, (void *ptr, size_t *size), ptr, size)
    FORWARD(recordStream, (const c10::DataPtr &ptr, CUDAStream stream), ptr, stream)
    FORWARD(getDeviceStats, (DeviceIndex device), device)
    FORWARD(resetAccumulatedStats, (DeviceIndex device), device)
    FORWARD(resetPeakStats, (DeviceIndex device), device)
    FORWARD(createOrIncrefPool, (DeviceIndex device, MempoolId_t pool, PoolSource source),
            device, pool, source)
    FORWARD(beginAllocateToPool, (DeviceIndex device, MempoolId_t pool, StreamFilter filter),
            device, pool, std::move(filter))
    FORWARD(endAllocateToPool, (DeviceIndex device, MempoolId_t pool), device, pool)
    FORWARD(releasePool, (DeviceIndex device, MempoolId_t pool), device, pool)
    FORWARD(getPoolUseCount, (DeviceIndex device, MempoolId_t pool), device, pool)
    FORWARD(checkPoolLiveAllocations,
            (DeviceIndex device, MempoolId_t pool, const std::unordered_set<void *> &expected),
            device, pool, expected)
    FORWARD(getCheckpointState, (DeviceIndex device, MempoolId_t pool), device, pool)
    FORWARD(setCheckpointPoolState, (DeviceIndex device, std::shared_ptr<AllocatorState> state),
            device, std::move(state))
    FORWARD(shareIpcHandle, (void *ptr), ptr)
    FORWARD(getIpcDevPtr, (std::string handle), std::move(handle))
    FORWARD(isHistoryEnabled, ())
    FORWARD(recordAnnotation, (const std::vector<std::pair<std::string, std::string>> &pairs), pairs)
    FORWARD(pushCompileContext, (std::string &context), context)
    FORWARD(popCompileContext, ())
    FORWARD(attachOutOfMemoryObserver, (OutOfMemoryObserver observer), std::move(observer))
    FORWARD(attachAllocatorTraceTracker, (AllocatorTraceTracker tracker), std::move(tracker))
    FORWARD(enablePeerAccess, (DeviceIndex device, DeviceIndex peer), device, peer)
    FORWARD(memcpyAsync,
            (void *to, int to_device, const void *from, int from_device, size_t size,
             cudaStream_t stream, bool is_peer),
            to, to_device, from, from_device, size, stream, is_peer)
#if TORCH_SINCE(10)
    FORWARD(getExpandableSegmentSizes, (DeviceIndex device), device)
    FORWARD(setNoSplit, (DeviceIndex device, MempoolId_t pool), device, pool)
    FORWARD(setUserMetadata, (const std::string &text), text)
    FORWARD(getUserMetadata, ())
#endif
#if TORCH_SINCE(11)
    FORWARD(setUseOnOOM, (DeviceIndex device, MempoolId_t pool, bool value), device, pool, value)
#else
    FORWARD(setUseOnOOM, (DeviceIndex device, MempoolId_t pool), device, pool)
#endif
#if TORCH_SINCE(12)
    FORWARD(getContextForPointer, (const void *ptr), ptr)
    FORWARD(attachOomRejectionObserver, (OomRejectionObserver observer), std::move(observer))
#endif
#if TORCH_SINCE(13)
    FORWARD(markCaptureBegin, (DeviceIndex device), device)
    FORWARD(markCaptureEnd, (DeviceIndex device), device)
#endif
#undef FORWARD
    // clang-format on

#if TORCH_SINCE(11)
    SnapshotInfo snapshot(MempoolId_t pool, bool with_traces) override {
        return completed(native_.snapshot(pool, with_traces), pool);
    }

    void recordHistory(bool is_on, CreateContextFn recorder, size_t entries, RecordContext when,
                       bool clear, const std::vector<std::string> &skipped) override {
        warn_of_history(is_on);
        native_.recordHistory(is_on, recorder, entries, when, clear, skipped);
    }
#else
    SnapshotInfo snapshot(MempoolId_t pool) override {
        return completed(native_.snapshot(pool), pool);
    }

    void recordHistory(bool is_on, CreateContextFn recorder, size_t entries, RecordContext when,
                       bool clear) override {
        warn_of_history(is_on);
        native_.recordHistory(is_on, recorder, entries, when, clear);
    }
#endif

  protected:
    // Adds what PyTorch's own allocator does not know of.
    virtual SnapshotInfo completed(SnapshotInfo snapshot, MempoolId_t /*pool*/) {
        return snapshot;
    }

    CUDAAllocator &native_;

  private:
    static void warn_of_history(bool is_on) {
        if (is_on)
            TORCH_WARN_ONCE("Under gpucache the memory history covers only CUDA graphs and "
                            "MemPools. GPUCACHE_OPTIONS=trace=FILE records all other allocations.");
    }
};

} // namespace gpucache_torch
