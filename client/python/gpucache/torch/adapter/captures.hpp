// Tells gpucache of one device's graph captures, so that its threads and its misses keep clear of
// them, and holds back the ordinary blocks that a graph may still use.
#pragma once

#include <map>
#include <thread>

#include "heap.hpp"

namespace gpucache_torch {

// Also true when CUDA cannot say, as for a capture that has failed but has not been ended.
inline bool may_be_capturing(cudaStream_t stream) {
    cudaStreamCaptureStatus status{};
    if (cudaStreamIsCapturing(stream, &status) == cudaSuccess)
        return status != cudaStreamCaptureStatusNone;
    (void)cudaGetLastError();
    return true;
}

class Captures {
  public:
    explicit Captures(Heap &heap) : heap_(heap) {
    }

    bool is_under_way() const {
        return is_under_way_;
    }

    // `serial` is that of the newest block.
    void begin(cudaStream_t stream, uint64_t serial) {
        const std::lock_guard lock(mutex_);
        if (!beginners_.count(stream)) {
            const c10::DeviceGuard guard(heap_.device());
            check(gpucache_capture_begin(stream, &graph_));
        }
        beginners_[stream] = std::this_thread::get_id();
        last_serials_[stream] = serial;
        is_under_way_ = may_hold_ = true;
    }

    // Ends the captures whose streams have left them. PyTorch does not report the end of a capture
    // that failed, and reports ends within one that goes on, so CUDA is asked. Another thread's may
    // be about to begin, so it counts only if PyTorch has just reported an end on `ended`.
    void end_finished(std::optional<cudaStream_t> ended = std::nullopt) {
        if (!is_under_way_)
            return;
        const std::lock_guard lock(mutex_);
        for (auto capture = beginners_.begin(); capture != beginners_.end();) {
            const auto [stream, thread] = *capture;
            const bool is_over = (thread == std::this_thread::get_id() || stream == ended) &&
                                 !may_be_capturing(stream);
            if (is_over)
                gpucache_capture_end(stream);
            capture = is_over ? beginners_.erase(capture) : std::next(capture);
        }
        is_under_way_ = !beginners_.empty();
    }

    // A graph may use a block that its stream had before the capture, as it does cuBLAS's
    // workspace, and PyTorch may free that block while the graph lives. In PyTorch's own cache it
    // would lie untouched until empty_cache(). Here it could go to another process, so it is held.
    bool hold(void *ptr, const Block &block) {
        if (!may_hold_ || !block.stream)
            return false;
        const std::lock_guard lock(mutex_);
        const auto last = last_serials_.find(block.stream);
        if (last == last_serials_.end() || block.serial > last->second)
            return false;
        held_.push_back(ptr);
        return true;
    }

    // Gives up what is held, here and in gpucache. Returns whether there may have been anything.
    bool let_go(bool are_graphs_gone) {
        std::unique_lock lock(mutex_);
        if (is_under_way_)
            return false;
        if (are_graphs_gone) {
            last_serials_.clear();
            may_hold_ = false;
        }
        const std::vector<void *> held = std::exchange(held_, {});
        // This is refused while another device captures, and is then left for the next time.
        const bool is_released = graph_ && gpucache_graph_release(graph_, GPUCACHE_STREAM_ANY) == 0;
        if (is_released)
            graph_ = 0;
        lock.unlock();
        for (void *ptr : held)
            heap_.free_on(ptr, GPUCACHE_STREAM_ANY);
        return is_released || !held.empty();
    }

  private:
    Heap &heap_;
    std::mutex mutex_;
    std::map<cudaStream_t, std::thread::id> beginners_; // of the captures under way
    std::map<cudaStream_t, uint64_t> last_serials_;     // at each stream's latest capture
    std::vector<void *> held_;
    gpucache_graph graph_ = 0; // has what gpucache could not fence during a capture
    std::atomic<bool> is_under_way_{false}, may_hold_{false};
};

} // namespace gpucache_torch
