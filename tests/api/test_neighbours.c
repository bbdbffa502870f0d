/* What a program gives up is the driver's, where programs outside gpucache can have it. */
#include "common/clock.h"
#include "tests/api/device.h"
#include "tests/api/node.h"

static const char *const ways[] = {"transport=ipc", "transport=vmm", "transport=local",
                                   "policy=paged"};

static uint64_t taken(void) {
    return need_simulator()->bytes_in_use(0);
}

static void a_trim_and_a_close_return_the_memory(void) {
    for (size_t i = 0; i < LENGTH(ways); i++) {
        gpucache_pool *pool = new_pool(ways[i]);
        new_block(pool, KIB, NULL);
        free_block(pool, new_block(pool, WHOLE, NULL), NULL);
        OK(gpucache_pool_trim(pool));
        CHECK_EQ(taken(), 2 * MIB);
        free_block(pool, new_block(pool, WHOLE, NULL), NULL);
        OK(gpucache_pool_close(pool));
        CHECK_EQ(taken(), 0);
    }
}

static void a_trim_waits_for_kernels(void) {
    restart_daemon_with("lease_timeout_ms=60s");
    for (size_t i = 0; i < LENGTH(ways); i++) {
        gpucache_pool *pool = new_pool(ways[i]);
        fenced_block(pool, WHOLE, new_stream());
        const pthread_t opener = open_gates_soon();
        OK(gpucache_pool_trim(pool));
        CHECK_EQ(taken(), 0);
        join_thread(opener);
        CHECK_EQ(mismatches(), 0);
    }
}

/* A GPU's closes wait for all the process's kernels. */
static void what_outlasts_the_wait_follows_later(void) {
    restart_daemon_with(SHORT_LEASES);
    need_simulator()->stall("cudaIpcCloseMemHandle", CUDASIM_STALL_SYNC);
    need_simulator()->stall("cudaFree", CUDASIM_STALL_SYNC);
    if (!with_daemon())
        OK(gpucache_set_default_options("trim_wait_ms=50"));
    for (size_t i = 0; i < LENGTH(ways); i++) {
        gpucache_pool *pool = new_pool(ways[i]);
        char *settled = new_block(pool, 2 * WHOLE, NULL);
        free_block(pool, settled, GPUCACHE_STREAM_ANY);
        fenced_block(pool, WHOLE, new_stream());
        OK(gpucache_pool_trim(pool));
        CU_ASSERT(taken() >= WHOLE);
        open_gates();
        AWAIT(taken() == 0);
        CHECK_EQ(mismatches(), 0);
    }
}

static void a_trim_does_not_wait_during_a_capture(void) {
    restart_daemon_with("lease_timeout_ms=1h");
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t stream = new_stream();
    fenced_block(pool, WHOLE, new_stream());
    gpucache_graph memory = 0;
    cudaGraph_t graph;
    OK(gpucache_capture_begin(stream, &memory));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(gpucache_pool_trim(pool));
    open_gates();
    CHECK_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
    OK(gpucache_capture_end(stream));
    AWAIT(taken() == 0);
}

static void what_has_decayed_leaves_at_the_trim(void) {
    gpucache_pool *pool = new_pool("idle_ms=10");
    free_block(pool, new_block(pool, WHOLE, NULL), NULL);
    AWAIT(with_daemon() ? node_now().cached == WHOLE : taken() == 0);
    OK(gpucache_pool_trim(pool));
    CHECK_EQ(taken(), 0);
}

static void a_warm_cache_keeps_it(void) {
    restart_daemon_with("warm_cache=on");
    gpucache_pool *pool = new_pool(NULL);
    free_block(pool, new_block(pool, WHOLE, NULL), GPUCACHE_STREAM_ANY);
    OK(gpucache_pool_trim(pool));
    CHECK_EQ(taken(), with_daemon() ? WHOLE : 0);
    new_block(pool, WHOLE, NULL);
    CHECK_EQ(need_simulator()->node_calls("cudaMalloc"), with_daemon() ? 1 : 2);
}

static const struct test tests[] = {
    TEST(a_trim_and_a_close_return_the_memory), TEST(a_trim_waits_for_kernels),
    TEST(what_outlasts_the_wait_follows_later), TEST(a_trim_does_not_wait_during_a_capture),
    TEST(what_has_decayed_leaves_at_the_trim),  TEST(a_warm_cache_keeps_it),
};
API_TESTS_MAIN("neighbours", tests, ON_GPU)
