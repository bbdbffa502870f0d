/* thrust_allocator under nvcc. The simulator cannot run Thrust's kernels, so there the last test
 * is compiled and skipped. */
#include <thrust/device_vector.h>
#include <thrust/execution_policy.h>
#include <thrust/memory.h>
#include <thrust/reduce.h>

#define GPUCACHE_WITH_THRUST
#include "tests/cudasim/cudasim.h"
#include "tests/cxx/streams.hpp"

using gpucache::pool;
using gpucache::thrust_allocator;
using int_vector = thrust::device_vector<int, thrust_allocator<int>>;

static void a_vector_keeps_its_elements_in_the_pool() {
    const pool device("cuda:0"), other("cuda:0");
    const int numbers[] = {1, 2, 3, 4};
    {
        int_vector first(numbers, numbers + 4, device), second(numbers, numbers + 2, other);
        CHECK_EQ(device.stats().requested, sizeof numbers);
        first.swap(second);
        CU_ASSERT(second.get_allocator() == thrust_allocator<char>(device));
        first = std::move(second);
        CHECK_EQ(other.stats().blocks, 0);

        int copied[4] = {};
        thrust::copy(first.begin(), first.end(), copied);
        CHECK_EQ(copied[3], 4);
    }
    CHECK_EQ(device.stats().blocks, 0);
}

static void a_vector_without_a_pool_uses_the_default_one() {
    const int numbers[] = {1, 2, 3};
    {
        const int_vector vector(numbers, numbers + 3);
        CHECK_EQ(gpucache::default_pool().stats().requested, sizeof numbers);
    }
    CHECK_EQ(gpucache::default_pool().stats().blocks, 0);
}

static void temporary_storage_follows_the_stream() {
    held_stream busy, other;
    const pool device("cuda:0");
    const auto temporary_on = [&](cudaStream_t stream) {
        auto policy = thrust::cuda::par(thrust_allocator<char>(device, stream)).on(stream);
        const auto storage = thrust::get_temporary_buffer<int>(policy, 5 * MiB);
        CHECK_EQ(device.stats().requested, 20 * MiB);
        thrust::return_temporary_buffer(policy, storage.first, storage.second);
        return storage.first.get();
    };
    busy.hold();
    const int *first = temporary_on(busy.get());
    CU_ASSERT(temporary_on(busy.get()) == first);
    CU_ASSERT(temporary_on(other.get()) != first);
    busy.finish();
    CHECK_EQ(device.stats().blocks, 0);
}

static void an_algorithm_runs_with_the_allocator() {
    if (cudasim())
        return test_skip("Thrust's kernels need a GPU");
    const held_stream stream;
    const pool device("cuda:0"), scratch("cuda:0");
    const int_vector twos(100000, 2, device);
    thrust_allocator<char> temporaries(scratch, stream);
    CHECK_EQ(
        thrust::reduce(thrust::cuda::par(temporaries).on(stream.get()), twos.begin(), twos.end()),
        200000);
    CU_ASSERT(scratch.stats().allocations > 0);
    CHECK_EQ(scratch.stats().blocks, 0);
}

static const test tests[] = {
    TEST(a_vector_keeps_its_elements_in_the_pool),
    TEST(a_vector_without_a_pool_uses_the_default_one),
    TEST(temporary_storage_follows_the_stream),
    TEST(an_algorithm_runs_with_the_allocator),
};
TESTS_MAIN("cxx-thrust", tests)
