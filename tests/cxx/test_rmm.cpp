/* What the memory resources throw in a program that uses RMM. */
#include "tests/cxx/streams.hpp"

#define GPUCACHE_WITH_RMM
#include <gpucache.hpp> // NOLINT(readability-duplicate-include)

template <class Expected>
static int code_of(const char *options, std::size_t bytes, std::size_t alignment) {
    const gpucache::pool device("cuda:0", options);
    const gpucache::device_resource resource(device);
    return failure_of<Expected>([&] { (void)resource.allocate_sync(bytes, alignment); }).code;
}

static void what_spilling_may_cure_is_out_of_memory() {
    CHECK_EQ(code_of<rmm::out_of_memory>("", MiB * MiB, 256), -ENOMEM);
    CHECK_EQ(code_of<rmm::out_of_memory>("max_alloc=1MiB", 2 * MiB, 256), -E2BIG);
    CHECK_EQ(code_of<rmm::out_of_memory>("", SIZE_MAX, 256), -E2BIG);
}

static void any_other_failure_is_a_bad_alloc() {
    CHECK_EQ(code_of<rmm::bad_alloc>("", MiB, 3), -EINVAL);
}

static const test tests[] = {
    TEST(what_spilling_may_cure_is_out_of_memory),
    TEST(any_other_failure_is_a_bad_alloc),
};
TESTS_MAIN("cxx-rmm", tests)
