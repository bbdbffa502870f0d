// The live blocks of all devices, and their counts. A deleter gets only an address, so this is how
// it learns the device, the stream and who must take the block back.
#pragma once

#include <c10/util/flat_hash_map.h>

#include <mutex>
#include <optional>

#include "forwarder.hpp"

namespace gpucache_torch {

using c10::CachingAllocator::Stat;
using c10::CachingAllocator::StatArray;
using c10::CachingAllocator::StatType;

constexpr auto ALL_SIZES = static_cast<size_t>(StatType::AGGREGATE);
constexpr auto SMALL_SIZES = static_cast<size_t>(StatType::SMALL_POOL);
constexpr auto LARGE_SIZES = static_cast<size_t>(StatType::LARGE_POOL);

enum class Owner : uint8_t {
    HEAP,         // gpucache
    PRIVATE_POOL, // PyTorch's allocator, for a graph or a MemPool
    BYPASS,       // PyTorch's allocator, at the program's wish
};

struct Block {
    size_t requested = 0;
    cudaStream_t stream = nullptr;
    uint64_t serial = 0; // rises with each allocation
    DeviceIndex device = 0;
    Owner owner = Owner::HEAP;
    bool is_stream_external = false;
    std::vector<CUDAStream> uses; // from record_stream()

    // PyTorch's own rounding, so that addresses are as aligned and the statistics comparable.
    size_t size() const {
        constexpr size_t unit = 512;
        return (requested + unit - 1) / unit * unit;
    }

    bool is_large() const {
        return size() > (size_t{1} << 20);
    }
};

struct Counts {
    StatArray blocks, bytes, requested;
    int64_t failures = 0;
};

class Ledger {
  public:
    using Blocks = ska::flat_hash_map<void *, Block>;

    void add(void *ptr, Block block) {
        const std::lock_guard lock(mutex_);
        count(block, [](Stat &stat, size_t amount) { stat.increase(amount); });
        block.serial = ++last_serial_;
        blocks_.emplace(ptr, std::move(block));
    }

    std::optional<Block> remove(void *ptr) {
        const std::lock_guard lock(mutex_);
        const auto found = blocks_.find(ptr);
        if (found == blocks_.end())
            return std::nullopt;
        std::optional<Block> block = std::move(found->second);
        blocks_.erase(found);
        count(*block, [](Stat &stat, size_t amount) { stat.decrease(amount); });
        return block;
    }

    // Calls `visit` on the block under the lock.
    template <typename Visit> auto with_block(void *ptr, Visit visit) {
        const std::lock_guard lock(mutex_);
        const auto found = blocks_.find(ptr);
        TORCH_CHECK(found != blocks_.end(), "invalid device pointer: ", ptr);
        return visit(found->second);
    }

    template <typename Visit> auto with_counts(DeviceIndex device, Visit visit) {
        const std::lock_guard lock(mutex_);
        return visit(counts_of(device));
    }

    size_t allocated_bytes(DeviceIndex device) {
        return with_counts(device, [](Counts &counts) { return counts.bytes[ALL_SIZES].current; });
    }

    Blocks blocks_of(Owner owner) {
        const std::lock_guard lock(mutex_);
        Blocks chosen;
        for (const auto &entry : blocks_)
            if (entry.second.owner == owner)
                chosen.insert(entry);
        return chosen;
    }

    uint64_t last_serial() {
        const std::lock_guard lock(mutex_);
        return last_serial_;
    }

  private:
    Counts &counts_of(DeviceIndex device) {
        return counts_[static_cast<uint8_t>(device)];
    }

    template <typename Change> void count(const Block &block, Change change) {
        Counts &counts = counts_of(block.device);
        for (const size_t sizes : {ALL_SIZES, block.is_large() ? LARGE_SIZES : SMALL_SIZES}) {
            change(counts.blocks[sizes], 1);
            change(counts.bytes[sizes], block.size());
            change(counts.requested[sizes], block.requested);
        }
    }

    std::mutex mutex_; // no other lock is taken under it
    Blocks blocks_;
    std::array<Counts, C10_COMPILE_TIME_MAX_GPUS> counts_;
    uint64_t last_serial_ = 0;
};

} // namespace gpucache_torch
