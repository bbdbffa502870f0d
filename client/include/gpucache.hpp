/* gpucache for C++17: pools, buffers and allocators over gpucache.h, which has the full contracts.
 *
 * It needs no CUDA header. Some parts do, so each is asked for with a macro:
 *
 *   GPUCACHE_WITH_THRUST   thrust_allocator
 *   GPUCACHE_WITH_CCCL     device_resource, managed_resource, pinned_resource, host_resource
 *   GPUCACHE_WITH_RMM      the same, which then throw RMM's exceptions
 *
 * Failures are thrown as gpucache::error. Destructors and the deallocate functions never throw:
 * they write the failure to stderr. A pool must outlive its buffers and its allocators' blocks.
 */
#ifndef GPUCACHE_HPP
#define GPUCACHE_HPP

#if __cplusplus < 201703L
#error "gpucache.hpp needs C++17: compile with -std=c++17, or include gpucache.h"
#endif

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <initializer_list>
#include <new>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "gpucache.h"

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

/* ---- Errors ---- */

/* Catches all that this header throws. Each is also a std::exception: a std::bad_alloc for any
 * failure to allocate, and elsewhere for a shortage; a std::bad_array_new_length for a count that
 * overflows; and otherwise a std::runtime_error. */
class error {
  public:
    virtual ~error() = default;
    /* The negative errno value, as in gpucache.h. */
    virtual int code() const noexcept = 0;
    /* What gpucache_last_error() said. */
    virtual const char *what() const noexcept = 0;
};

namespace detail {

template <class Standard> class thrown final : public Standard, public error {
  public:
    thrown(const Standard &base, int code, const char *text)
        : Standard(base), code_(code), text_(text) {
    }
    int code() const noexcept override {
        return code_;
    }
    const char *what() const noexcept override {
        return text_.what();
    }

  private:
    int code_;
    std::runtime_error text_; /* unlike a string, it is copied without throwing */
};

/* Freeing memory may cure it. */
constexpr bool is_shortage(int code) noexcept {
    return code == -ENOMEM || code == -EDQUOT || code == -EDEADLK;
}

[[noreturn]] inline void throw_last_error(int code) {
    const char *text = gpucache_last_error();
    if (is_shortage(code) || code == -E2BIG)
        throw thrown<std::bad_alloc>({}, code, text);
    throw thrown<std::runtime_error>(std::runtime_error(text), code, text);
}

inline void report(int code, const char *doing) noexcept {
    if (code < 0)
        std::fprintf(stderr, "gpucache: while %s: %s\n", doing, gpucache_last_error());
}

template <class T> std::size_t bytes_of(std::size_t count) {
    if (count > SIZE_MAX / sizeof(T)) {
        const std::string text = std::to_string(count) + " elements of " +
                                 std::to_string(sizeof(T)) + " bytes do not fit a size_t";
        throw thrown<std::bad_array_new_length>({}, -E2BIG, text.c_str());
    }
    return count * sizeof(T);
}

} // namespace detail

/* Throws if a function of gpucache.h has failed: check(gpucache_stream_attach(stream)). */
inline void check(int result) {
    if (result < 0)
        detail::throw_last_error(result);
}

/* ---- Streams ---- */

/* A stream argument: a cudaStream_t, a cuda::stream_ref, or one of the two below.
 *
 * What stream 0 means depends on how the caller was compiled, while the linker keeps one copy of
 * each inline function. So 0 is translated here, by a constructor that has a symbol for each
 * meaning, and the rest of this header bypasses the macros of gpucache.h with parentheses. */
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

/* ---- Pressure ---- */

/* A pressure callback for as long as this object lives. The function takes a gpucache_pressure &
 * and returns a size, as gpucache.h describes. If it throws, it counts as having nothing. */
template <class Function> class on_pressure {
  public:
    explicit on_pressure(Function function) : function_(std::move(function)) {
        check(gpucache_pressure_add(call, this));
    }
    on_pressure(const on_pressure &) = delete;
    on_pressure &operator=(const on_pressure &) = delete;
    /* Waits for a call that is under way. */
    ~on_pressure() {
        gpucache_pressure_remove(call, this, UINT64_MAX);
    }

  private:
    static std::size_t call(gpucache_pressure *pressure, void *self) noexcept {
        try {
            return static_cast<on_pressure *>(self)->function_(*pressure);
        } catch (...) {
            return 0;
        }
    }

    Function function_;
};

/* ---- Pools ---- */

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

/* ---- Buffers ---- */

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

/* ---- Named buffers ---- */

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

/* ---- The standard allocator ---- */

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

/* The other parts have guards of their own, so they can be asked for after a first #include. */

#if defined(GPUCACHE_WITH_THRUST) && !defined(GPUCACHE_HPP_THRUST)
#define GPUCACHE_HPP_THRUST

#include <thrust/device_ptr.h>
#include <thrust/device_reference.h>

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

#if (defined(GPUCACHE_WITH_CCCL) || defined(GPUCACHE_WITH_RMM)) && !defined(GPUCACHE_HPP_CCCL)
#define GPUCACHE_HPP_CCCL

/* CCCL 3.0 hides its resources without this. Define it yourself if you include them earlier. */
#ifndef LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#define LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#endif
#include <cuda/memory_resource>

/* The namespaces keep the linker from mixing files with RMM and files without. */
#if defined(GPUCACHE_WITH_RMM) || defined(RMM_EXPORT)
#include <rmm/error.hpp>

namespace gpucache {
inline namespace with_rmm {

/* RMM's adaptors spill and try again only after an rmm::out_of_memory. */
[[noreturn]] inline void throw_from_resource(int code) {
    const char *text = gpucache_last_error();
    if (detail::is_shortage(code) || code == -E2BIG)
        throw detail::thrown<rmm::out_of_memory>({text}, code, text);
    throw detail::thrown<rmm::bad_alloc>({text}, code, text);
}
#else
namespace gpucache {
inline namespace without_rmm {

[[noreturn]] inline void throw_from_resource(int code) {
    throw detail::thrown<std::bad_alloc>({}, code, gpucache_last_error());
}
#endif

/* A CCCL memory resource over a pool. Use the alias below that fits the pool's memory.
 *
 * The functions without a stream act like cudaMalloc() and cudaFree(): any stream may use the block
 * at once, and the free synchronizes the device. */
template <class... Properties> class basic_resource {
  public:
#if defined(CCCL_VERSION) && CCCL_VERSION >= 3002000
    using default_queries = cuda::mr::properties_list<Properties...>;
#endif

    explicit basic_resource(pool_ref from) noexcept : pool_(from) {
    }

    /* An alignment of 0 is the pool's. */
    [[nodiscard]] void *allocate(stream_view stream, std::size_t bytes,
                                 std::size_t alignment = 0) const {
        void *ptr = nullptr;
        const int code =
            (gpucache_pool_alloc_ex)(pool_.get(), &ptr, bytes, stream.get(), alignment, nullptr);
        if (code < 0)
            throw_from_resource(code);
        return ptr;
    }
    void deallocate(stream_view stream, void *ptr, std::size_t, std::size_t = 0) const noexcept {
        pool_.deallocate(ptr, stream);
    }
    [[nodiscard]] void *allocate_sync(std::size_t bytes, std::size_t alignment = 0) const {
        return allocate(stream_view::any(), bytes, alignment);
    }
    void deallocate_sync(void *ptr, std::size_t, std::size_t = 0) const noexcept {
        pool_.deallocate(ptr, stream_view::any());
    }

    /* The same four as CCCL 3.0 names them. */
    [[nodiscard]] void *allocate_async(std::size_t bytes, std::size_t alignment,
                                       stream_view stream) const {
        return allocate(stream, bytes, alignment);
    }
    void deallocate_async(void *ptr, std::size_t bytes, std::size_t alignment,
                          stream_view stream) const noexcept {
        deallocate(stream, ptr, bytes, alignment);
    }
    [[nodiscard]] void *allocate(std::size_t bytes, std::size_t alignment = 0) const {
        return allocate_sync(bytes, alignment);
    }
    void deallocate(void *ptr, std::size_t bytes, std::size_t alignment = 0) const noexcept {
        deallocate_sync(ptr, bytes, alignment);
    }

    pool_ref pool() const noexcept {
        return pool_;
    }
    bool operator==(const basic_resource &other) const noexcept {
        return pool_.get() == other.pool_.get();
    }
    bool operator!=(const basic_resource &other) const noexcept {
        return !(*this == other);
    }

    template <class Property,
              std::enable_if_t<(std::is_same_v<Property, Properties> || ...), int> = 0>
    friend constexpr void get_property(const basic_resource &, Property) noexcept {
    }

  private:
    pool_ref pool_;
};

using device_resource = basic_resource<cuda::mr::device_accessible>;
using host_resource = basic_resource<cuda::mr::host_accessible>;
using pinned_resource = basic_resource<cuda::mr::device_accessible, cuda::mr::host_accessible>;
using managed_resource = pinned_resource;

} // namespace with_rmm or without_rmm
} // namespace gpucache

#endif
