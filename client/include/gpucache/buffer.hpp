/* A block with an owner. Part of gpucache.hpp. */
#ifndef GPUCACHE_BUFFER_HPP
#define GPUCACHE_BUFFER_HPP

#include <cstddef>
#include <new>
#include <type_traits>
#include <utility>

#include "pool.hpp"

namespace gpucache {

/* Owns a block of `size()` elements, which it neither initializes nor touches. It is freed on the
 * stream that it was allocated on, which must then still exist, unless set_stream() names another.
 */
template <class T = std::byte> class buffer {
    static_assert(std::is_trivially_destructible_v<T>, "a buffer runs no destructors");

  public:
    using value_type = T;

    buffer() noexcept = default;
    buffer(pool_ref from, std::size_t count, stream_view stream = {}, const char *label = nullptr)
        : buffer(from, count, stream, std::align_val_t{alignof(T)}, label) {
    }
    buffer(pool_ref from, std::size_t count, stream_view stream, std::align_val_t alignment,
           const char *label = nullptr)
        : pool_(from), free_on_(detail::freeing_stream(stream)), size_(count) {
        const auto asked = static_cast<std::size_t>(alignment);
        data_ = static_cast<T *>(from.allocate(detail::bytes_of<T>(count), stream,
                                               asked > alignof(T) ? asked : alignof(T), label));
    }

    buffer(buffer &&other) noexcept {
        swap(other);
    }
    buffer &operator=(buffer &&other) noexcept {
        buffer(std::move(other)).swap(*this);
        return *this;
    }
    ~buffer() {
        if (data_)
            pool_.deallocate(data_, free_on_);
    }

    T *data() noexcept {
        return data_;
    }
    const T *data() const noexcept {
        return data_;
    }
    std::size_t size() const noexcept {
        return size_;
    }
    std::size_t size_bytes() const noexcept {
        return size_ * sizeof(T);
    }
    bool empty() const noexcept {
        return size_ == 0;
    }

    /* Has it freed on `stream`, which must be ordered after all earlier uses. */
    void set_stream(stream_view stream) noexcept {
        free_on_ = stream;
    }
    /* Says that `stream` uses it too; see gpucache_record_stream(). */
    void record_stream(stream_view stream) const {
        if (data_)
            check((gpucache_record_stream)(data_, stream.get()));
    }

    /* Frees it now, and throws what the destructor would only print. It is empty either way. */
    void reset() {
        if (T *block = release())
            pool_.free(block, free_on_);
    }
    /* Leaves the block to the caller to free. */
    [[nodiscard]] T *release() noexcept {
        size_ = 0;
        return std::exchange(data_, nullptr);
    }
    void swap(buffer &other) noexcept {
        std::swap(pool_, other.pool_);
        std::swap(free_on_, other.free_on_);
        std::swap(size_, other.size_);
        std::swap(data_, other.data_);
    }

  private:
    pool_ref pool_{nullptr};
    stream_view free_on_ = stream_view::of_alloc();
    std::size_t size_ = 0;
    T *data_ = nullptr;
};

} // namespace gpucache

#endif
