/* A caller compiled for per-thread default streams: its stream 0 is not the legacy one. */

/* Only gpucache.h is read with this set, because the simulator lacks CUDA's _ptsz symbols. */
#define CUDA_API_PER_THREAD_DEFAULT_STREAM
#include "client/include/gpucache.h"
#undef CUDA_API_PER_THREAD_DEFAULT_STREAM

#include "tests/api/device.h"

/* The fixture is compiled without the macro, so there NULL is the legacy stream. */
static void check_is_per_thread(gpucache_pool *pool, const void *block) {
    CU_ASSERT(overwritten_block(pool, WHOLE, new_stream()) != block);
    CU_ASSERT(new_block(pool, WHOLE, NULL) != block);
    CHECK_EQ(new_block(pool, WHOLE, cudaStreamPerThread), block);
    open_gates();
    CHECK_EQ(mismatches(), 0);
}

static void malloc_and_free_translate_stream_zero(void) {
    gpucache_pool *pool;
    void *block, *again;
    OK(gpucache_default_pool(&pool));
    OK(gpucache_stream_attach(0));
    OK(gpucache_malloc(&block, WHOLE, 0));
    keep_busy(block, WHOLE, cudaStreamPerThread);
    OK(gpucache_free(block, 0));
    OK(gpucache_malloc(&again, WHOLE, 0));
    CHECK_EQ(again, block);
    OK(gpucache_free(block, GPUCACHE_STREAM_OF_ALLOC));
    OK(gpucache_stream_detach(0));
    check_is_per_thread(pool, block);
}

static void pools_translate_stream_zero(void) {
    gpucache_pool *pool = new_pool(NULL);
    void *block, *again;
    OK(gpucache_pool_alloc(pool, &block, WHOLE, 0));
    keep_busy(block, WHOLE, cudaStreamPerThread);
    OK(gpucache_pool_free(pool, block, 0));
    OK(gpucache_pool_alloc(pool, &again, WHOLE, 0));
    CHECK_EQ(again, block);
    OK(gpucache_pool_free(pool, block, 0));
    check_is_per_thread(pool, block);
}

static void captures_translate_stream_zero(void) {
    gpucache_pool *pool = new_pool(NULL);
    gpucache_graph graph = 0;
    cudaGraph_t captured;
    OK(gpucache_capture_begin(0, &graph));
    OK(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal));
    char *block = new_block(pool, WHOLE, cudaStreamPerThread);
    free_block(pool, block, cudaStreamPerThread);
    OK(cudaStreamEndCapture(cudaStreamPerThread, &captured));
    OK(gpucache_capture_end(0));
    close_gate(cudaStreamPerThread);
    OK(gpucache_graph_release(graph, 0));
    check_is_per_thread(pool, block);
}

static const struct test tests[] = {
    TEST(malloc_and_free_translate_stream_zero),
    TEST(pools_translate_stream_zero),
    TEST(captures_translate_stream_zero),
};
API_TESTS_MAIN("per-thread default stream", tests, ON_GPU)
