// Drives the installed allocator as the rest of PyTorch does, with kernels that the simulator runs.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <gpucache.h>

#include <thread>

#include "tests/cudasim/cudasim.h"
#include "tests/gpu/kernels.h"
extern "C" {
#define _Noreturn [[noreturn]]
#include "tests/support/runner.h"
#include "tests/support/sandbox.h"
}

namespace caching = c10::cuda::CUDACachingAllocator;
using c10::DataPtr;
using c10::MempoolId_t;
using c10::cuda::CUDAStream;
using c10::cuda::getDefaultCUDAStream;
using c10::cuda::getStreamFromPool;

constexpr size_t MiB = size_t{1} << 20;
constexpr size_t CAPACITY = 256 * MiB;

inline DataPtr allocate(size_t size, CUDAStream stream = getDefaultCUDAStream()) {
    const c10::cuda::CUDAStreamGuard guard(stream);
    return c10::GetAllocator(c10::kCUDA)->allocate(size);
}

// The text of what the action throws, or "".
template <class Error, class Action> std::string thrown(Action action) {
    try {
        action();
    } catch (const Error &error) {
        return error.what_without_backtrace();
    }
    return "";
}

inline bool fits(size_t size) {
    return thrown<c10::OutOfMemoryError>([size] { allocate(size); }).empty();
}

inline gpucache_stats library_stats() {
    gpucache_stats stats{};
    stats.size = sizeof stats;
    CHECK_EQ(gpucache_memory_stats("cuda:0", &stats), 0);
    return stats;
}

inline int64_t allocated() {
    return caching::getDeviceStats(0).allocated_bytes[0].current;
}

inline int64_t reserved() {
    return caching::getDeviceStats(0).reserved_bytes[0].current;
}

inline uint32_t *mismatches, *gate;

// These use a block's first MiB.
inline void fill(const DataPtr &block, uint32_t pattern, cudaStream_t stream) {
    CHECK_EQ(kernel_fill(block.get(), MiB, MiB / 4, pattern, stream), cudaSuccess);
}

inline void expect(const DataPtr &block, uint32_t pattern, cudaStream_t stream) {
    CHECK_EQ(kernel_check(block.get(), MiB, MiB / 4, pattern, mismatches, stream), cudaSuccess);
}

// While it lives, the stream's later work stays pending.
struct Stall {
    explicit Stall(cudaStream_t stream) {
        CHECK_EQ(kernel_gate(gate, 30000, stream), cudaSuccess);
    }
    ~Stall() {
        CU_ASSERT(kernel_gate_open(gate));
        CHECK_EQ(cudaDeviceSynchronize(), cudaSuccess);
        kernel_gate_close(gate);
    }
};

inline void order_after(cudaStream_t waiter, cudaStream_t first) {
    const c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
    cudaEvent_t event{};
    CHECK_EQ(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), cudaSuccess);
    CHECK_EQ(cudaEventRecord(event, first), cudaSuccess);
    CHECK_EQ(cudaStreamWaitEvent(waiter, event, 0), cudaSuccess);
    CHECK_EQ(cudaEventDestroy(event), cudaSuccess);
}

inline MempoolId_t new_pool() {
    static c10::CaptureId_t last;
    return {++last, 0};
}

// Makes the calls that at::cuda::CUDAGraph makes, in their order.
class Graph {
  public:
    // Begins the capture.
    explicit Graph(CUDAStream stream, MempoolId_t pool = new_pool()) : pool(pool), stream_(stream) {
        const c10::cuda::CUDAStreamGuard guard(stream);
        caching::beginAllocateToPool(0, pool, [id = id_](cudaStream_t other) {
            return *id != 0 && capture_of(other) == *id;
        });
        CHECK_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
#if GPUCACHE_TORCH_VERSION >= 213
        caching::markCaptureBegin(0);
#endif
        *id_ = capture_of(stream);
    }

    cudaError_t end() {
        const c10::cuda::CUDAStreamGuard guard(stream_);
        cudaGraph_t graph{};
        const cudaError_t status = cudaStreamEndCapture(stream_, &graph);
#if GPUCACHE_TORCH_VERSION >= 213
        caching::markCaptureEnd(0);
#endif
        if (status != cudaSuccess) // PyTorch throws here, and tells the allocator nothing
            return cudaGetLastError();
        caching::endAllocateToPool(0, pool);
        CHECK_EQ(cudaGraphInstantiate(&executable_, graph, 0), cudaSuccess);
        return cudaGraphDestroy(graph);
    }

    void replay() {
        CHECK_EQ(cudaGraphLaunch(executable_, nullptr), cudaSuccess);
    }

    ~Graph() {
        if (!executable_)
            return;
        caching::releasePool(0, pool);
        CHECK_EQ(cudaGraphExecDestroy(executable_), cudaSuccess);
    }

    const MempoolId_t pool;

  private:
    static unsigned long long capture_of(cudaStream_t stream) {
        cudaStreamCaptureStatus status{};
        unsigned long long id = 0;
        CHECK_EQ(cudaStreamGetCaptureInfo(stream, &status, &id), cudaSuccess);
        return status == cudaStreamCaptureStatusActive ? id : 0;
    }

    const CUDAStream stream_;
    const std::shared_ptr<unsigned long long> id_ = std::make_shared<unsigned long long>();
    cudaGraphExec_t executable_ = nullptr;
};
