/* The memory resources, against the concepts and the type-erased references of the toolkit's CCCL.
 */
#include "tests/cxx/streams.hpp"

/* On purpose after the header's first inclusion. */
#define GPUCACHE_WITH_CCCL
#include <gpucache.hpp> // NOLINT(readability-duplicate-include)

using cuda::mr::device_accessible;
using cuda::mr::host_accessible;
using gpucache::device_resource;
using gpucache::pool;

#if defined(CCCL_VERSION) && CCCL_VERSION >= 3001000
template <class R, class... P> constexpr bool is_resource = cuda::mr::resource_with<R, P...>;
using erased = cuda::mr::resource_ref<device_accessible>;
static void *allocate(erased resource, std::size_t bytes, cuda::stream_ref stream) {
    return resource.allocate(stream, bytes, 4096);
}
static void deallocate(erased resource, void *ptr, std::size_t bytes, cuda::stream_ref stream) {
    resource.deallocate(stream, ptr, bytes, 4096);
}
#else
template <class R, class... P> constexpr bool is_resource = cuda::mr::async_resource_with<R, P...>;
using erased = cuda::mr::async_resource_ref<device_accessible>;
static void *allocate(erased resource, std::size_t bytes, cuda::stream_ref stream) {
    return resource.allocate_async(bytes, 4096, stream);
}
static void deallocate(erased resource, void *ptr, std::size_t bytes, cuda::stream_ref stream) {
    resource.deallocate_async(ptr, bytes, 4096, stream);
}
#endif

static_assert(is_resource<device_resource, device_accessible>);
static_assert(!is_resource<device_resource, host_accessible>);
static_assert(is_resource<gpucache::host_resource, host_accessible>);
static_assert(!is_resource<gpucache::host_resource, device_accessible>);
static_assert(is_resource<gpucache::pinned_resource, device_accessible, host_accessible>);
static_assert(is_resource<gpucache::managed_resource, device_accessible, host_accessible>);

static void an_erased_reference_allocates_in_stream_order() {
    held_stream busy, other;
    const pool device("cuda:0");
    device_resource resource(device);
    const std::size_t bytes = 20 * MiB;

    busy.hold();
    void *first = allocate(resource, bytes, busy.get());
    CU_ASSERT(is_aligned(first, 4096));
    CHECK_EQ(device.stats().requested, bytes);
    deallocate(resource, first, bytes, busy.get());

    void *elsewhere = resource.allocate(cuda::stream_ref(other.get()), bytes, 4096);
    void *again = resource.allocate(cuda::stream_ref(busy.get()), bytes, 4096);
    CU_ASSERT(elsewhere != first && again == first);
    resource.deallocate(other.get(), elsewhere, bytes, 4096);
    resource.deallocate(busy.get(), again, bytes);
    busy.finish();
    CHECK_EQ(device.stats().blocks, 0);
}

static void calls_without_a_stream_are_safe_on_all_streams() {
    held_stream stream;
    const pool device("cuda:0");
    const device_resource resource(device);
    const std::size_t bytes = 20 * MiB;

    stream.hold();
    void *busy = resource.allocate(stream, bytes);
    resource.deallocate(stream, busy, bytes);
    void *old_way = resource.allocate(bytes, 256);
    void *new_way = resource.allocate_sync(bytes, 256);
    CU_ASSERT(old_way != busy && new_way != busy);
    stream.finish();

    CHECK_EQ(kernel_delay(50, stream.get()), cudaSuccess);
    resource.deallocate(old_way, bytes, 256);
    CHECK_EQ(cudaStreamQuery(stream.get()), cudaSuccess);
    CHECK_EQ(kernel_delay(50, stream.get()), cudaSuccess);
    resource.deallocate_sync(new_way, bytes, 256);
    CHECK_EQ(cudaStreamQuery(stream.get()), cudaSuccess);
    CHECK_EQ(device.stats().blocks, 0);
}

static void resources_of_one_pool_are_equal() {
    const pool first("cuda:0"), second("cuda:0");
    device_resource a(first), b(first), c(second);
    CU_ASSERT(a == b && a != c);
    CU_ASSERT(erased(a) == erased(b) && erased(a) != erased(c));
}

static void the_host_can_use_pinned_and_managed_blocks() {
    for (const char *memory : {"pinned", "managed:0"}) {
        const pool shared(memory);
        const gpucache::pinned_resource resource(shared);
        auto *words = static_cast<uint32_t *>(resource.allocate_sync(1024));
        words[255] = 0;
        CHECK_EQ(kernel_fill(words, 1024, 0, 42, nullptr), cudaSuccess);
        CHECK_EQ(cudaDeviceSynchronize(), cudaSuccess);
        CHECK_EQ(words[255], 42);
        resource.deallocate_sync(words, 1024);
    }
}

static const test tests[] = {
    TEST(an_erased_reference_allocates_in_stream_order),
    TEST(calls_without_a_stream_are_safe_on_all_streams),
    TEST(resources_of_one_pool_are_equal),
    TEST(the_host_can_use_pinned_and_managed_blocks),
};
TESTS_MAIN("cxx-cccl", tests)
