/* Pools. Part of gpucache.hpp. */
#ifndef GPUCACHE_POOL_HPP
#define GPUCACHE_POOL_HPP

#include <cstddef>
#include <cstdio>
#include <exception>
#include <initializer_list>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include "error.hpp"
#include "stream.hpp"

namespace gpucache {

class pool;

struct live_block {
    void *ptr;
    std::size_t bytes;
    std::string label;
};

/* A pool that is owned elsewhere. Each function is the gpucache_pool_ function of a like name. */
class pool_ref {
  public:
    GPUCACHE_HOST_DEVICE_ explicit pool_ref(gpucache_pool *handle) noexcept : handle_(handle) {
    }
    pool_ref(const pool &&) = delete; /* it would dangle */

    GPUCACHE_HOST_DEVICE_ gpucache_pool *get() const noexcept {
        return handle_;
    }

    [[nodiscard]] void *allocate(std::size_t bytes, stream_view stream = {},
                                 std::size_t alignment = 0, const char *label = nullptr) const {
        void *ptr = nullptr;
        const int code =
            (gpucache_pool_alloc_ex)(handle_, &ptr, bytes, stream.get(), alignment, label);
        if (code < 0)
            throw detail::thrown<std::bad_alloc>({}, code, gpucache_last_error());
        return ptr;
    }
    void free(void *ptr, stream_view stream = stream_view::of_alloc()) const {
        check((gpucache_pool_free)(handle_, ptr, stream.get()));
    }
    void free_after(void *ptr, stream_view stream, const gpucache_event *events,
                    std::size_t count) const {
        check((gpucache_pool_free_after)(handle_, ptr, stream.get(), events, count));
    }
    void free_after(void *ptr, stream_view stream,
                    std::initializer_list<gpucache_event> events) const {
        free_after(ptr, stream, events.begin(), events.size());
    }
    /* free() for destructors. */
    void deallocate(void *ptr, stream_view stream = stream_view::of_alloc()) const noexcept {
        detail::report((gpucache_pool_free)(handle_, ptr, stream.get()), "freeing a block");
    }

    void set(const char *options) const {
        check(gpucache_pool_set(handle_, options));
    }
    void trim() const {
        check(gpucache_pool_trim(handle_));
    }
    void sleep() const {
        check(gpucache_pool_sleep(handle_));
    }
    void wake() const {
        check(gpucache_pool_wake(handle_));
    }
    void verify() const {
        check(gpucache_pool_verify(handle_));
    }
    void reset_peaks() const {
        check(gpucache_pool_reset_peaks(handle_));
    }

    gpucache_stats stats() const {
        gpucache_stats result{};
        result.size = sizeof result;
        check(gpucache_pool_stats(handle_, &result));
        return result;
    }

    /* The live blocks, in order of address. */
    std::vector<live_block> blocks() const {
        struct listing {
            std::vector<live_block> found;
            std::exception_ptr failure; /* it must not unwind through the library */
        } list;
        const auto visit = [](const gpucache_block *block, void *context) noexcept {
            auto &into = *static_cast<listing *>(context);
            try {
                into.found.push_back({block->ptr, block->bytes, block->label});
            } catch (...) {
                into.failure = std::current_exception();
            }
        };
        check(gpucache_pool_blocks(handle_, visit, &list));
        if (list.failure)
            std::rethrow_exception(list.failure);
        return std::move(list.found);
    }

    void print_stats(std::FILE *out = nullptr, const gpucache_print *how = nullptr) const {
        check(gpucache_pool_print_stats(handle_, out, how));
    }
    void print_blocks(std::FILE *out = nullptr) const {
        check(gpucache_pool_print_blocks(handle_, out));
    }
    void print_settings(std::FILE *out = nullptr) const {
        check(gpucache_pool_print_settings(handle_, out));
    }

  protected:
    gpucache_pool *handle_;
};

/* Owns a pool. Moving it leaves its buffers, allocators and references valid. */
class pool : public pool_ref {
  public:
    pool() noexcept : pool_ref(nullptr) {
    }
    explicit pool(const char *memory, const char *options = nullptr) : pool_ref(nullptr) {
        check(gpucache_pool_open(&handle_, memory, options));
    }
    explicit pool(const std::string &memory, const std::string &options = {})
        : pool(memory.c_str(), options.c_str()) {
    }
    /* `source.size` is filled in here. Its functions must not throw. */
    explicit pool(gpucache_source source, const char *options = nullptr) : pool_ref(nullptr) {
        source.size = sizeof source;
        check(gpucache_pool_open_custom(&handle_, &source, options));
    }

    pool(pool &&other) noexcept : pool_ref(other.release()) {
    }
    pool &operator=(pool &&other) noexcept {
        pool taken(std::move(other));
        std::swap(handle_, taken.handle_);
        return *this;
    }
    ~pool() {
        detail::report(gpucache_pool_close(handle_), "closing a pool");
    }

    explicit operator bool() const noexcept {
        return handle_ != nullptr;
    }
    /* Closes it now. If that throws, it stays open. */
    void close() {
        check(gpucache_pool_close(handle_));
        handle_ = nullptr;
    }
    /* Leaves it to the caller to close. */
    [[nodiscard]] gpucache_pool *release() noexcept {
        return std::exchange(handle_, nullptr);
    }
};

/* The pool behind gpucache_malloc() on the device that is current now. */
inline pool_ref default_pool() {
    gpucache_pool *handle = nullptr;
    check(gpucache_default_pool(&handle));
    return pool_ref(handle);
}

/* Says how a live block of any pool sleeps. */
inline void mark(void *ptr, gpucache_tag tag) {
    check(gpucache_mark(ptr, tag));
}

/* Over all of this process's pools of one memory. */
inline gpucache_stats memory_stats(const char *memory) {
    gpucache_stats result{};
    result.size = sizeof result;
    check(gpucache_memory_stats(memory, &result));
    return result;
}

} // namespace gpucache

#endif
