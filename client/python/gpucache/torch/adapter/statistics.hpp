// One device's figures in the form of torch.cuda.memory_stats().
#pragma once

#include "private_pools.hpp"

namespace gpucache_torch {

class Statistics {
  public:
    Statistics(CUDAAllocator &native, Ledger &ledger, Heap &heap, SegmentSource &source)
        : native_(native), ledger_(ledger), heap_(heap), source_(source),
          device_(heap.device().index()) {
    }

    DeviceStats get() {
        DeviceStats stats = native_.getDeviceStats(device_);
        const gpucache_stats heap = heap_.stats();
        // What PyTorch's allocator has from anywhere but gpucache.
        const int64_t other_bytes = excess(stats.reserved_bytes, source_.bytes());
        const int64_t other_segments = excess(stats.segment, source_.count());

        const Counts counts = ledger_.with_counts(device_, [](Counts &counts) { return counts; });
        stats.allocation = stats.active = counts.blocks;
        stats.allocated_bytes = stats.active_bytes = counts.bytes;
        stats.requested_bytes = counts.requested;
        stats.num_ooms += counts.failures;

        const std::lock_guard lock(mutex_);
        reserved_.peak = std::max(reserved_.peak, signed_(heap.peak_leased) + other_bytes);
        stats.reserved_bytes = sample(reserved_, signed_(heap.leased) + other_bytes);
        stats.segment = sample(segments_, signed_(heap.segments) + other_segments);
        stats.inactive_split_bytes =
            sample(stranded_, std::max<int64_t>(signed_(heap.free) - signed_(heap.idle), 0) +
                                  stats.inactive_split_bytes[ALL_SIZES].current);
        stats.num_device_alloc = signed_(heap.leases - leases_at_reset_);
        stats.num_device_free = signed_(heap.leases - heap.segments - returns_at_reset_);
        return stats;
    }

    void reset_peaks() {
        native_.resetPeakStats(device_);
        heap_.reset_peaks();
        reset(&Stat::reset_peak);
    }

    void reset_sums() {
        native_.resetAccumulatedStats(device_);
        reset(&Stat::reset_accumulated);
        ledger_.with_counts(device_, [](Counts &counts) { counts.failures = 0; });
        const gpucache_stats heap = heap_.stats();
        const std::lock_guard lock(mutex_);
        leases_at_reset_ = heap.leases;
        returns_at_reset_ = heap.leases - heap.segments;
    }

  private:
    static int64_t signed_(uint64_t value) {
        return static_cast<int64_t>(value);
    }

    static int64_t excess(const StatArray &stats, size_t part) {
        return std::max<int64_t>(stats[ALL_SIZES].current - signed_(part), 0);
    }

    // Segments come and go on gpucache's threads, so their sums follow what queries see. They are
    // not sorted into small and large.
    static StatArray sample(Stat &stat, int64_t now) {
        if (now >= stat.current)
            stat.increase(now - stat.current);
        else
            stat.decrease(stat.current - now);
        StatArray stats{};
        stats[ALL_SIZES] = stats[LARGE_SIZES] = stat;
        return stats;
    }

    void reset(void (Stat::*how)()) {
        get(); // so that the samples are of now
        ledger_.with_counts(device_, [how](Counts &counts) {
            for (StatArray *stats : {&counts.blocks, &counts.bytes, &counts.requested})
                for (Stat &stat : *stats)
                    (stat.*how)();
        });
        const std::lock_guard lock(mutex_);
        for (Stat *stat : {&reserved_, &segments_, &stranded_})
            (stat->*how)();
    }

    CUDAAllocator &native_;
    Ledger &ledger_;
    Heap &heap_;
    SegmentSource &source_;
    const DeviceIndex device_;
    std::mutex mutex_;
    Stat reserved_, segments_, stranded_;
    uint64_t leases_at_reset_ = 0, returns_at_reset_ = 0;
};

} // namespace gpucache_torch
