/* An allocator for the standard containers. Part of gpucache.hpp. */
#ifndef GPUCACHE_ALLOCATOR_HPP
#define GPUCACHE_ALLOCATOR_HPP

#include <cstddef>
#include <type_traits>

#include "pool.hpp"

namespace gpucache {

/* Standard containers touch their elements, so give them a pool of "host", "pinned" or managed
 * memory. A block is not reused before the work queued on the stream at its free has finished. */
template <class T> class allocator {
  public:
    using value_type = T;
    using propagate_on_container_move_assignment = std::true_type;
    using propagate_on_container_swap = std::true_type;

    allocator(pool_ref from, stream_view stream = {}) noexcept : pool_(from), stream_(stream) {
    }
    template <class U>
    allocator(const allocator<U> &other) noexcept : pool_(other.pool()), stream_(other.stream()) {
    }

    [[nodiscard]] T *allocate(std::size_t count) const {
        return static_cast<T *>(pool_.allocate(detail::bytes_of<T>(count), stream_, alignof(T)));
    }
    void deallocate(T *ptr, std::size_t) const noexcept {
        pool_.deallocate(ptr, detail::freeing_stream(stream_));
    }

    pool_ref pool() const noexcept {
        return pool_;
    }
    stream_view stream() const noexcept {
        return stream_;
    }

    /* The stream counts, or a container could adopt a block that is fenced on another one. */
    template <class U> bool operator==(const allocator<U> &other) const noexcept {
        return pool_.get() == other.pool().get() && stream_.get() == other.stream().get();
    }
    template <class U> bool operator!=(const allocator<U> &other) const noexcept {
        return !(*this == other);
    }

  private:
    pool_ref pool_;
    stream_view stream_;
};

} // namespace gpucache

#endif
