// The private pools of one device's CUDA graphs and MemPools.
//
// PyTorch's own allocator manages their blocks, on segments that it gets from gpucache. Their
// memory must stay at fixed addresses whether it is live or not, so none of it could be shared
// anyway, and torch.compile depends on how that allocator reuses and checkpoints it.
#pragma once

#include "captures.hpp"

namespace gpucache_torch {

// PyTorch's allocator calls this in place of cudaMalloc() and cudaFree(), with its lock held.
class SegmentSource final : public Forwarder {
  public:
    SegmentSource(CUDAAllocator &native, Heap &heap) : Forwarder(native), heap_(heap) {
    }

    // Why this thread was last given no segment. PyTorch's own message cannot say.
    static inline thread_local std::string refusal;

    void *raw_alloc(size_t size) override {
        void *ptr = nullptr;
        const int result = heap_.allocate(&ptr, size, GPUCACHE_STREAM_ANY);
        if (is_out_of_memory(result)) {
            refusal = gpucache_last_error();
            return nullptr;
        }
        check(result);
        const std::lock_guard lock(mutex_);
        sizes_.emplace(ptr, size);
        bytes_ += size;
        return ptr;
    }

    // Later releases call this one.
    void *raw_alloc_with_stream(size_t size, cudaStream_t /*stream*/) override {
        return raw_alloc(size);
    }

    void raw_delete(void *ptr) override {
        {
            const std::lock_guard lock(mutex_);
            bytes_ -= sizes_.extract(ptr).mapped();
        }
        heap_.free_on(ptr, GPUCACHE_STREAM_ANY);
    }

    bool contains(void *ptr) {
        const std::lock_guard lock(mutex_);
        auto segment = sizes_.upper_bound(ptr);
        if (segment == sizes_.begin())
            return false;
        --segment;
        return static_cast<char *>(ptr) < static_cast<char *>(segment->first) + segment->second;
    }

    size_t count() {
        const std::lock_guard lock(mutex_);
        return sizes_.size();
    }

    size_t bytes() const {
        return bytes_;
    }

  private:
    Heap &heap_;
    std::mutex mutex_;
    std::map<void *, size_t> sizes_;
    std::atomic<size_t> bytes_{0};
};

// PyTorch's allocator may free a tensor with its lock held, so it is never called under ours.
class PrivatePools {
  public:
    PrivatePools(CUDAAllocator &native, Heap &heap)
        : native_(native), device_(heap.device().index()), captures_(heap),
          source_(std::make_shared<SegmentSource>(native, heap)) {
    }

    Captures &captures() {
        return captures_;
    }

    SegmentSource &source() {
        return *source_;
    }

    // A pool that has a source of its own, as NCCL's has, keeps it.
    void add_user(MempoolId_t pool, PoolSource source) {
        if (!source && !exists(pool)) {
#if TORCH_SINCE(11)
            source = source_;
#else
            source = source_.get();
#endif
        }
        native_.createOrIncrefPool(device_, pool, source);
        const std::lock_guard lock(mutex_);
        users_[pool]++;
    }

    void remove_user(MempoolId_t pool) {
        native_.releasePool(device_, pool);
        {
            const std::lock_guard lock(mutex_);
            if (--users_[pool] <= 0)
                users_.erase(pool);
        }
        tidy();
    }

    void begin_route(MempoolId_t pool, const StreamFilter &filter, uint64_t serial) {
        // Nothing says whether a capture follows. But only a capture's filter refuses the current
        // stream, since that is not capturing yet.
        cudaStream_t stream = c10::cuda::getCurrentCUDAStream(device_);
        const bool is_capture = stream && !filter(stream);
        add_user(pool, nullptr);
        try {
            if (is_capture)
                captures_.begin(stream, serial);
            native_.beginAllocateToPool(device_, pool, filter);
        } catch (...) {
            captures_.end_finished();
            remove_user(pool);
            throw;
        }
        native_.releasePool(device_, pool); // it has counted this user a second time
        const std::lock_guard lock(mutex_);
        routes_.emplace_back(pool, filter);
        has_routes_ = true;
    }

    void end_route(MempoolId_t pool) {
        {
            const std::lock_guard lock(mutex_);
            const auto route = std::find_if(routes_.begin(), routes_.end(),
                                            [pool](const Route &r) { return r.first == pool; });
            if (route != routes_.end())
                routes_.erase(route);
            has_routes_ = !routes_.empty();
        }
        captures_.end_finished(c10::cuda::getCurrentCUDAStream(device_).stream());
        native_.endAllocateToPool(device_, pool);
    }

    // Whether an allocation by this thread on `stream` belongs in one of the pools.
    bool claims(cudaStream_t stream) {
        if (!has_routes_)
            return false;
        captures_.end_finished();
        const std::lock_guard lock(mutex_);
        return std::any_of(routes_.begin(), routes_.end(),
                           [stream](const Route &route) { return route.second(stream); });
    }

    // Gives gpucache what empty_cache() would. Returns whether there may have been anything.
    bool give_back() {
        captures_.end_finished();
        if (captures_.is_under_way())
            return false;
        const int64_t before = native_reserved();
        if (before > 0)
            native_.emptyCache({0, 0});
        return captures_.let_go(is_unused()) || native_reserved() < before;
    }

    // PyTorch keeps a dead graph's memory until empty_cache(), and one graph may rely on that for
    // a workspace in another's pool. Once all are gone, other processes need not wait for it.
    // Destructors call this.
    void tidy() noexcept {
        try {
            if (is_unused())
                give_back();
        } catch (const std::exception &error) {
            complain(error.what());
        }
    }

  private:
    using Route = std::pair<MempoolId_t, StreamFilter>;

    bool is_unused() {
        const std::lock_guard lock(mutex_);
        return users_.empty();
    }

    int64_t native_reserved() {
        return native_.getDeviceStats(device_).reserved_bytes[ALL_SIZES].current;
    }

    // A pool outlives its users while it has a live block, and only PyTorch knows of that.
    bool exists(MempoolId_t pool) {
        try {
            native_.getPoolUseCount(device_, pool);
            return true;
        } catch (const c10::Error &) {
            return false;
        }
    }

    CUDAAllocator &native_;
    const DeviceIndex device_;
    Captures captures_;
    const std::shared_ptr<SegmentSource> source_;
    std::mutex mutex_;
    std::map<MempoolId_t, int> users_;
    std::vector<Route> routes_;
    std::atomic<bool> has_routes_{false};
};

} // namespace gpucache_torch
