/* The CUDA calls that a hit makes, as the simulator counts them for the calling thread. */
#include "tests/api/device.h"

enum { ROUNDS = 100, SIZES = 3 };

static void run_round(gpucache_pool *pool, cudaStream_t stream, cudaStream_t named_at_free) {
    static const size_t sizes[SIZES] = {100, 3 * MIB, 40 * MIB};
    void *blocks[SIZES];
    for (size_t i = 0; i < SIZES; i++)
        OK(pool ? gpucache_pool_alloc(pool, &blocks[i], sizes[i], stream)
                : gpucache_malloc(&blocks[i], sizes[i], stream));
    for (size_t i = 0; i < SIZES; i++)
        OK(pool ? gpucache_pool_free(pool, blocks[i], named_at_free)
                : gpucache_free(blocks[i], named_at_free));
}

/* Changing between streams, and between pools, must not leave the fast path's bounds either. */
static void run_all(gpucache_pool *pool, const cudaStream_t streams[2]) {
    for (size_t i = 0; i < 2; i++) {
        run_round(i ? pool : NULL, streams[i], streams[i]);
        run_round(i ? pool : NULL, streams[i], GPUCACHE_STREAM_OF_ALLOC);
    }
}

static void check_no_calls(const cudaStream_t streams[2]) {
    const struct cudasim *simulator = need_simulator();
    gpucache_pool *pool = new_pool(NULL);
    run_all(pool, streams);
    const uint64_t all = simulator->thread_calls("any"),
                   finding = simulator->thread_calls("cudaGetDevice");
    for (int i = 0; i < ROUNDS; i++)
        run_all(pool, streams);
    CHECK_EQ(simulator->thread_calls("any") - all,
             simulator->thread_calls("cudaGetDevice") - finding);
}

static void a_hit_on_the_attached_legacy_stream_only_finds_the_device(void) {
    OK(gpucache_stream_attach(NULL));
    check_no_calls((cudaStream_t[]){NULL, cudaStreamLegacy});
}

static void a_hit_on_an_attached_stream_only_finds_the_device(void) {
    check_no_calls((cudaStream_t[]){new_attached_stream(), new_attached_stream()});
}

static void hits_need_no_call_again_after_a_capture(void) {
    cudaStream_t stream = new_attached_stream();
    gpucache_graph graph = 0;
    OK(gpucache_capture_begin(stream, &graph));
    run_round(NULL, stream, stream);
    OK(gpucache_capture_end(stream));
    OK(gpucache_stream_attach(NULL));
    check_no_calls((cudaStream_t[]){stream, NULL});
}

static void a_hit_under_context_fences_only_finds_the_device(void) {
    OK(gpucache_set_default_options("fence=context"));
    check_no_calls((cudaStream_t[]){new_attached_stream(), NULL});
}

static void check_one_record_for_each_free(const cudaStream_t streams[2]) {
    static const char *const never[] = {"cudaEventCreateWithFlags", "cudaEventQuery",
                                        "cudaStreamWaitEvent",      "cudaStreamSynchronize",
                                        "cudaEventSynchronize",     "cudaDeviceSynchronize"};
    const struct cudasim *simulator = need_simulator();
    gpucache_pool *pool = new_pool(NULL);
    for (int i = 0; i < 10; i++)
        run_all(pool, streams);
    const uint64_t records = simulator->thread_calls("cudaEventRecord");
    uint64_t before[LENGTH(never)];
    for (size_t i = 0; i < LENGTH(never); i++)
        before[i] = simulator->thread_calls(never[i]);
    for (int i = 0; i < ROUNDS; i++)
        run_all(pool, streams);
    CU_ASSERT(simulator->thread_calls("cudaEventRecord") - records <= 4 * ROUNDS * SIZES);
    for (size_t i = 0; i < LENGTH(never); i++)
        CHECK_EQ(simulator->thread_calls(never[i]), before[i]);
}

static void an_unknown_stream_costs_one_record_for_each_free(void) {
    check_one_record_for_each_free((cudaStream_t[]){new_stream(), cudaStreamPerThread});
}

static void the_legacy_stream_costs_one_record_for_each_free(void) {
    check_one_record_for_each_free((cudaStream_t[]){NULL, cudaStreamLegacy});
}

static const struct test tests[] = {
    TEST(a_hit_under_context_fences_only_finds_the_device),
    TEST(the_legacy_stream_costs_one_record_for_each_free),
    TEST(a_hit_on_the_attached_legacy_stream_only_finds_the_device),
    TEST(a_hit_on_an_attached_stream_only_finds_the_device),
    TEST(hits_need_no_call_again_after_a_capture),
    TEST(an_unknown_stream_costs_one_record_for_each_free),
};
API_TESTS_MAIN("calls", tests, ON_GPU | ON_TWO_GPUS)
