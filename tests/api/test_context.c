/* fence=context: a block leaves its stream only after all the work queued before its free. */
#include "common/clock.h"
#include "tests/api/device.h"
#include "tests/api/node.h"

#define CONTEXT "fence=context,trim_wait_ms=20," KEEP_ALL

/* As PyTorch's programs do: another stream still reads the block, and nothing says so. */
static char *free_under_a_stranger(gpucache_pool *pool, size_t size, cudaStream_t stream) {
    char *block = new_block(pool, size, stream);
    keep_busy(block, size, new_stream());
    free_block(pool, block, stream);
    return block;
}

static void only_its_own_stream_gets_the_block(void) {
    const cudaStream_t streams[] = {NULL, new_attached_stream(), new_stream(), cudaStreamPerThread};
    for (size_t i = 0; i < LENGTH(streams); i++) {
        gpucache_pool *pool = new_pool("fence=context,leak_report=off");
        char *block = free_under_a_stranger(pool, WHOLE, streams[i]);
        CU_ASSERT(overwritten_block(pool, WHOLE, new_attached_stream()) != block);
        CU_ASSERT(overwritten_block(pool, WHOLE, new_stream()) != block);
        CHECK_EQ(new_block(pool, WHOLE, streams[i]), block);
        free_block(pool, block, streams[i]);
        open_gates();
        const char *first = new_block(pool, WHOLE, new_stream()); /* this records the fence */
        CHECK_EQ(mismatches(), 0);
        CU_ASSERT(first == block || overwritten_block(pool, WHOLE, new_stream()) == block);
        OK(gpucache_pool_close(pool));
    }
}

static void a_trim_keeps_the_fence(void) {
    static const char *const options[] = {CONTEXT, CONTEXT ",transport=vmm",
                                          CONTEXT ",transport=local", CONTEXT ",policy=paged"};
    for (size_t i = 0; i < LENGTH(options); i++) {
        gpucache_pool *pool = new_pool(options[i]), *next = new_pool(options[i]);
        free_under_a_stranger(pool, WHOLE, NULL);
        OK(gpucache_pool_trim(pool));
        overwritten_block(next, WHOLE, new_stream());
        open_gates();
        CHECK_EQ(mismatches(), 0);
    }
}

static void a_full_memory_makes_the_stream_wait_for_the_context(void) {
    need_capacity();
    gpucache_pool *pool = new_pool(CONTEXT);
    cudaStream_t stream = new_stream();
    char *block = free_under_a_stranger(pool, CAPACITY, NULL);
    CHECK_EQ(new_block(pool, CAPACITY, stream), block);
    fill(block, CAPACITY, 1, stream);
    CHECK_EQ(cudaStreamQuery(stream), cudaErrorNotReady);
    open_gates();
    CHECK_EQ(mismatches(), 0);
}

static void a_free_for_any_stream_does_not_wait(void) {
    gpucache_pool *pool = new_pool(CONTEXT);
    char *block = new_block(pool, WHOLE, NULL);
    keep_busy(block, WHOLE, new_stream());
    free_block(pool, block, GPUCACHE_STREAM_ANY);
    CU_ASSERT(overwritten_block(pool, WHOLE, new_stream()) != block);
    CU_ASSERT(new_block(pool, WHOLE, NULL) != block);
    open_gates();
    CHECK_EQ(mismatches(), 0);
}

static void a_recorded_use_waits_for_that_stream_alone(void) {
    gpucache_pool *pool = new_pool(CONTEXT);
    cudaStream_t own = new_attached_stream(), user = new_attached_stream();
    char *block = new_block(pool, WHOLE, own);
    OK(gpucache_record_stream(block, user));
    keep_busy(block, WHOLE, user);
    free_block(pool, block, own);
    CU_ASSERT(overwritten_block(pool, WHOLE, own) != block);
    open_gates();
    OK(cudaStreamSynchronize(user));
    close_gate(new_stream()); /* as a receive that waits for its peer */
    CHECK_EQ(overwritten_block(pool, WHOLE, own), block);

    OK(gpucache_record_stream(block, user));
    OK(kernel_delay(30, user));
    free_block(pool, block, own);
    AWAIT(stats_of(pool).idle == WHOLE); /* with no further call */
    CHECK_EQ(overwritten_block(pool, WHOLE, own), block);
    open_gates();
    CHECK_EQ(mismatches(), 0);
}

static void a_full_memory_waits_for_a_recorded_use(void) {
    need_capacity();
    gpucache_pool *pool = new_pool(CONTEXT);
    cudaStream_t own = new_attached_stream(), user = new_attached_stream();
    char *block = new_block(pool, CAPACITY, own);
    OK(gpucache_record_stream(block, user));
    keep_busy(block, CAPACITY, user);
    free_block(pool, block, own);
    CHECK_EQ(new_block(pool, CAPACITY, own), block);
    fill(block, CAPACITY, 1, own);
    open_gates();
    CHECK_EQ(mismatches(), 0);
}

/* Each way to need a fence meets a capture: decay, another stream's miss, a trim and a reclaim. */
static void check_capture_survives(cudaStream_t captured, bool is_announced) {
    gpucache_pool *pool = new_pool(CONTEXT ",idle_ms=10");
    cudaStream_t own = new_attached_stream(), other = new_attached_stream();
    char *blocks[] = {new_block(pool, WHOLE, own), new_block(pool, 2 * WHOLE, own),
                      new_block(pool, 3 * WHOLE, own)};
    gpucache_graph memory = 0;
    cudaGraph_t graph;
    if (is_announced)
        OK(gpucache_capture_begin(captured, &memory));
    OK(cudaStreamBeginCapture(captured, cudaStreamCaptureModeGlobal));
    free_block(pool, blocks[0], own);
    AWAIT(stats_of(pool).segments == 2);
    free_block(pool, blocks[1], own);
    CU_ASSERT(new_block(pool, 2 * WHOLE, other) != blocks[1]);
    OK(gpucache_pool_trim(pool));
    free_block(pool, blocks[2], own);
    if (with_daemon())
        CU_ASSERT(rival_takes(CAPACITY - 2 * WHOLE) != 0);
    sleep_us(50000);
    CHECK_EQ(cudaStreamEndCapture(captured, &graph), cudaSuccess);
    if (is_announced)
        OK(gpucache_capture_end(captured));
    if (with_daemon())
        AWAIT(node_now().own_leased == 2 * WHOLE);
}

static void no_fence_spoils_an_announced_capture(void) {
    restart_daemon_with("answer_timeout_ms=50");
    check_capture_survives(new_stream(), true);
}

static void nor_one_on_an_attached_stream(void) {
    restart_daemon_with("answer_timeout_ms=50");
    check_capture_survives(new_attached_stream(), false);
}

static void nor_one_on_a_blocking_stream(void) {
    restart_daemon_with("answer_timeout_ms=50");
    check_capture_survives(new_blocking_stream(), false);
}

static const struct test tests[] = {
    TEST(only_its_own_stream_gets_the_block),
    TEST(a_trim_keeps_the_fence),
    TEST(a_full_memory_makes_the_stream_wait_for_the_context),
    TEST(a_free_for_any_stream_does_not_wait),
    TEST(a_recorded_use_waits_for_that_stream_alone),
    TEST(a_full_memory_waits_for_a_recorded_use),
    TEST(no_fence_spoils_an_announced_capture),
    TEST(nor_one_on_an_attached_stream),
    TEST(nor_one_on_a_blocking_stream),
};
API_TESTS_MAIN("context fences", tests, ON_GPU)
