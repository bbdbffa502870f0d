// One device's gpucache pool, and PyTorch's rules for streams in gpucache's terms.
#pragma once

#include <c10/core/DeviceGuard.h>
#include <c10/cuda/CUDAFunctions.h>
#include <gpucache.h>

#include <cerrno>
#include <cstdio>

#include "interruption.hpp"
#include "ledger.hpp"

namespace gpucache_torch {

inline void check(int result) {
    TORCH_CHECK(result == 0, "gpucache: ", gpucache_last_error());
}

// A free is fenced by all of them, since a kernel may use a peer's memory.
inline void synchronize_gpus_in_use() {
    for (c10::DeviceIndex index = 0; index < c10::cuda::device_count(); index++) {
        if (!c10::cuda::hasPrimaryContext(index))
            continue;
        const c10::DeviceGuard guard(c10::Device(c10::kCUDA, index));
        C10_CUDA_CHECK(cudaDeviceSynchronize());
    }
}

inline bool is_out_of_memory(int result) {
    return result == -ENOMEM || result == -E2BIG || result == -EDQUOT || result == -EDEADLK;
}

// For frees, which must not throw. After a GPU fault all of them fail, so only the first is told.
inline void complain(const char *text) {
    static std::atomic_flag has_complained = ATOMIC_FLAG_INIT;
    if (!has_complained.test_and_set())
        std::fprintf(stderr, "gpucache: PyTorch's memory could not be freed: %s\n", text);
}

// An external stream's id is its handle. PyTorch's own streams are never destroyed.
inline bool is_external(CUDAStream stream, cudaStream_t handle) {
    return handle && stream.id() == reinterpret_cast<c10::StreamId>(handle);
}

class Heap {
  public:
    Heap(DeviceIndex device, std::string options)
        : device_(device), memory_("cuda:" + std::to_string(device)), options_(std::move(options)) {
    }

    c10::Device device() const {
        return {c10::kCUDA, device_};
    }

    gpucache_pool *open() {
        const std::lock_guard lock(mutex_);
        gpucache_pool *pool = pool_;
        if (!pool)
            check(gpucache_pool_open(&pool, memory_.c_str(), options_.c_str()));
        return pool_ = pool;
    }

    // Returns gpucache's result. The pool is opened here, so a device that is not used stays so.
    int allocate(void **ptr, size_t size, gpucache_stream stream) {
        Interruptible interruptible;
        gpucache_pool *pool = pool_.load(std::memory_order_acquire);
        return gpucache_pool_alloc(pool ? pool : open(), ptr, size, stream);
    }

    // This fails while the stream is capturing, which only makes its blocks slower.
    void attach(cudaStream_t handle) {
        if (!handle)
            return;
        auto &known = attached_[place_of(handle)];
        if (known.load(std::memory_order_acquire) == handle)
            return;
        const c10::DeviceGuard guard(device());
        if (gpucache_stream_attach(handle) == 0)
            known.store(handle, std::memory_order_release);
    }

    bool is_lasting(cudaStream_t handle) const {
        return !handle || attached_[place_of(handle)] == handle;
    }

    void free(void *ptr, const Block &block) {
        if (!block.uses.empty())
            has_other_uses_ = true;
        free_on(ptr, record_uses(ptr, block) ? stream_for_free(block) : GPUCACHE_STREAM_ANY);
    }

    void free_on(void *ptr, gpucache_stream stream) {
        if (gpucache_pool_free(pool_, ptr, stream) != 0)
            complain(gpucache_last_error());
    }

    // Like PyTorch's allocator in cudaFree(), it waits for all kernels if there is something to
    // free, which may have left the pool already. Returns whether there is.
    bool trim(bool may_wait) {
        if (!pool_)
            return false;
        const gpucache_stats before = stats();
        const bool has_any = has_other_uses_.exchange(false) || before.idle > 0 ||
                             before.leases - before.segments != returns_at_trim_;
        if (has_any && may_wait)
            synchronize_gpus_in_use();
        check(gpucache_pool_trim(pool_));
        const gpucache_stats after = stats();
        if (may_wait)
            returns_at_trim_ = after.leases - after.segments;
        return has_any;
    }

    // Puts the pool to sleep or wakes it, if it is open. Returns gpucache's result.
    int change(int (*how)(gpucache_pool *pool)) {
        return pool_ ? how(pool_) : 0;
    }

    void set_caching(bool is_on) {
        const std::lock_guard lock(mutex_);
        if (pool_)
            check(gpucache_pool_set(pool_, is_on ? "caching=on" : "caching=off"));
        else
            options_ += is_on ? ",caching=on" : ",caching=off";
    }

    gpucache_stats stats() const {
        gpucache_stats stats{};
        stats.size = sizeof stats;
        if (pool_)
            check(gpucache_pool_stats(pool_, &stats));
        return stats;
    }

    void reset_peaks() {
        if (pool_)
            check(gpucache_pool_reset_peaks(pool_));
    }

    // What could be allocated, and the total.
    std::pair<size_t, size_t> available() const {
        std::pair<size_t, size_t> bytes;
        check(gpucache_memory_available(memory_.c_str(), &bytes.first, &bytes.second));
        return bytes;
    }

  private:
    // Where the handle is, or would go.
    size_t place_of(cudaStream_t handle) const {
        size_t place = reinterpret_cast<uintptr_t>(handle) * 0x9e3779b97f4a7c15 >> 54;
        for (cudaStream_t found; (found = attached_[place]) && found != handle;)
            place = (place + 1) % attached_.size();
        return place;
    }

    // record_stream() covers all that is queued before the free, so gpucache is told only now.
    static bool record_uses(void *ptr, const Block &block) {
        return std::all_of(block.uses.begin(), block.uses.end(), [ptr](CUDAStream stream) {
            const c10::DeviceGuard guard(stream.device());
            return gpucache_record_stream(ptr, stream) == 0;
        });
    }

    // A tensor may outlive its external stream. Only the current stream is sure to exist.
    gpucache_stream stream_for_free(const Block &block) const {
        if (!block.is_stream_external)
            return block.stream;
        return c10::cuda::getCurrentCUDAStream(device_).stream() == block.stream
                   ? GPUCACHE_STREAM_OF_ALLOC
                   : GPUCACHE_STREAM_ANY;
    }

    const DeviceIndex device_;
    const std::string memory_;
    std::mutex mutex_; // for opening, and for `options_`
    std::string options_;
    std::atomic<gpucache_pool *> pool_{nullptr};
    // Open addressing. PyTorch has 128 streams for a device, so it never fills.
    std::array<std::atomic<cudaStream_t>, 1024> attached_{};
    std::atomic<bool> has_other_uses_{false}; // of blocks freed since the last trim
    std::atomic<uint64_t> returns_at_trim_{0};
};

} // namespace gpucache_torch
