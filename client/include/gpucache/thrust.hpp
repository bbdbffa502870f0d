/* An allocator for Thrust. Part of gpucache.hpp. */
#ifndef GPUCACHE_THRUST_HPP
#define GPUCACHE_THRUST_HPP

#include <cstddef>
#include <thrust/device_ptr.h>
#include <thrust/device_reference.h>
#include <type_traits>

#include "allocator.hpp"

namespace gpucache {

/* For thrust::device_vector<T, thrust_allocator<T>>, and for the temporary storage of algorithms:
 * thrust::cuda::par(thrust_allocator<char>(pool, stream)).on(stream).
 *
 * A vector fills and copies its elements on the default stream, whatever its allocator. So give it
 * the default stream, a stream that synchronizes with that, or stream_view::any(). */
template <class T> class thrust_allocator {
  public:
    using value_type = T;
    using pointer = thrust::device_ptr<T>;
    using const_pointer = thrust::device_ptr<const T>;
    using reference = thrust::device_reference<T>;
    using const_reference = thrust::device_reference<const T>;
    using size_type = std::size_t;
    using difference_type = std::ptrdiff_t;
    using propagate_on_container_move_assignment = std::true_type;
    using propagate_on_container_swap = std::true_type;
    template <class U> struct rebind { using other = thrust_allocator<U>; };

    /* These two use the default pool of the device that is current at each allocation. */
    GPUCACHE_HOST_DEVICE_ thrust_allocator() noexcept : thrust_allocator(stream_view()) {
    }
    GPUCACHE_HOST_DEVICE_ explicit thrust_allocator(stream_view stream) noexcept
        : pool_(nullptr), stream_(stream), has_pool_(false) {
    }
    GPUCACHE_HOST_DEVICE_ thrust_allocator(pool_ref from, stream_view stream = {}) noexcept
        : pool_(from), stream_(stream), has_pool_(true) {
    }
    template <class U>
    GPUCACHE_HOST_DEVICE_ thrust_allocator(const thrust_allocator<U> &other) noexcept
        : pool_(other.pool_), stream_(other.stream_), has_pool_(other.has_pool_) {
    }

    [[nodiscard]] pointer allocate(size_type count) const {
        return pointer(allocator<T>(has_pool_ ? pool_ : default_pool(), stream_).allocate(count));
    }
    void deallocate(pointer ptr, size_type) const noexcept {
        const stream_view stream = detail::freeing_stream(stream_);
        if (has_pool_)
            pool_.deallocate(ptr.get(), stream);
        else
            detail::report((gpucache_free)(ptr.get(), stream.get()), "freeing a block");
    }

    template <class U>
    GPUCACHE_HOST_DEVICE_ bool operator==(const thrust_allocator<U> &other) const noexcept {
        return has_pool_ == other.has_pool_ && pool_.get() == other.pool_.get() &&
               stream_.get() == other.stream_.get();
    }
    template <class U>
    GPUCACHE_HOST_DEVICE_ bool operator!=(const thrust_allocator<U> &other) const noexcept {
        return !(*this == other);
    }

  private:
    template <class> friend class thrust_allocator;
    pool_ref pool_;
    stream_view stream_;
    bool has_pool_;
};

} // namespace gpucache

#endif
