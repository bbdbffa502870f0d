/* gpucache.hpp on host memory. No CUDA header is on the include path. */
#include <cstdlib>
#include <cstring>
#include <list>
#include <map>
#include <memory>
#include <numeric>

#include "tests/cxx/support.hpp"

using gpucache::allocator;
using gpucache::buffer;
using gpucache::pool;

template <class T>
constexpr bool is_owner = !std::is_copy_constructible_v<T> && !std::is_copy_assignable_v<T> &&
                          std::is_nothrow_move_constructible_v<T> &&
                          std::is_nothrow_move_assignable_v<T> && std::is_nothrow_destructible_v<T>;
static_assert(is_owner<pool> && is_owner<buffer<float>> && is_owner<gpucache::named_buffer>);
static_assert(std::is_convertible_v<pool &, gpucache::pool_ref>);
static_assert(!std::is_convertible_v<pool, gpucache::pool_ref>, "a temporary would dangle");
static_assert(
    std::is_same_v<std::allocator_traits<allocator<int>>::rebind_alloc<char>, allocator<char>>);
static_assert(std::is_nothrow_copy_constructible_v<gpucache::detail::thrown<std::bad_alloc>>);

struct alignas(4096) page {
    char bytes[4096];
};

/* A source that has `segments_left` more segments to give. */
struct counted_source {
    int segments_left = 1;

    gpucache_source source() {
        gpucache_source result{};
        result.name = "counted";
        result.context = this;
        result.allocate = [](std::size_t bytes, void *context) -> void * {
            int &left = static_cast<counted_source *>(context)->segments_left;
            if (left == 0)
                return nullptr;
            left--;
            return std::malloc(bytes);
        };
        result.free = [](void *ptr, std::size_t, void *context) {
            static_cast<counted_source *>(context)->segments_left++;
            std::free(ptr);
        };
        result.out_of_memory_advice = "Ask for less.";
        return result;
    }
};

static void a_pool_closes_once_wherever_it_was_moved() {
    counted_source first, second;
    {
        pool kept(first.source());
        kept.free(kept.allocate(100));
        pool moved(second.source());
        const buffer<int> numbers(moved, 10);
        CHECK_EQ(first.segments_left + second.segments_left, 0);

        kept = std::move(moved);
        CHECK_EQ(first.segments_left, 1);
        CHECK_EQ(kept.stats().requested, numbers.size_bytes());
        pool &same = kept;
        kept = std::move(same);
        CHECK_EQ(second.segments_left, 0);
    }
    CHECK_EQ(second.segments_left, 1);
}

static void a_closed_pool_refuses_to_allocate() {
    pool host(std::string("host"), std::string("policy=exact"));
    CU_ASSERT(static_cast<bool>(host));
    host.close();
    host.close();
    CU_ASSERT(!host);
    CHECK_EQ(failure_of<std::bad_alloc>([&] { buffer<>(host, 1); }).code, -EINVAL);
}

static void errors_carry_the_code_and_the_text() {
    const failure option = failure_of<std::runtime_error>([] { pool("host", "polcy=bins"); });
    CHECK_EQ(option.code, -EINVAL);
    CHECK_HAS(option.text.c_str(), "did you mean policy?");

    const pool host("host", "max_alloc=1MiB");
    CHECK_EQ(failure_of<std::bad_alloc>([&] { buffer<>(host, MiB + 1); }).code, -E2BIG);
    for (const std::size_t alignment : {std::size_t{3}, std::size_t{48}, 4 * MiB})
        CHECK_EQ(failure_of<std::bad_alloc>([&] { (void)host.allocate(1, {}, alignment); }).code,
                 -EINVAL);
}

static void out_of_memory_is_a_bad_alloc() {
    counted_source empty{0};
    const pool dry(empty.source());
    const failure none = failure_of<std::bad_alloc>([&] { buffer<>(dry, 1); });
    CHECK_EQ(none.code, -ENOMEM);
    CHECK_HAS(none.text.c_str(), "Ask for less. This process");
}

static void what_freeing_may_cure_is_a_bad_alloc() {
    for (const int code : {-EDQUOT, -EDEADLK})
        CHECK_EQ(failure_of<std::bad_alloc>([&] { gpucache::check(code); }).code, code);
    CHECK_EQ(failure_of<std::runtime_error>([] { gpucache::check(-EINTR); }).code, -EINTR);
}

static void a_named_buffer_throws_its_failures() {
    const failure nameless =
        failure_of<std::runtime_error>([] { gpucache::named_buffer::open("host", ""); });
    CHECK_HAS(nameless.text.c_str(), "1 to 255 bytes");
    const gpucache::named_buffer empty;
    CU_ASSERT(!empty);
    CHECK_EQ(failure_of<std::runtime_error>([&] { empty.publish(); }).code, -EINVAL);
    CHECK_HAS(failure_of<std::runtime_error>([&] { empty.replace(empty); }).text.c_str(),
              "gpucache_buffer_replace");
}

static void a_count_that_overflows_is_refused() {
    const pool host("host");
    const std::size_t wraps_to_8_bytes = SIZE_MAX / 8 + 2;
    using overflow = std::bad_array_new_length;
    CHECK_EQ(failure_of<overflow>([&] { buffer<double>(host, wraps_to_8_bytes); }).code, -E2BIG);
    const allocator<double> doubles(host);
    CHECK_EQ(failure_of<overflow>([&] { (void)doubles.allocate(wraps_to_8_bytes); }).code, -E2BIG);
    CHECK_EQ(failure_of<std::bad_alloc>([&] { (void)doubles.allocate(SIZE_MAX / 8); }).code,
             -E2BIG);
    CHECK_EQ(host.stats().blocks, 0);
}

static void a_buffer_frees_its_block_once() {
    const pool host("host"), other("host");
    {
        buffer<int> numbers(host, 1000);
        std::iota(numbers.data(), numbers.data() + numbers.size(), 0);
        buffer<int> target(other, 5);
        target = std::move(numbers);
        CHECK_EQ(other.stats().blocks, 0);
        CHECK_EQ(host.stats().requested, 4000);
        CHECK_EQ(target.data()[999], 999);

        const buffer<int> last(std::move(target));
        CHECK_EQ(last.size(), 1000);
        const buffer<int> none(host, 0);
        CU_ASSERT(none.empty() && !none.data());
    }
    CHECK_EQ(host.stats().blocks, 0);
    CHECK_EQ(host.stats().frees, 1);

    buffer<> bytes(host, 10);
    void *block = bytes.release();
    bytes.reset();
    CU_ASSERT(bytes.empty());
    CHECK_EQ(host.stats().blocks, 1);
    host.free(block);
}

static void buffers_are_aligned_and_labelled() {
    const pool host("host");
    const buffer<page> pages(host, 3, {}, "pages");
    const buffer<char> wide(host, 7, {}, std::align_val_t{2 * MiB}, "wide");
    const buffer<page> not_less(host, 1, {}, std::align_val_t{8});
    CU_ASSERT(is_aligned(pages.data(), 4096) && is_aligned(not_less.data(), 4096));
    CU_ASSERT(is_aligned(wide.data(), 2 * MiB));

    std::map<std::string, std::size_t> found;
    for (const gpucache::live_block &block : host.blocks())
        found[block.label] = block.bytes;
    CU_ASSERT((found == decltype(found){{"", 4096}, {"pages", 3 * 4096}, {"wide", 7}}));
}

static void a_type_is_aligned_beyond_the_policy() {
    struct alignas(64) line {
        char bytes[64];
    };
    const pool host("host", "policy=linear,initial_size=2MiB,block_size=48");
    std::vector<buffer<line>> lines;
    for (std::size_t count = 1; count < 10; count++)
        CU_ASSERT(is_aligned(lines.emplace_back(host, count).data(), 64));
}

static void damage_is_thrown_by_reset_and_printed_by_the_destructor() {
    const pool host("host", "guard=on");
    const auto overrun = [&](const char *label) {
        buffer<char> text(host, 10, {}, label);
        std::memset(text.data(), 'x', 11);
        return text;
    };
    buffer<char> first = overrun("first");
    CHECK_EQ(failure_of<std::runtime_error>([&] { host.verify(); }).code, -EFAULT);
    const failure damage = failure_of<std::runtime_error>([&] { first.reset(); });
    CHECK_EQ(damage.code, -EFAULT);
    CHECK_HAS(damage.text.c_str(), "first");

    const std::string said = stderr_of([&] { overrun("second"); });
    CHECK_HAS(said.c_str(), "while freeing a block");
    CHECK_HAS(said.c_str(), "second");
    CHECK_EQ(host.stats().blocks, 0);
}

static void reports_and_switches_reach_the_pool() {
    const pool host("host", "policy=bins");
    buffer<> block(host, 3 * MiB, {}, "pressure");
    CHECK_HAS(stderr_of([&] { host.print_blocks(); }).c_str(), "pressure");
    CHECK_HAS(stderr_of([&] { host.print_settings(); }).c_str(), "bin_growth");
    const gpucache_print how{sizeof how, "step 7", 0, 0, nullptr};
    CHECK_HAS(stderr_of([&] { host.print_stats(stderr, &how); }).c_str(), "step 7");
    CHECK_EQ(gpucache::memory_stats("host").live, 4 * MiB);

    block.reset();
    CHECK_EQ(host.stats().peak_live, 4 * MiB);
    host.reset_peaks();
    CHECK_EQ(host.stats().peak_live, 0);
    host.trim();
    CHECK_EQ(host.stats().leased, 0);
    CHECK_EQ(failure_of<std::runtime_error>([&] { host.set("policy=pool"); }).code, -EINVAL);
}

static void standard_containers_use_the_pool() {
    const pool host("host");
    {
        std::vector<int, allocator<int>> numbers(host);
        for (int i = 0; i < 100000; i++)
            numbers.push_back(i % 3);
        CHECK_EQ(std::accumulate(numbers.begin(), numbers.end(), 0), 99999);
        CHECK_EQ(host.stats().requested, numbers.capacity() * sizeof(int));

        const std::list<page, allocator<page>> pages(5, host);
        for (const page &each : pages)
            CU_ASSERT(is_aligned(&each, 4096));
        const auto shared = std::allocate_shared<int>(allocator<char>(host), 7);
        CHECK_EQ(*shared, 7);
        CHECK_EQ(host.stats().blocks, 1 + 5 + 1);
    }
    CHECK_EQ(host.stats().blocks, 0);
}

static void containers_of_different_pools_can_be_mixed() {
    const pool first("host"), second("host");
    CU_ASSERT(allocator<int>(first) == allocator<char>(allocator<int>(first)));
    CU_ASSERT(allocator<int>(first) != allocator<int>(second));
    CU_ASSERT(allocator<int>(first) != allocator<int>(first, gpucache::stream_view::any()));

    std::vector<char, allocator<char>> a(10, 'a', first), b(20, 'b', second);
    a.swap(b);
    CU_ASSERT(a.get_allocator().pool().get() == second.get());
    b = a;
    CHECK_EQ(first.stats().requested, 20);
    b = std::move(a);
    CHECK_EQ(first.stats().blocks, 0);
    CHECK_EQ(second.stats().blocks, 1);
}

gpucache_stream per_thread_allocator_stream(gpucache::pool_ref from);

static void stream_0_means_what_each_file_was_compiled_for() {
    const pool host("host");
    CU_ASSERT(allocator<int>(host).stream().get() == nullptr);
    CU_ASSERT(per_thread_allocator_stream(host) == reinterpret_cast<gpucache_stream>(2));
}

static void a_pressure_callback_lasts_as_long_as_its_object() {
    auto state = std::make_shared<std::size_t>(0);
    {
        gpucache::on_pressure callback([state](gpucache_pressure &) { return *state; });
        static_assert(!std::is_move_constructible_v<decltype(callback)>, "its address is in use");
        CU_ASSERT(state.use_count() == 2);
    }
    CU_ASSERT(state.use_count() == 1);
}

static const test tests[] = {
    TEST(a_pool_closes_once_wherever_it_was_moved),
    TEST(a_closed_pool_refuses_to_allocate),
    TEST(errors_carry_the_code_and_the_text),
    TEST(out_of_memory_is_a_bad_alloc),
    TEST(what_freeing_may_cure_is_a_bad_alloc),
    TEST(a_named_buffer_throws_its_failures),
    TEST(a_count_that_overflows_is_refused),
    TEST(a_buffer_frees_its_block_once),
    TEST(buffers_are_aligned_and_labelled),
    TEST(a_type_is_aligned_beyond_the_policy),
    TEST(damage_is_thrown_by_reset_and_printed_by_the_destructor),
    TEST(reports_and_switches_reach_the_pool),
    TEST(standard_containers_use_the_pool),
    TEST(containers_of_different_pools_can_be_mixed),
    TEST(stream_0_means_what_each_file_was_compiled_for),
    TEST(a_pressure_callback_lasts_as_long_as_its_object),
};
TESTS_MAIN("cxx-host", tests)
