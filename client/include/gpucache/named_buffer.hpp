/* Memory that many processes read. Part of gpucache.hpp. */
#ifndef GPUCACHE_NAMED_BUFFER_HPP
#define GPUCACHE_NAMED_BUFFER_HPP

#include <cstddef>
#include <utility>

#include "error.hpp"
#include "stream.hpp"

namespace gpucache {

/* Owns a handle. Each function is the gpucache_buffer_ function of the same name. */
class named_buffer {
  public:
    named_buffer() noexcept = default;

    static named_buffer create(const char *memory, const char *name, std::size_t bytes,
                               const char *options = nullptr) {
        named_buffer made;
        check(gpucache_buffer_create(&made.handle_, memory, name, bytes, options));
        return made;
    }
    static named_buffer open(const char *memory, const char *name, const char *options = nullptr) {
        named_buffer opened;
        check(gpucache_buffer_open(&opened.handle_, memory, name, options));
        return opened;
    }
    /* Unless the result is_published(), the caller must allocate, fill and publish it. */
    static named_buffer acquire(const char *memory, const char *name,
                                const char *options = nullptr) {
        named_buffer acquired;
        int must_fill = 0;
        check(gpucache_buffer_acquire(&acquired.handle_, &must_fill, memory, name, options));
        return acquired;
    }
    static void remove(const char *memory, const char *name, const char *options = nullptr) {
        check(gpucache_buffer_remove(memory, name, options));
    }

    named_buffer(named_buffer &&other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {
    }
    named_buffer &operator=(named_buffer &&other) noexcept {
        named_buffer taken(std::move(other));
        std::swap(handle_, taken.handle_);
        return *this;
    }
    /* An unpublished buffer vanishes, so a writer that throws leaves nothing half written. */
    ~named_buffer() {
        detail::report(gpucache_buffer_close(handle_), "closing a named buffer");
    }

    void allocate(std::size_t bytes) const {
        check(gpucache_buffer_allocate(handle_, bytes));
    }
    void publish(const char *metadata = nullptr, stream_view stream = stream_view::any()) const {
        check((gpucache_buffer_publish)(handle_, metadata, stream.get()));
    }
    void replace(const named_buffer &copy) const {
        check(gpucache_buffer_replace(handle_, copy.handle_));
    }
    gpucache_buffer_info describe() const {
        gpucache_buffer_info info{};
        info.size = sizeof info;
        check(gpucache_buffer_describe(handle_, &info));
        return info;
    }

    void *data() const {
        return describe().ptr;
    }
    std::size_t size() const {
        return describe().bytes;
    }
    bool is_published() const {
        return describe().is_published != 0;
    }
    gpucache_buffer *get() const noexcept {
        return handle_;
    }
    explicit operator bool() const noexcept {
        return handle_ != nullptr;
    }

  private:
    gpucache_buffer *handle_ = nullptr;
};

} // namespace gpucache

#endif
