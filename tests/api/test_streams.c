/* A freed block serves its own stream at once, and any other only after its fence. */
#include "tests/api/device.h"

static char *busy_block(gpucache_pool *pool, cudaStream_t stream) {
    char *block = new_block(pool, WHOLE, stream);
    keep_busy(block, WHOLE, stream);
    return block;
}

/* The block is free and still in use: `other` gets it after the gates open, and not before. */
static void check_stream(cudaStream_t stream, cudaStream_t other, cudaStream_t named_at_free) {
    gpucache_pool *pool = new_pool(NULL);
    char *block = busy_block(pool, stream);
    free_block(pool, block, named_at_free);
    CHECK_EQ(new_block(pool, WHOLE, stream), block);
    free_block(pool, block, named_at_free);
    check_fenced(pool, block, other);
    OK(gpucache_pool_close(pool));
}

static void check_against_others(cudaStream_t stream) {
    check_stream(stream, new_stream(), stream);
    check_stream(stream, new_attached_stream(), stream);
    check_stream(stream, new_stream(), GPUCACHE_STREAM_OF_ALLOC);
}

static void the_legacy_stream_is_fenced(void) {
    check_against_others(NULL);
    check_stream(NULL, new_stream(), cudaStreamLegacy);
}

static void an_attached_stream_is_fenced(void) {
    cudaStream_t stream = new_attached_stream();
    check_against_others(stream);
    check_stream(stream, NULL, stream);
}

static void an_unknown_stream_is_fenced(void) {
    cudaStream_t stream = new_stream();
    check_against_others(stream);
    check_stream(stream, NULL, stream);
}

static void the_per_thread_stream_is_fenced(void) {
    CHECK_EQ(gpucache_stream_attach(cudaStreamPerThread), 0);
    check_against_others(cudaStreamPerThread);
    CHECK_EQ(gpucache_stream_detach(cudaStreamPerThread), 0);
}

static void *overwrite_on_own_stream(void *pool) {
    return overwritten_block(pool, WHOLE, cudaStreamPerThread);
}

static void each_thread_has_its_own_per_thread_stream(void) {
    gpucache_pool *pool = new_pool(NULL);
    char *block = busy_block(pool, cudaStreamPerThread);
    free_block(pool, block, cudaStreamPerThread);
    CU_ASSERT(ON_ANOTHER_THREAD(overwrite_on_own_stream, pool) != block);
    open_gates();
    CHECK_EQ(mismatches(), 0);
    CHECK_EQ(ON_ANOTHER_THREAD(overwrite_on_own_stream, pool), block);
}

static void *leave_busy_block(void *pool) {
    return busy_block(pool, cudaStreamPerThread);
}

static void check_free_waits(gpucache_pool *pool, char *block, cudaStream_t named_at_free) {
    const pthread_t opener = open_gates_soon();
    free_block(pool, block, named_at_free);
    CU_ASSERT(gates_are_open());
    CHECK_EQ(overwritten_block(pool, WHOLE, new_stream()), block);
    join_thread(opener);
    CHECK_EQ(mismatches(), 0);
}

static void of_alloc_waits_for_another_threads_stream(void) {
    gpucache_pool *pool = new_pool(NULL);
    char *block = ON_ANOTHER_THREAD(leave_busy_block, pool);
    check_free_waits(pool, block, GPUCACHE_STREAM_OF_ALLOC);
}

static void of_alloc_waits_for_a_stream_that_is_gone(void) {
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t stream = new_attached_stream();
    char *block = busy_block(pool, stream);
    OK(gpucache_stream_detach(stream));
    OK(cudaStreamDestroy(stream));
    new_attached_stream(); /* likely with the same handle */
    check_free_waits(pool, block, GPUCACHE_STREAM_OF_ALLOC);
}

static void of_alloc_is_not_the_last_stream_used(void) {
    gpucache_pool *pool = new_pool(NULL);
    char *block = busy_block(pool, new_stream());
    new_block(pool, KIB, NULL);
    free_block(pool, block, GPUCACHE_STREAM_OF_ALLOC);
    check_fenced(pool, block, NULL);
}

static void a_free_for_any_stream_waits_for_all(void) {
    gpucache_pool *pool = new_pool(NULL);
    char *block = new_block(pool, WHOLE, NULL);
    keep_busy(block, WHOLE, new_stream());
    check_free_waits(pool, block, GPUCACHE_STREAM_ANY);
}

static void a_block_for_any_stream_has_no_work_pending(void) {
    gpucache_pool *pool = new_pool(NULL);
    char *block = busy_block(pool, NULL);
    free_block(pool, block, NULL);
    CU_ASSERT(new_block(pool, WHOLE, GPUCACHE_STREAM_ANY) != block);
    open_gates();
    CHECK_EQ(mismatches(), 0);
    CHECK_EQ(new_block(pool, WHOLE, GPUCACHE_STREAM_ANY), block);
    keep_busy(block, WHOLE, new_stream());
    check_free_waits(pool, block, GPUCACHE_STREAM_OF_ALLOC);
}

static void a_block_follows_the_stream_of_its_free(void) {
    const cudaStream_t streams[] = {NULL, new_attached_stream(), new_stream()};
    for (size_t i = 0; i < 2 * LENGTH(streams); i++) {
        cudaStream_t first = streams[i / 2];
        cudaStream_t second = streams[(i / 2 + 1 + i % 2) % LENGTH(streams)];
        gpucache_pool *pool = new_pool(NULL);
        char *block = new_block(pool, WHOLE, first);
        order_after(second, first);
        keep_busy(block, WHOLE, second);
        free_block(pool, block, second);
        CHECK_EQ(new_block(pool, WHOLE, second), block);
        free_block(pool, block, second);
        check_fenced(pool, block, first);
        OK(gpucache_pool_close(pool));
    }
}

static void check_destroyed(cudaStream_t stream, bool is_attached) {
    gpucache_pool *pool = new_pool(NULL);
    char *block = busy_block(pool, stream);
    free_block(pool, block, stream);
    if (is_attached)
        CHECK_EQ(gpucache_stream_detach(stream), 0);
    OK(cudaStreamDestroy(stream));
    cudaStream_t next = is_attached ? new_attached_stream() : new_stream();
    CU_ASSERT(next == stream || !cudasim());
    check_fenced(pool, block, next);
}

static void a_recycled_handle_is_another_stream(void) {
    check_destroyed(new_stream(), false);
}

static void detaching_fences_what_was_freed(void) {
    check_destroyed(new_attached_stream(), true);
}

static void attaching_keeps_earlier_fences(void) {
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t stream = new_stream();
    char *block = busy_block(pool, stream);
    free_block(pool, block, stream);
    CHECK_EQ(gpucache_stream_attach(stream), 0);
    CHECK_EQ(new_block(pool, WHOLE, stream), block);
    free_block(pool, block, stream);
    check_fenced(pool, block, NULL);
}

static void attach_and_detach_check_their_stream(void) {
    cudaStream_t stream = new_stream();
    CHECK_FAILS(gpucache_stream_detach(stream), -EINVAL, "not attached");
    CHECK_EQ(gpucache_stream_attach(stream), 0);
    CHECK_EQ(gpucache_stream_attach(stream), 0);
    CHECK_EQ(gpucache_stream_detach(stream), 0);
    CHECK_FAILS(gpucache_stream_detach(stream), -EINVAL, "not attached");
    CHECK_FAILS(gpucache_stream_attach(GPUCACHE_STREAM_ANY), -EINVAL, "not streams");
    CHECK_FAILS(gpucache_stream_attach(GPUCACHE_STREAM_OF_ALLOC), -EINVAL, "not streams");
    CHECK_EQ(gpucache_stream_attach(NULL), 0);
    CHECK_EQ(gpucache_stream_detach(NULL), 0);
}

static void neighbours_keep_their_own_fences(void) {
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t first = new_stream(), second = new_stream();
    free_block(pool, new_block(pool, 32 * MIB, first), GPUCACHE_STREAM_ANY);
    char *left = new_block(pool, 16 * MIB, first), *right = new_block(pool, 16 * MIB, second);
    REQUIRE(left + 16 * MIB == right);
    keep_busy(right, 16 * MIB, second);
    free_block(pool, right, second);
    free_block(pool, left, first);
    CU_ASSERT(overwritten_block(pool, 32 * MIB, first) != left);
    open_gates();
    CHECK_EQ(mismatches(), 0);
    CHECK_EQ(overwritten_block(pool, 32 * MIB, first), left);
}

static void the_rest_of_a_split_keeps_the_fence(void) {
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t stream = new_stream();
    char *block = busy_block(pool, stream);
    free_block(pool, block, stream);
    CHECK_EQ(new_block(pool, MIB, stream), block);
    CU_ASSERT(!overlap(overwritten_block(pool, MIB, NULL), MIB, block, WHOLE));
    open_gates();
    CHECK_EQ(mismatches(), 0);
}

/* More frees than a stream has events. */
static void an_earlier_fence_does_not_stand_for_a_later_one(void) {
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t stream = new_stream();
    char *block = new_block(pool, WHOLE, stream);
    for (int i = 0; i < 40; i++)
        free_block(pool, new_block(pool, KIB, stream), stream);
    OK(cudaStreamSynchronize(stream));
    keep_busy(block, WHOLE, stream);
    free_block(pool, block, stream);
    check_fenced(pool, block, NULL);
}

static void short_lived_streams_leave_nothing_behind(void) {
    const struct cudasim *simulator = need_simulator();
    gpucache_pool *pool = new_pool(NULL);
    for (int i = 0; i < 600; i++) {
        cudaStream_t stream = new_stream();
        free_block(pool, new_block(pool, WHOLE, stream), stream);
        if (i % 8 == 0)
            OK(cudaDeviceSynchronize());
        OK(cudaStreamDestroy(stream));
    }
    struct cudasim_leaks leaks;
    simulator->leaks(&leaks);
    CU_ASSERT(leaks.events < 200);
}

static void the_default_pool_serves_malloc(void) {
    gpucache_pool *pool, *other = new_pool(NULL);
    void *block;
    CHECK_EQ(gpucache_malloc(&block, WHOLE, NULL), 0);
    OK(gpucache_default_pool(&pool));
    CHECK_EQ(stats_of(pool).live, WHOLE);
    CHECK_FAILS(gpucache_pool_close(pool), -EINVAL, "cannot be closed");
    CHECK_FAILS(gpucache_pool_free(other, block, NULL), -EINVAL, "gpucache_free()");
    keep_busy(block, WHOLE, NULL);
    CHECK_EQ(gpucache_free(block, NULL), 0);
    CHECK_FAILS(gpucache_free(block, NULL), -EINVAL, "double free");
    check_fenced(pool, block, new_stream());
    CHECK_EQ(gpucache_free(block, GPUCACHE_STREAM_OF_ALLOC), 0);
}

static void a_free_that_waits_notices_a_broken_device(void) {
    const struct cudasim *simulator = need_simulator();
    OK(gpucache_stream_attach(NULL));
    gpucache_pool *pool = new_pool("guard=on");
    char *block = new_block(pool, KIB, NULL);
    simulator->fail("any", 1, cudaErrorIllegalAddress, true);
    CHECK_FAILS(gpucache_pool_free(pool, block, NULL), -EIO, "stream has failed");
}

static const struct test tests[] = {
    TEST(a_free_that_waits_notices_a_broken_device),
    TEST(the_legacy_stream_is_fenced),
    TEST(an_attached_stream_is_fenced),
    TEST(an_unknown_stream_is_fenced),
    TEST(the_per_thread_stream_is_fenced),
    TEST(each_thread_has_its_own_per_thread_stream),
    TEST(of_alloc_waits_for_another_threads_stream),
    TEST(of_alloc_waits_for_a_stream_that_is_gone),
    TEST(of_alloc_is_not_the_last_stream_used),
    TEST(a_free_for_any_stream_waits_for_all),
    TEST(a_block_for_any_stream_has_no_work_pending),
    TEST(a_block_follows_the_stream_of_its_free),
    TEST(a_recycled_handle_is_another_stream),
    TEST(detaching_fences_what_was_freed),
    TEST(attaching_keeps_earlier_fences),
    TEST(attach_and_detach_check_their_stream),
    TEST(neighbours_keep_their_own_fences),
    TEST(the_rest_of_a_split_keeps_the_fence),
    TEST(an_earlier_fence_does_not_stand_for_a_later_one),
    TEST(short_lived_streams_leave_nothing_behind),
    TEST(the_default_pool_serves_malloc),
};
API_TESTS_MAIN("streams", tests, ON_GPU)
