/* That gpucache.hpp passes the right stream to each call. A block that a held stream may still use
 * must go to that stream alone. */
#include "tests/cxx/streams.hpp"

using gpucache::buffer;
using gpucache::pool;

/* Above 16 MiB a block has a segment to itself, so an equal address means reuse. */
constexpr std::size_t LARGE = 20 * MiB;

static const void *next_block(const pool &from, gpucache::stream_view stream) {
    void *block = from.allocate(LARGE, stream);
    from.free(block);
    return block;
}

static void a_buffer_is_freed_on_its_stream() {
    held_stream busy, other;
    const pool device("cuda:0");
    busy.hold();
    const void *first = nullptr;
    {
        buffer<> block(device, LARGE, busy);
        first = block.data();
        CHECK_EQ(kernel_fill(block.data(), LARGE, MiB, 1, busy.get()), cudaSuccess);
    }
    const buffer<> elsewhere(device, LARGE, other);
    CU_ASSERT(elsewhere.data() != first);
    CU_ASSERT(next_block(device, busy) == first);
    busy.finish();
}

template <class Free> static void check_waits_for_a_second_stream(Free free) {
    held_stream home, busy;
    const pool device("cuda:0");
    buffer<> block(device, LARGE, home);
    const void *first = block.data();
    busy.hold();
    CHECK_EQ(kernel_fill(block.data(), LARGE, MiB, 1, busy.get()), cudaSuccess);
    free(device, block, busy.get());

    const buffer<> early(device, LARGE, home);
    CU_ASSERT(early.data() != first);
    busy.finish();
    CHECK_EQ(cudaDeviceSynchronize(), cudaSuccess);
    CU_ASSERT(next_block(device, home) == first);
}

static void set_stream_moves_the_free() {
    check_waits_for_a_second_stream([](const pool &, buffer<> &block, cudaStream_t busy) {
        block.set_stream(busy);
        block = {};
    });
}

static void record_stream_delays_reuse() {
    check_waits_for_a_second_stream([](const pool &, buffer<> &block, cudaStream_t busy) {
        block.record_stream(busy);
        block.reset();
    });
}

static void free_after_delays_reuse() {
    check_waits_for_a_second_stream([](const pool &device, buffer<> &block, cudaStream_t busy) {
        cudaEvent_t done = nullptr;
        CHECK_EQ(cudaEventCreateWithFlags(&done, cudaEventDisableTiming), cudaSuccess);
        CHECK_EQ(cudaEventRecord(done, busy), cudaSuccess);
        device.free_after(block.release(), gpucache::stream_view::of_alloc(), {done});
        CHECK_EQ(cudaEventDestroy(done), cudaSuccess);
    });
}

static void a_buffer_for_any_stream_waits_for_the_device() {
    const held_stream stream;
    buffer<> block(gpucache::default_pool(), 100, gpucache::stream_view::any());
    CHECK_EQ(kernel_delay(50, stream.get()), cudaSuccess);
    block.reset();
    CHECK_EQ(cudaStreamQuery(stream.get()), cudaSuccess);
}

static void a_pinned_vector_may_go_while_its_copy_is_queued() {
    using pinned_vector = std::vector<int, gpucache::allocator<int>>;
    held_stream stream;
    const pool pinned("pinned"), device("cuda:0");
    buffer<int> target(device, 1000, stream);
    {
        const pinned_vector sevens(1000, 7, {pinned, stream});
        stream.hold();
        CHECK_EQ(cudaMemcpyAsync(target.data(), sevens.data(), target.size_bytes(),
                                 cudaMemcpyHostToDevice, stream.get()),
                 cudaSuccess);
    }
    pinned_vector result(1000, 0, {pinned, stream});
    stream.finish();
    CHECK_EQ(cudaMemcpy(result.data(), target.data(), target.size_bytes(), cudaMemcpyDeviceToHost),
             cudaSuccess);
    CHECK_EQ(result.front() + result.back(), 14);
}

template <class Call> static std::string failure_of(Call call) {
    try {
        call();
    } catch (const gpucache::error &error) {
        return error.what();
    }
    return "";
}

static void sleep_reaches_the_library() {
    const pool device("cuda:0");
    buffer<> weights(device, MiB);
    gpucache::mark(weights.data(), GPUCACHE_CONSTANT);
    CHECK_HAS(failure_of([&] { gpucache::mark(weights.data() + 1, GPUCACHE_KEEP); }).c_str(),
              "gpucache_mark");
    CHECK_HAS(failure_of([&] { device.sleep(); }).c_str(), "gpucache_pool_sleep: the pool was not");
    CHECK_HAS(failure_of([&] { device.wake(); }).c_str(), "gpucache_pool_wake: the pool was not");
}

static const test tests[] = {
    TEST(a_buffer_is_freed_on_its_stream),
    TEST(set_stream_moves_the_free),
    TEST(record_stream_delays_reuse),
    TEST(free_after_delays_reuse),
    TEST(a_buffer_for_any_stream_waits_for_the_device),
    TEST(a_pinned_vector_may_go_while_its_copy_is_queued),
    TEST(sleep_reaches_the_library),
};
TESTS_MAIN("cxx-device", tests)
