// Sending tensors to other processes, in the form that PyTorch's own allocator reads there.
//
// PyTorch keeps a sent block alive until the receiver has closed it, so it is neither reused nor
// freed meanwhile.
#pragma once

#include <unistd.h>

#include <unordered_map>

#include "heap.hpp"

namespace gpucache_torch {

class Exports {
  public:
    explicit Exports(CUDAAllocator &native) : native_(native) {
    }

    // The block lies in gpucache's memory.
    ShareableHandle share(void *ptr, const Block &block) {
        const std::lock_guard turn(sharing_);
        Export &sent = export_of(ptr);
        if (!sent.descriptors.empty())
            return sent.pages;
        gpucache_segment segment{};
        segment.size = sizeof segment;
        const int result = gpucache_export(ptr, &segment);
        if (result == -ENODEV)
            return share_copy(sent, ptr, block);
        check(result);
        const ptrdiff_t offset = static_cast<char *>(ptr) - static_cast<char *>(segment.base);
        if (segment.descriptor < 0)
            return {offset, header('c') + bytes_of(segment.handle)};
        sent.descriptors = descriptors_from(segment, offset + block.size());
        return sent.pages = {offset, describe_pages(segment.bytes, sent.descriptors)};
    }

    // The block is being freed.
    void forget(void *ptr) {
        if (!is_used_.load(std::memory_order_relaxed))
            return;
        std::unique_lock lock(mutex_);
        const auto sent = exports_.extract(ptr);
        lock.unlock(); // before a copy is freed
    }

  private:
    struct Descriptor {
        explicit Descriptor(int given) : number(given) {
        }

        Descriptor(Descriptor &&other) noexcept : number(std::exchange(other.number, -1)) {
        }

        ~Descriptor() {
            if (number >= 0)
                close(number);
        }

        int number;
    };

    struct Export {
        std::vector<Descriptor> descriptors; // which the receiver takes from this process
        ShareableHandle pages{};
        c10::DataPtr copy;
    };

    Export &export_of(void *ptr) {
        const std::lock_guard lock(mutex_);
        is_used_ = true;
        return exports_[ptr];
    }

    template <typename Value> static std::string bytes_of(const Value &value) {
        return {reinterpret_cast<const char *>(&value), sizeof value};
    }

    // The kind is 'c' for cudaMalloc's memory, or 'e' for an expandable segment.
    static std::string header(char kind) {
        return {TORCH_SINCE(13) ? 3 : 2, kind};
    }

    // Of that segment and those that follow it, up to `end` bytes from its base.
    static std::vector<Descriptor> descriptors_from(gpucache_segment segment, size_t end) {
        std::vector<Descriptor> descriptors;
        descriptors.emplace_back(segment.descriptor);
        while (descriptors.size() * segment.bytes < end) {
            check(gpucache_export(static_cast<char *>(segment.base) + segment.bytes, &segment));
            descriptors.emplace_back(segment.descriptor);
        }
        return descriptors;
    }

    static std::string describe_pages(size_t page_size, const std::vector<Descriptor> &pages) {
        constexpr int padding = 0, by_descriptor = 1;
        std::string text = header('e') + bytes_of(getpid()) + bytes_of(padding) +
                           bytes_of(page_size) + bytes_of(pages.size());
        if (TORCH_SINCE(13))
            text += bytes_of(by_descriptor) + bytes_of(padding);
        for (const Descriptor &page : pages)
            text += bytes_of(page.number);
        return text;
    }

    // PyTorch makes the receiver wait for the current stream.
    ShareableHandle share_copy(Export &sent, void *ptr, const Block &block) {
        TORCH_WARN_ONCE("The gpucache daemon that this tensor's memory came from has gone, so the "
                        "other process gets a copy. To share later writes too, send a clone().");
        const c10::DeviceGuard guard(c10::Device(c10::kCUDA, block.device));
        if (!sent.copy)
            sent.copy = native_.allocate(block.size());
        C10_CUDA_CHECK(cudaMemcpyAsync(sent.copy.get(), ptr, block.size(), cudaMemcpyDeviceToDevice,
                                       c10::cuda::getCurrentCUDAStream()));
        return native_.shareIpcHandle(sent.copy.get());
    }

    CUDAAllocator &native_;
    // PyTorch's allocator may free a tensor with its lock held, so it is not called under the
    // second.
    std::mutex sharing_, mutex_;
    std::unordered_map<void *, Export> exports_;
    std::atomic<bool> is_used_{false};
};

} // namespace gpucache_torch
