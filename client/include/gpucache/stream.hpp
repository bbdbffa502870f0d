/* Streams as arguments. Part of gpucache.hpp. */
#ifndef GPUCACHE_STREAM_HPP
#define GPUCACHE_STREAM_HPP

#include <type_traits>
#include <utility>

#include "../gpucache.h"

#ifdef __CUDACC__
#define GPUCACHE_HOST_DEVICE_ __host__ __device__
#else
#define GPUCACHE_HOST_DEVICE_
#endif

#if defined(CUDA_API_PER_THREAD_DEFAULT_STREAM) || defined(__CUDA_API_PER_THREAD_DEFAULT_STREAM)
#define GPUCACHE_PER_THREAD_ true
#else
#define GPUCACHE_PER_THREAD_ false
#endif

namespace gpucache {

/* A stream argument: a cudaStream_t, a cuda::stream_ref, or one of the two below.
 *
 * What stream 0 means depends on how the caller was compiled, while the linker keeps one copy of
 * each inline function. So 0 is translated here, by a constructor that has a symbol for each
 * meaning, and the other headers bypass the macros of gpucache.h with parentheses. */
class stream_view {
  public:
    template <bool PerThread = GPUCACHE_PER_THREAD_>
    GPUCACHE_HOST_DEVICE_ stream_view(gpucache_stream stream = nullptr) noexcept
        : handle_(PerThread && !stream ? reinterpret_cast<gpucache_stream>(2) : stream) {
    }
    template <class Wrapper, bool PerThread = GPUCACHE_PER_THREAD_,
              std::enable_if_t<
                  std::is_same_v<decltype(std::declval<const Wrapper &>().get()), gpucache_stream>,
                  int> = 0>
    stream_view(const Wrapper &stream) noexcept : stream_view(stream.get()) {
    }

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wold-style-cast"
    static stream_view any() noexcept {
        return GPUCACHE_STREAM_ANY;
    }
    static stream_view of_alloc() noexcept {
        return GPUCACHE_STREAM_OF_ALLOC;
    }
#pragma GCC diagnostic pop

    GPUCACHE_HOST_DEVICE_ gpucache_stream get() const noexcept {
        return handle_;
    }

  private:
    gpucache_stream handle_;
};

namespace detail {

/* The stream on which to free what was allocated on this one. It is not named again, because
 * another thread or another current device would give a default stream another meaning. */
inline stream_view freeing_stream(stream_view allocated_on) noexcept {
    return allocated_on.get() == stream_view::any().get() ? allocated_on : stream_view::of_alloc();
}

} // namespace detail

} // namespace gpucache

#endif
