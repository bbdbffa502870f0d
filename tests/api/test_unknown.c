/* A stream that is not attached has hits too, once it has freed a block. They are as careful as the
 * first calls were. */
#include "tests/api/device.h"

/* Returns a live block on which no work is pending. The calls that follow are hits. */
static char *warm_block(gpucache_pool *pool, cudaStream_t stream) {
    for (int i = 0; i < 3; i++)
        free_block(pool, new_block(pool, WHOLE, stream), stream);
    OK(cudaDeviceSynchronize());
    return new_block(pool, WHOLE, stream);
}

static void a_hit_fences_the_work_since_the_last_free(void) {
    const cudaStream_t streams[] = {new_stream(), cudaStreamPerThread};
    for (size_t i = 0; i < LENGTH(streams); i++) {
        gpucache_pool *pool = new_pool(NULL);
        char *block = warm_block(pool, streams[i]);
        keep_busy(block, WHOLE, streams[i]);
        free_block(pool, block, streams[i]);
        check_fenced(pool, block, new_stream());
    }
}

static void a_recycled_handle_does_not_get_a_parked_block(void) {
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t stream = new_stream();
    char *block = warm_block(pool, stream);
    keep_busy(block, WHOLE, stream);
    free_block(pool, block, stream);
    OK(cudaStreamDestroy(stream));
    cudaStream_t next = new_stream();
    CU_ASSERT(next == stream || !cudasim());
    check_fenced(pool, block, next);
}

static void a_capture_is_noticed_between_hits(void) {
    gpucache_pool *pool = new_pool(NULL);
    const cudaStream_t streams[] = {new_stream(), cudaStreamPerThread};
    for (size_t i = 0; i < LENGTH(streams); i++) {
        char *block = warm_block(pool, streams[i]);
        cudaGraph_t graph;
        OK(cudaStreamBeginCapture(streams[i], cudaStreamCaptureModeGlobal));
        fill(block, WHOLE, 1, streams[i]);
        free_block(pool, block, streams[i]);
        OK(cudaStreamEndCapture(streams[i], &graph));
        CU_ASSERT(new_block(pool, WHOLE, streams[i]) != block);
    }
}

static void a_hit_whose_record_fails_is_never_reused(void) {
    const struct cudasim *simulator = need_simulator();
    gpucache_pool *pool = new_pool("leak_report=off");
    cudaStream_t stream = new_stream();
    char *block = warm_block(pool, stream);
    simulator->fail("cudaEventRecord", 1, cudaErrorUnknown, false);
    CHECK_FAILS(gpucache_pool_free(pool, block, stream), -EIO, "never reused");
    CHECK_EQ(cudaGetLastError(), cudaSuccess);
    CU_ASSERT(new_block(pool, WHOLE, stream) != block);
}

static void a_free_that_is_no_hit_records_once(void) {
    const struct cudasim *simulator = need_simulator();
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t stream = new_stream();
    void *labelled;
    OK(gpucache_pool_alloc_ex(pool, &labelled, WHOLE, stream, 0, "has a note"));
    warm_block(pool, stream);
    const uint64_t records = simulator->calls("cudaEventRecord");
    free_block(pool, labelled, stream);
    CHECK_EQ(simulator->calls("cudaEventRecord") - records, 1);
}

static void a_hit_makes_only_the_calls_that_it_needs(void) {
    const struct cudasim *simulator = need_simulator();
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t stream = new_stream();
    char *block = warm_block(pool, stream);
    for (int i = 0; i < 10; i++) { /* until the stream has all its events */
        free_block(pool, block, stream);
        block = new_block(pool, WHOLE, stream);
    }
    static const struct {
        const char *name;
        uint64_t count;
    } expected[] = {{"cuThreadExchangeStreamCaptureMode", 4},
                    {"cuCtxPushCurrent", 0},
                    {"cuStreamIsCapturing", 2},
                    {"cuStreamGetId", 2},
                    {"cuEventRecord", 1}};
    uint64_t before[LENGTH(expected)];
    for (size_t i = 0; i < LENGTH(expected); i++)
        before[i] = simulator->calls(expected[i].name);
    free_block(pool, block, stream);
    new_block(pool, WHOLE, stream);
    for (size_t i = 0; i < LENGTH(expected); i++)
        CHECK_EQ(simulator->calls(expected[i].name) - before[i], expected[i].count);
}

static const struct test tests[] = {
    TEST(a_hit_fences_the_work_since_the_last_free),
    TEST(a_recycled_handle_does_not_get_a_parked_block),
    TEST(a_capture_is_noticed_between_hits),
    TEST(a_hit_whose_record_fails_is_never_reused),
    TEST(a_free_that_is_no_hit_records_once),
    TEST(a_hit_makes_only_the_calls_that_it_needs),
};
API_TESTS_MAIN("unknown streams", tests, ON_GPU | ON_TWO_GPUS)
