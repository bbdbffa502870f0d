/* Memory that is free but still in use: waiting for it, giving it up, and CUDA's failures. */
#include "tests/api/device.h"

/* The call returns with the gates closed, and the stream waits in its place. */
static void check_stream_waits(gpucache_pool *pool, const char *block, size_t size,
                               cudaStream_t stream) {
    const uint64_t leases = stats_of(pool).leases;
    char *taken = new_block(pool, size, stream);
    CHECK_EQ(taken, block);
    fill(taken, size, 1, stream);
    CHECK_EQ(cudaStreamQuery(stream), cudaErrorNotReady);
    open_gates();
    CHECK_EQ(mismatches(), 0);
    CHECK_EQ(stats_of(pool).leases, leases);
    free_block(pool, taken, stream);
}

static void a_full_memory_makes_the_stream_wait(void) {
    need_capacity();
    gpucache_pool *pool = new_pool(KEEP_ALL);
    const cudaStream_t streams[] = {NULL, new_attached_stream(), new_stream(), cudaStreamPerThread,
                                    new_attached_stream()};
    for (size_t i = 0; i < LENGTH(streams); i++)
        check_stream_waits(pool, fenced_block(pool, CAPACITY, streams[i]), CAPACITY,
                           streams[(i + 1) % LENGTH(streams)]);
}

static void a_full_memory_waits_for_each_part_of_a_range(void) {
    need_capacity();
    gpucache_pool *pool = new_pool("split_ratio=2," KEEP_ALL);
    cudaStream_t first = new_stream(), second = new_stream(), third = new_stream();
    free_block(pool, new_block(pool, CAPACITY, NULL), GPUCACHE_STREAM_ANY);
    char *left = new_block(pool, CAPACITY / 2, first);
    fenced_block(pool, CAPACITY / 2, second);
    keep_busy(left, CAPACITY / 2, first);
    free_block(pool, left, first);
    check_stream_waits(pool, left, CAPACITY, third);
}

static void a_full_memory_splits_a_fenced_block_against_the_ratio(void) {
    need_capacity();
    gpucache_pool *pool = new_pool(KEEP_ALL);
    free_block(pool, new_block(pool, CAPACITY, NULL), NULL);
    new_block(pool, CAPACITY - WHOLE, NULL);
    check_stream_waits(pool, fenced_block(pool, WHOLE, NULL), 256, new_stream());
}

static void a_block_for_any_stream_is_waited_for(void) {
    need_capacity();
    gpucache_pool *pool = new_pool(KEEP_ALL);
    char *block = fenced_block(pool, CAPACITY, NULL);
    const pthread_t opener = open_gates_soon();
    CHECK_EQ(new_block(pool, CAPACITY, GPUCACHE_STREAM_ANY), block);
    fill(block, CAPACITY, 1, new_stream());
    join_thread(opener);
    CHECK_EQ(mismatches(), 0);
}

static void fenced_segments_make_room_for_a_larger_one(void) {
    need_capacity();
    gpucache_pool *pool = new_pool(KEEP_ALL);
    fenced_block(pool, CAPACITY / 2, NULL);
    fenced_block(pool, CAPACITY / 2, new_stream());
    const pthread_t opener = open_gates_soon();
    overwritten_block(pool, CAPACITY, new_stream());
    join_thread(opener);
    CHECK_EQ(mismatches(), 0);
}

static void max_fenced_bytes_stops_the_growth(void) {
    gpucache_pool *pool = new_pool("max_fenced_bytes=50MiB");
    for (uint64_t i = 1; i <= 3; i++) {
        fenced_block(pool, WHOLE, new_stream());
        CHECK_EQ(stats_of(pool).leased, i * WHOLE);
    }
    for (int i = 0; i < 5; i++)
        fenced_block(pool, WHOLE, i % 2 ? new_attached_stream() : new_stream());
    CHECK_EQ(stats_of(pool).peak_leased, 3 * WHOLE);
    open_gates();
    CHECK_EQ(mismatches(), 0);
}

static void check_given_up(int (*give_up)(gpucache_pool *pool)) {
    const cudaStream_t streams[] = {NULL, new_attached_stream(), new_stream()};
    gpucache_pool *next = new_pool(NULL);
    cudaStream_t other = new_stream();
    for (size_t i = 0; i < LENGTH(streams); i++) {
        gpucache_pool *pool = new_pool("trim_wait_ms=20");
        fenced_block(pool, WHOLE, streams[i]);
        CHECK_EQ(give_up(pool), 0);
        overwritten_block(next, WHOLE, other);
        open_gates();
        CHECK_EQ(mismatches(), 0);
    }
}

static void a_trim_that_runs_out_of_time_keeps_the_fence(void) {
    check_given_up(gpucache_pool_trim);
}

static void a_close_that_runs_out_of_time_keeps_the_fence(void) {
    check_given_up(gpucache_pool_close);
}

static void close_waits_for_work_on_live_blocks(void) {
    gpucache_pool *pool = new_pool(NULL);
    keep_busy(new_block(pool, WHOLE, NULL), WHOLE, new_stream());
    const pthread_t opener = open_gates_soon();
    CHECK_EQ(gpucache_pool_close(pool), 0);
    overwritten_block(new_pool(NULL), WHOLE, new_stream());
    join_thread(opener);
    CHECK_EQ(mismatches(), 0);
}

/* ---- Failures ---- */

static void check_never_reused(gpucache_pool *pool, const char *block) {
    cudaStream_t other = new_stream();
    CU_ASSERT(overwritten_block(pool, WHOLE, other) != block);
    OK(gpucache_pool_trim(pool));
    overwritten_block(new_pool(NULL), WHOLE, other);
    open_gates();
    CHECK_EQ(mismatches(), 0);
    CHECK_EQ(cudaGetLastError(), cudaSuccess);
}

static void a_failed_record_is_no_fence(void) {
    const struct cudasim *simulator = need_simulator();
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t stream = new_stream();
    char *block = new_block(pool, WHOLE, stream);
    keep_busy(block, WHOLE, stream);
    simulator->fail("cudaEventRecord", 1, cudaErrorUnknown, false);
    CHECK_FAILS(gpucache_pool_free(pool, block, stream), -EIO, "never reused");
    CHECK_EQ(gpucache_pool_free(pool, block, stream), -EINVAL);
    check_never_reused(pool, block);
}

static void check_fails_at_a_miss(const char *function, cudaStream_t stream) {
    const struct cudasim *simulator = need_simulator();
    OK(gpucache_stream_attach(NULL));
    gpucache_pool *pool = new_pool(NULL);
    char *block = fenced_block(pool, WHOLE, stream);
    simulator->fail(function, 1, cudaErrorUnknown, false);
    check_never_reused(pool, block);
}

static void a_failed_lazy_record_is_no_fence(void) {
    check_fails_at_a_miss("cudaEventRecord", NULL);
}

static void an_event_that_cannot_be_made_is_no_fence(void) {
    check_fails_at_a_miss("cudaEventCreateWithFlags", new_attached_stream());
}

static void a_failed_query_is_not_completion(void) {
    check_fails_at_a_miss("cudaEventQuery", new_stream());
}

/* The first allocation may meet the failure, and the second tries again. */
static void check_reused_once_idle(gpucache_pool *pool, const char *block) {
    cudaStream_t other = new_stream();
    CU_ASSERT(new_block(pool, WHOLE, other) != block);
    check_fenced(pool, block, other);
}

/* The stream is still busy when the call fails, and must be waited for all the same. */
static void check_outlives_a_shortage(const char *function, cudaStream_t stream) {
    const struct cudasim *simulator = need_simulator();
    gpucache_pool *pool = new_pool(NULL);
    char *block = fenced_block(pool, WHOLE, stream);
    simulator->fail(function, 1, cudaErrorMemoryAllocation, false);
    check_reused_once_idle(pool, block);
}

static void a_lazy_fence_outlives_a_shortage(void) {
    check_outlives_a_shortage("cudaEventCreateWithFlags", new_attached_stream());
}

static void a_query_outlives_a_shortage(void) {
    check_outlives_a_shortage("cudaEventQuery", new_stream());
}

static void a_free_outlives_a_shortage(void) {
    const struct cudasim *simulator = need_simulator();
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t stream = new_stream();
    char *block = new_block(pool, WHOLE, stream);
    keep_busy(block, WHOLE, stream);
    simulator->fail("cudaEventCreateWithFlags", 1, cudaErrorMemoryAllocation, false);
    OK(gpucache_pool_free(pool, block, stream));
    check_reused_once_idle(pool, block);
}

static void *use_with_no_context(void *pool) {
    void *block = new_block(pool, WHOLE, GPUCACHE_STREAM_ANY);
    need_simulator()->fail("cuCtxPushCurrent", 1, cudaErrorMemoryAllocation, false);
    OK(gpucache_pool_free(pool, block, GPUCACHE_STREAM_ANY));
    return NULL;
}

static void a_shortage_at_a_context_switch_costs_no_block(void) {
    need_simulator();
    pthread_t thread;
    gpucache_pool *pool = new_pool(NULL);
    OK(pthread_create(&thread, NULL, use_with_no_context, pool));
    join_thread(thread);
    OK(gpucache_pool_trim(pool));
    CHECK_EQ(stats_of(pool).leased, 0);
}

static void a_failed_detach_is_no_fence(void) {
    const struct cudasim *simulator = need_simulator();
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t stream = new_attached_stream();
    char *block = fenced_block(pool, WHOLE, stream);
    simulator->fail("cudaEventRecord", 1, cudaErrorUnknown, false);
    CHECK_FAILS(gpucache_stream_detach(stream), -EIO, "never reused");
    OK(cudaStreamDestroy(stream));
    check_never_reused(pool, block);
}

static void a_failed_wait_orders_nothing(void) {
    const struct cudasim *simulator = need_simulator();
    gpucache_pool *pool = new_pool("max_fenced_bytes=0,trim_wait_ms=20");
    char *block = fenced_block(pool, WHOLE, NULL);
    simulator->fail("cudaStreamWaitEvent", 1, cudaErrorUnknown, false);
    check_never_reused(pool, block);
}

static void a_segment_that_does_not_open_is_an_error_once(void) {
    const struct cudasim *simulator = need_simulator();
    gpucache_pool *pool = new_pool("transport=ipc");
    const char *function = with_daemon() ? "cudaIpcOpenMemHandle" : "cudaMalloc";
    simulator->fail(function, 1, cudaErrorUnknown, false);
    void *block;
    CHECK_FAILS(gpucache_pool_alloc(pool, &block, CAPACITY, NULL), with_daemon() ? -ENODEV : -EIO,
                function);
    CHECK_EQ(stats_of(pool).leased, 0);
    CHECK_EQ(cudaGetLastError(), cudaSuccess);
    overwritten_block(pool, CAPACITY, NULL);
}

static void one_fence_does_not_hold_back_a_whole_linear_segment(void) {
    gpucache_pool *pool = new_pool("policy=linear,initial_size=0,grow_size=64MiB");
    char *block = fenced_block(pool, MIB, new_attached_stream());
    CU_ASSERT(!overlap(overwritten_block(pool, MIB, new_stream()), MIB, block, MIB));
    CHECK_EQ(stats_of(pool).leases, 1);
    open_gates();
    CHECK_EQ(mismatches(), 0);
}

static const struct test tests[] = {
    TEST(one_fence_does_not_hold_back_a_whole_linear_segment),
    TEST(a_full_memory_makes_the_stream_wait),
    TEST(a_full_memory_waits_for_each_part_of_a_range),
    TEST(a_full_memory_splits_a_fenced_block_against_the_ratio),
    TEST(a_block_for_any_stream_is_waited_for),
    TEST(fenced_segments_make_room_for_a_larger_one),
    TEST(max_fenced_bytes_stops_the_growth),
    TEST(a_trim_that_runs_out_of_time_keeps_the_fence),
    TEST(a_close_that_runs_out_of_time_keeps_the_fence),
    TEST(close_waits_for_work_on_live_blocks),
    TEST(a_failed_record_is_no_fence),
    TEST(a_failed_lazy_record_is_no_fence),
    TEST(an_event_that_cannot_be_made_is_no_fence),
    TEST(a_failed_query_is_not_completion),
    TEST(a_lazy_fence_outlives_a_shortage),
    TEST(a_query_outlives_a_shortage),
    TEST(a_free_outlives_a_shortage),
    TEST(a_shortage_at_a_context_switch_costs_no_block),
    TEST(a_failed_detach_is_no_fence),
    TEST(a_failed_wait_orders_nothing),
    TEST(a_segment_that_does_not_open_is_an_error_once),
};
API_TESTS_MAIN("pending", tests, ON_GPU)
