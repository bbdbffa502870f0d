/* Memory resources for CCCL and RMM. Part of gpucache.hpp. */
#ifndef GPUCACHE_CCCL_HPP
#define GPUCACHE_CCCL_HPP

#include <cstddef>
#include <type_traits>

#include "pool.hpp"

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
inline void *allocate_for_resource(pool_ref from, std::size_t bytes, stream_view stream,
                                   std::size_t alignment) {
    try {
        return from.allocate(bytes, stream, alignment);
    } catch (const error &failure) {
        const char *text = failure.what();
        if (detail::is_lack_of_room(failure.code()))
            throw detail::thrown<rmm::out_of_memory>({text}, failure.code(), text);
        throw detail::thrown<rmm::bad_alloc>({text}, failure.code(), text);
    }
}
#else
namespace gpucache {
inline namespace without_rmm {

inline void *allocate_for_resource(pool_ref from, std::size_t bytes, stream_view stream,
                                   std::size_t alignment) {
    return from.allocate(bytes, stream, alignment);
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
        return allocate_for_resource(pool_, bytes, stream, alignment);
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
