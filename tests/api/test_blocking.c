/* A free on the legacy stream orders the blocking streams, as cudaFreeAsync() does. */
#include "tests/api/device.h"

/* Returns whether the block was reused. */
static bool use_on_two_streams(gpucache_pool *pool, size_t size, cudaStream_t named_at_free,
                               cudaStream_t first, cudaStream_t second) {
    char *block = new_block(pool, size, NULL);
    keep_busy(block, size, first);
    free_block(pool, block, named_at_free);
    char *next = new_block(pool, size, NULL);
    fill(next, size, 1, second);
    CHECK_EQ(cudaStreamQuery(second), cudaErrorNotReady);
    open_gates();
    CHECK_EQ(mismatches(), 0);
    free_block(pool, next, NULL);
    return next == block;
}

/* The rounds take it from a miss to a parked block. */
static void the_next_user_follows_the_last(void) {
    const cudaStream_t frees[] = {NULL, cudaStreamLegacy, GPUCACHE_STREAM_OF_ALLOC};
    cudaStream_t first = new_blocking_stream(), second = new_blocking_stream();
    gpucache_pool *pool = new_pool(NULL);
    for (size_t round = 0; round < 4 * LENGTH(frees); round++)
        CU_ASSERT(use_on_two_streams(pool, round % 2 ? KIB : WHOLE, frees[round % LENGTH(frees)],
                                     round % 4 == 3 ? cudaStreamPerThread : first, second));
}

static void so_it_does_under_each_policy(void) {
    static const char *const options[] = {"policy=bins", "policy=exact", "policy=paged",
                                          "policy=linear,initial_size=64MiB", "alignment=4096"};
    cudaStream_t first = new_blocking_stream(), second = new_blocking_stream();
    for (size_t i = 0; i < LENGTH(options); i++)
        CU_ASSERT(use_on_two_streams(new_pool(options[i]), WHOLE, NULL, first, second));
}

static void attaching_opts_out_until_the_detach(void) {
    cudaStream_t first = new_blocking_stream(), second = new_blocking_stream();
    gpucache_pool *pool = new_pool(NULL);
    OK(gpucache_stream_attach(NULL));
    char *block = new_block(pool, WHOLE, NULL);
    close_gate(first);
    free_block(pool, block, NULL);
    fill(new_block(pool, WHOLE, NULL), WHOLE, 1, second);
    OK(cudaStreamSynchronize(second)); /* nothing makes it wait for the gate */
    open_gates();
    OK(gpucache_stream_detach(NULL));
    CU_ASSERT(use_on_two_streams(pool, WHOLE, NULL, first, second));
}

static void check_free_during_capture(bool is_announced) {
    cudaStream_t user = new_blocking_stream(), captured = new_blocking_stream();
    gpucache_pool *pool = new_pool(NULL);
    char *block = new_block(pool, WHOLE, NULL);
    keep_busy(block, WHOLE, user);
    gpucache_graph memory = 0;
    cudaGraph_t graph;
    if (is_announced)
        OK(gpucache_capture_begin(captured, &memory));
    OK(cudaStreamBeginCapture(captured, cudaStreamCaptureModeGlobal));
    free_block(pool, block, NULL);
    CHECK_EQ(cudaStreamEndCapture(captured, &graph), cudaSuccess);
    if (is_announced)
        OK(gpucache_capture_end(captured));
    char *next = new_block(pool, WHOLE, NULL);
    CU_ASSERT(next != block);
    fill(next, WHOLE, 1, new_blocking_stream());
    open_gates();
    CHECK_EQ(mismatches(), 0);
    CHECK_EQ(new_block(pool, WHOLE, NULL), block);
}

static void a_free_spares_a_blocking_streams_capture(void) {
    check_free_during_capture(true);
    check_free_during_capture(false);
}

static void a_graph_released_on_it_orders_them_too(void) {
    cudaStream_t first = new_blocking_stream(), second = new_blocking_stream();
    gpucache_pool *pool = new_pool(NULL);
    gpucache_graph memory = 0;
    cudaGraph_t graph;
    OK(gpucache_capture_begin(first, &memory));
    OK(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    char *block = new_block(pool, WHOLE, first);
    free_block(pool, block, first);
    OK(cudaStreamEndCapture(first, &graph));
    OK(gpucache_capture_end(first));
    keep_busy(block, WHOLE, first); /* as a launch would */
    OK(gpucache_graph_release(memory, NULL));
    fill(new_block(pool, WHOLE, NULL), WHOLE, 1, second);
    open_gates();
    CHECK_EQ(mismatches(), 0);
}

static const struct test tests[] = {
    TEST(the_next_user_follows_the_last),         TEST(so_it_does_under_each_policy),
    TEST(attaching_opts_out_until_the_detach),    TEST(a_free_spares_a_blocking_streams_capture),
    TEST(a_graph_released_on_it_orders_them_too),
};
API_TESTS_MAIN("blocking streams", tests, ON_GPU)
