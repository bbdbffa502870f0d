// PyTorch's CUDA allocator interface on gpucache.
//
// Nothing here touches Python or the GIL, and no lock of ours is held while an allocation waits.
#pragma once

#include <cstdlib>

#include "exports.hpp"
#include "statistics.hpp"

namespace gpucache_torch {

class Allocator final : public Forwarder {
  public:
    // There is one, and it is never destroyed, since tensors are freed until the process ends.
    static inline Allocator *instance;
    // While it is set, this thread's tensors come from PyTorch's own allocator.
    static inline thread_local bool is_bypassed;

    Allocator(CUDAAllocator &native, std::string options)
        : Forwarder(native), options_(std::move(options)), exports_(native) {
    }

    std::string name() override {
        return "gpucache";
    }

    void init(int device_count) override {
        native_.init(device_count);
        const std::string options = pool_options();
        while (devices_.size() < static_cast<size_t>(device_count)) {
            const auto index = static_cast<DeviceIndex>(devices_.size());
            devices_.push_back(std::make_unique<Device>(native_, ledger_, index, options));
            adopt_fraction(index); // PYTORCH_ALLOC_CONF may have set one
        }
    }

    // The child cannot use CUDA, and threads that it lacks may hold our locks.
    void after_fork_in_child() {
        is_forked_ = !devices_.empty();
    }

    // ---- Blocks ----

    c10::DataPtr allocate(size_t size) override {
        const CUDAStream stream = c10::cuda::getCurrentCUDAStream();
        void *ptr = allocate_on(size, stream);
        return {ptr, ptr, &deleter, stream.device()};
    }

    void *raw_alloc(size_t size) override {
        return allocate_on(size, c10::cuda::getCurrentCUDAStream());
    }

    void *raw_alloc_with_stream(size_t size, cudaStream_t handle) override {
        const CUDAStream current = c10::cuda::getCurrentCUDAStream();
        if (handle == current.stream())
            return allocate_on(size, current);
        const DeviceIndex index = current.device_index();
        return place(size, index, handle, !device(index).heap.is_lasting(handle));
    }

    c10::DeleterFnPtr raw_deleter() const override {
        return &deleter;
    }

    void raw_delete(void *ptr) override {
        if (!ptr || is_forked_)
            return;
        const std::optional<Block> block = ledger_.remove(ptr);
        TORCH_CHECK(block, "invalid device pointer: ", ptr);
        exports_.forget(ptr);
        Device &owner = device(block->device);
        if (block->owner != Owner::HEAP) {
            native_.raw_delete(ptr);
            if (block->owner == Owner::PRIVATE_POOL)
                owner.pools.tidy();
            return;
        }
        owner.pools.captures().end_finished();
        if (!owner.pools.captures().hold(ptr, *block))
            owner.heap.free(ptr, *block);
        tell_profiler(ptr, -static_cast<int64_t>(block->size()), block->device);
    }

    void recordStream(const c10::DataPtr &data, CUDAStream stream) override {
        void *ptr = data.get();
        if (!ptr || data.get_deleter() != &deleter)
            return;
        cudaStream_t handle = stream.stream();
        const Owner owner = ledger_.with_block(ptr, [&](Block &block) {
            const bool is_own = handle == block.stream && stream.device_index() == block.device;
            if (block.owner == Owner::HEAP && !is_own &&
                std::find(block.uses.begin(), block.uses.end(), stream) == block.uses.end())
                block.uses.push_back(stream);
            return block.owner;
        });
        // PyTorch's allocator knows its blocks by their deleter. With no context, it is not called.
        if (owner != Owner::HEAP)
            native_.recordStream({ptr, nullptr, native_.raw_deleter(), data.device()}, stream);
    }

    void *getBaseAllocation(void *ptr, size_t *size) override {
        const Block block = find(ptr);
        if (block.owner != Owner::HEAP)
            return native_.getBaseAllocation(ptr, size);
        if (size)
            *size = block.size();
        return ptr;
    }

    ShareableHandle shareIpcHandle(void *ptr) override {
        const Block block = find(ptr);
        const bool is_ours =
            block.owner == Owner::HEAP || device(block.device).pools.source().contains(ptr);
        return is_ours ? exports_.share(ptr, block) : native_.shareIpcHandle(ptr);
    }

    // Opening a pool has gpucache look at the GPUs in use, and let each reach what it has imported.
    void enablePeerAccess(DeviceIndex index, DeviceIndex peer) override {
        native_.enablePeerAccess(index, peer);
        device(index).heap.open();
        device(peer).heap.open();
    }

    // gpucache then keeps clear of a capture that another library begins on the stream.
    void note_stream(DeviceIndex index, cudaStream_t handle) {
        device(index).heap.attach(handle);
    }

    // ---- Sleep ----

    // All devices or none.
    void sleep() {
        for (const auto &each : devices_)
            each->pools.captures().end_finished();
        for (const auto &each : devices_) {
            if (each->heap.change(gpucache_pool_sleep) != 0) {
                const std::string reason = gpucache_last_error();
                wake();
                TORCH_CHECK(false, "gpucache: ", reason);
            }
        }
    }

    // Returns gpucache's result.
    int wake() {
        int result = 0;
        for (const auto &each : devices_)
            result = result ? result : each->heap.change(gpucache_pool_wake);
        return result;
    }

    // A tensor in a private pool shares gpucache's block with others, so it is simply kept.
    void mark(void *ptr, gpucache_tag tag) {
        if (!ptr)
            return;
        const Owner owner = find(ptr).owner;
        TORCH_CHECK(owner != Owner::PRIVATE_POOL || tag != GPUCACHE_RESIDENT,
                    "a tensor of a graph or a MemPool cannot be resident; allocate it outside");
        if (owner == Owner::HEAP)
            check(gpucache_mark(ptr, tag));
    }

    // ---- The cache and its limits ----

    void emptyCache(MempoolId_t pool) override {
        native_.emptyCache(pool);
        if (pool != MempoolId_t{0, 0})
            return;
        for (const auto &each : devices_)
            empty(*each);
    }

    void enable(bool value) override {
        for (const auto &each : devices_)
            each->heap.set_caching(value);
        is_caching_ = value;
    }

    bool isEnabled() const override {
        return is_caching_;
    }

    void setMemoryFraction(double fraction, DeviceIndex index) override {
        native_.setMemoryFraction(fraction, index);
        adopt_fraction(index);
    }

    // cuDNN's benchmark takes this as the most that a workspace may have.
    void cacheInfo(DeviceIndex index, size_t *largest) override {
        *largest =
            std::max(*largest, std::min(device(index).heap.available().first, allowance(index)));
    }

    // As under PyTorch's allocator, what is reserved is not free. Callers add it themselves.
    std::pair<size_t, size_t> available(DeviceIndex index) {
        const Heap &heap = device(index).heap;
        const size_t idle_before = heap.stats().idle;
        const auto [free, total] = heap.available();
        return {free - std::min(free, std::max<size_t>(idle_before, heap.stats().idle)), total};
    }

#if TORCH_SINCE(10)
    std::pair<size_t, size_t> getMemoryInfo(DeviceIndex index) override {
        return available(index);
    }
#endif

    void attachOutOfMemoryObserver(OutOfMemoryObserver observer) override {
        native_.attachOutOfMemoryObserver(observer);
        const std::lock_guard lock(observers_mutex_);
        observers_.push_back(std::move(observer));
    }

    // ---- Statistics ----

    DeviceStats getDeviceStats(DeviceIndex index) override {
        return device(index).statistics.get();
    }

    void resetPeakStats(DeviceIndex index) override {
        device(index).statistics.reset_peaks();
    }

    void resetAccumulatedStats(DeviceIndex index) override {
        device(index).statistics.reset_sums();
    }

    // ---- Private pools ----

    void createOrIncrefPool(DeviceIndex index, MempoolId_t pool, PoolSource source) override {
        device(index).pools.add_user(pool, std::move(source));
    }

    void releasePool(DeviceIndex index, MempoolId_t pool) override {
        device(index).pools.remove_user(pool);
    }

    void beginAllocateToPool(DeviceIndex index, MempoolId_t pool, StreamFilter filter) override {
        device(index).pools.begin_route(pool, filter, ledger_.last_serial());
    }

    void endAllocateToPool(DeviceIndex index, MempoolId_t pool) override {
        device(index).pools.end_route(pool);
    }

    std::shared_ptr<AllocatorState> getCheckpointState(DeviceIndex index,
                                                       MempoolId_t pool) override {
        auto checkpoint = std::make_shared<Checkpoint>();
        checkpoint->native = native_.getCheckpointState(index, pool);
        checkpoint->blocks = ledger_.blocks_of(Owner::PRIVATE_POOL);
        return checkpoint;
    }

    CheckpointDelta setCheckpointPoolState(DeviceIndex index,
                                           std::shared_ptr<AllocatorState> state) override {
        const auto checkpoint = std::dynamic_pointer_cast<Checkpoint>(state);
        TORCH_CHECK(checkpoint, "the checkpoint was not made by gpucache's allocator");
        CheckpointDelta delta = native_.setCheckpointPoolState(index, checkpoint->native);
        for (void *ptr : delta.ptrs_freed)
            ledger_.remove(ptr);
        for (c10::DataPtr &data : delta.dataptrs_allocd) {
            ledger_.add(data.get(), checkpoint->blocks.at(data.get()));
            TORCH_INTERNAL_ASSERT(data.compare_exchange_deleter(data.get_deleter(), &deleter));
        }
        return delta;
    }

  private:
    struct Device {
        Device(CUDAAllocator &native, Ledger &ledger, DeviceIndex index, const std::string &options)
            : heap(index, options), pools(native, heap),
              statistics(native, ledger, heap, pools.source()) {
        }

        Heap heap;
        PrivatePools pools;
        Statistics statistics;
        std::atomic<size_t> limit{NO_LIMIT}; // of live bytes; idle ones are anybody's
    };

    struct Checkpoint : AllocatorState {
        std::shared_ptr<AllocatorState> native;
        Ledger::Blocks blocks;
    };

    // Also keeps the rounding of a size from overflowing.
    static constexpr size_t NO_LIMIT = size_t{1} << 60;

    static void deleter(void *ptr) noexcept {
        try {
            instance->raw_delete(ptr);
        } catch (const std::exception &error) {
            complain(error.what());
        }
    }

    // PyTorch promises that a block is reused only on its stream, and programs count on it: they
    // free what another stream still uses. And any tensor may be sent to another process, which by
    // descriptor takes a permission that it may lack. Later options override earlier ones.
    std::string pool_options() const {
        const char *preset = std::getenv("GPUCACHE_OPTIONS");
        return c10::str("transport=exportable,", preset ? preset : "", ",fence=context,", options_);
    }

    // Returns whether there may have been anything.
    static bool empty(Device &device) {
        const bool had_pools = device.pools.give_back();
        return device.heap.trim(!device.pools.captures().is_under_way()) || had_pools;
    }

    Device &device(DeviceIndex index) {
        TORCH_CHECK(index >= 0 && static_cast<size_t>(index) < devices_.size(),
                    "Invalid device argument ", static_cast<int>(index), ": did you call init?");
        return *devices_[index];
    }

    Block find(void *ptr) {
        return ledger_.with_block(ptr, [](const Block &block) { return block; });
    }

    void adopt_fraction(DeviceIndex index) {
        const double fraction = native_.getMemoryFraction(index);
        cudaDeviceProp properties{};
        if (fraction < 1)
            C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, index));
        const double total = static_cast<double>(properties.totalGlobalMem);
        device(index).limit = fraction < 1 ? static_cast<size_t>(fraction * total) : NO_LIMIT;
    }

    size_t allowance(DeviceIndex index) {
        const size_t limit = device(index).limit.load(std::memory_order_relaxed);
        return limit == NO_LIMIT ? limit : limit - std::min(limit, ledger_.allocated_bytes(index));
    }

    void *allocate_on(size_t size, CUDAStream stream) {
        cudaStream_t handle = stream.stream();
        const bool is_foreign = is_external(stream, handle);
        if (!is_foreign)
            device(stream.device_index()).heap.attach(handle);
        return place(size, stream.device_index(), handle, is_foreign);
    }

    void *place(size_t size, DeviceIndex index, cudaStream_t stream, bool is_stream_external) {
        if (size == 0)
            return nullptr;
        if (size > allowance(index))
            fail(size, index,
                 size > NO_LIMIT ? "No memory is that large"
                                 : "That is more than set_per_process_memory_fraction() leaves");
        Block block{size, stream, 0, index, Owner::HEAP, is_stream_external, {}};
        if (device(index).pools.claims(stream))
            block.owner = Owner::PRIVATE_POOL;
        else if (is_bypassed)
            block.owner = Owner::BYPASS;

        const bool is_ours = block.owner == Owner::HEAP;
        const auto bytes = static_cast<int64_t>(block.size());
        void *ptr = is_ours ? from_heap(block) : from_native(block);
        ledger_.add(ptr, std::move(block));
        if (is_ours)
            tell_profiler(ptr, bytes, index);
        return ptr;
    }

    void *from_heap(const Block &block) {
        Device &owner = device(block.device);
        void *ptr = nullptr;
        int result = owner.heap.allocate(&ptr, block.size(), block.stream);
        if (is_out_of_memory(result)) {
            const std::string reason = gpucache_last_error();
            if (!owner.pools.give_back())
                fail(block.requested, block.device, reason);
            result = owner.heap.allocate(&ptr, block.size(), block.stream);
            if (is_out_of_memory(result))
                fail(block.requested, block.device, gpucache_last_error());
        }
        check(result);
        return ptr;
    }

    void *from_native(const Block &block, bool may_retry = true) {
        SegmentSource::refusal.clear();
        try {
            return native_.raw_alloc_with_stream(block.requested, block.stream);
        } catch (c10::OutOfMemoryError &error) {
            // Without a refusal it asked the driver, to which our idle memory looks taken.
            if (!SegmentSource::refusal.empty())
                error.add_context("gpucache: " + SegmentSource::refusal);
            else if (may_retry && empty(device(block.device)))
                return from_native(block, false);
            throw;
        }
    }

    // Libraries that retry with a smaller batch look for the message's first words.
    [[noreturn]] void fail(size_t size, DeviceIndex index, const std::string &reason) {
        using c10::CachingAllocator::format_size;
        Heap &heap = device(index).heap;
        ledger_.with_counts(index, [](Counts &counts) { counts.failures++; });
        const size_t allocated = ledger_.allocated_bytes(index);
        c10::reportOutOfMemoryToProfiler(static_cast<int64_t>(size), allocated, heap.stats().leased,
                                         heap.device());
        std::unique_lock lock(observers_mutex_);
        const std::vector<OutOfMemoryObserver> observers = observers_;
        lock.unlock();
        for (const OutOfMemoryObserver &observer : observers) {
            const auto [free, total] = heap.available();
            observer(index, size, total, free);
        }
        C10_THROW_ERROR(OutOfMemoryError,
                        c10::str("CUDA out of memory. Tried to allocate ", format_size(size),
                                 " on GPU ", static_cast<int>(index), ", where PyTorch has ",
                                 format_size(allocated), " allocated. ", reason, "."));
    }

    void tell_profiler(void *ptr, int64_t change, DeviceIndex index) {
        if (!c10::memoryProfilingEnabled())
            return;
        const Heap &heap = device(index).heap;
        c10::reportMemoryUsageToProfiler(ptr, change, ledger_.allocated_bytes(index),
                                         heap.stats().leased, heap.device());
    }

    // Each of gpucache's blocks is shown as a segment of its own.
    SnapshotInfo completed(SnapshotInfo snapshot, MempoolId_t pool) override {
        if (pool != MempoolId_t{0, 0})
            return snapshot;
        for (const auto &[ptr, block] : ledger_.blocks_of(Owner::HEAP)) {
            SegmentInfo &segment = snapshot.segments.emplace_back();
            BlockInfo &whole = segment.blocks.emplace_back();
            segment.device = block.device;
            segment.address = reinterpret_cast<size_t>(ptr);
            segment.stream = block.stream;
            segment.is_large = block.is_large();
            segment.total_size = segment.allocated_size = segment.active_size = block.size();
            segment.requested_size = whole.requested_size = block.requested;
            whole.size = block.size();
            whole.allocated = whole.active = true;
        }
        std::sort(snapshot.segments.begin(), snapshot.segments.end(),
                  [](const SegmentInfo &a, const SegmentInfo &b) { return a.address < b.address; });
        return snapshot;
    }

    const std::string options_;
    Ledger ledger_;
    Exports exports_;
    std::vector<std::unique_ptr<Device>> devices_; // filled when CUDA is initialized
    std::mutex observers_mutex_;
    std::vector<OutOfMemoryObserver> observers_;
    std::atomic<bool> is_caching_{true};
    bool is_forked_ = false;
};

} // namespace gpucache_torch
