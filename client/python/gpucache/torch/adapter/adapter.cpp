// What Python calls, through ctypes. Those that can fail return NULL, or the reason, which is valid
// until the thread's next call.
#include <pthread.h>

#include "allocator.hpp"

using gpucache_torch::Allocator;
using gpucache_torch::Interruptible;

namespace {

template <typename Work> const char *reason_of_failure(Work work) noexcept {
    static thread_local std::string reason;
    try {
        work();
        return nullptr;
    } catch (const c10::Error &error) {
        reason = error.what_without_backtrace();
    } catch (const std::exception &error) {
        reason = error.what();
    }
    return reason.c_str();
}

void install(const char *options, Interruptible::ShouldStop should_stop) {
    namespace caching = c10::cuda::CUDACachingAllocator;
    caching::CUDAAllocator &native = *caching::get();
    TORCH_CHECK(
        native.name() == "native", "PyTorch already uses the allocator \"", native.name(),
        "\"; remove the backend from PYTORCH_ALLOC_CONF and PYTORCH_CUDA_ALLOC_CONF, and do "
        "not call change_current_allocator()");
    TORCH_CHECK(!native.initialized(), "PyTorch has already initialized CUDA; call "
                                       "gpucache.torch.install() before anything uses the GPU");
    gpucache_torch::check(Interruptible::install(should_stop));
    Allocator::instance = new Allocator(native, options);
    pthread_atfork(nullptr, nullptr, [] { Allocator::instance->after_fork_in_child(); });
    caching::allocator.store(Allocator::instance);
    // torch.accelerator looks here. From 2.12, PyTorch's own has a priority above the default.
    c10::SetAllocator(c10::kCUDA, Allocator::instance, UINT8_MAX);
}

} // namespace

#pragma GCC visibility push(default)
extern "C" {

// Makes no CUDA call. `should_stop` is null, or gpucache_set_interrupt()'s function for the waits
// that are not PyTorch's.
const char *gpucache_torch_install(const char *options, Interruptible::ShouldStop should_stop) {
    return reason_of_failure([=] { install(options, should_stop); });
}

const char *gpucache_torch_available(int device, size_t *available, size_t *total) {
    return reason_of_failure([=] {
        const auto index = static_cast<c10::DeviceIndex>(device);
        TORCH_CHECK(index == device, "Invalid device argument ", device);
        std::tie(*available, *total) = Allocator::instance->available(index);
    });
}

// One of PyTorch's own streams, which are never destroyed.
const char *gpucache_torch_note_stream(int device, cudaStream_t stream) {
    return reason_of_failure(
        [=] { Allocator::instance->note_stream(static_cast<c10::DeviceIndex>(device), stream); });
}

const char *gpucache_torch_sleep() {
    return reason_of_failure([] { Allocator::instance->sleep(); });
}

// A wait can end in several ways, so gpucache's result is given too.
const char *gpucache_torch_wake(int *result) {
    return reason_of_failure([=] { *result = Allocator::instance->wake(); });
}

const char *gpucache_torch_mark(void *ptr, gpucache_tag tag) {
    return reason_of_failure([=] { Allocator::instance->mark(ptr, tag); });
}

// For the calling thread. Returns what it was before.
bool gpucache_torch_bypass(bool is_on) {
    return std::exchange(Allocator::is_bypassed, is_on);
}
}
#pragma GCC visibility pop
