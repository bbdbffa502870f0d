/* What a freed block waits for: its own stream, other streams, the caller's events. */
#include "tests/api/device.h"

/* The block is the pool's only one, and busy. No stream gets it until the gates open. */
static void check_held_back(gpucache_pool *pool, const char *block, cudaStream_t freed_on) {
    CU_ASSERT(overwritten_block(pool, WHOLE, freed_on) != block);
    CU_ASSERT(overwritten_block(pool, WHOLE, new_stream()) != block);
    open_gates();
    CHECK_EQ(mismatches(), 0);
    CHECK_EQ(overwritten_block(pool, WHOLE, freed_on), block);
    OK(gpucache_pool_close(pool));
}

static cudaGraphExec_t end_capture(cudaStream_t stream) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamEndCapture(stream, &graph));
    OK(gpucache_capture_end(stream));
    OK(cudaGraphInstantiate(&executable, graph, 0));
    OK(cudaGraphDestroy(graph));
    return executable;
}

static gpucache_graph begin_capture(cudaStream_t stream) {
    gpucache_graph graph = 0;
    OK(gpucache_capture_begin(stream, &graph));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    return graph;
}

/* ---- reuse_same_stream ---- */

static void same_stream_reuse_is_a_switch(void) {
    const cudaStream_t streams[] = {NULL, new_stream(), new_attached_stream()};
    for (size_t i = 0; i < 2 * LENGTH(streams); i++) {
        const bool is_on = i % 2;
        const size_t size = i % 3 ? WHOLE : KIB;
        cudaStream_t stream = streams[i / 2];
        gpucache_pool *pool = new_pool(is_on ? "reuse_same_stream=on" : "reuse_same_stream=off");
        char *block = fenced_block(pool, size, stream);
        CHECK_EQ(overlap(new_block(pool, size, stream), size, block, size), is_on);
        open_gates();
        CHECK_EQ(mismatches(), 0);
        if (!is_on && size == WHOLE)
            CHECK_EQ(new_block(pool, size, stream), block);
        OK(gpucache_pool_set(pool, "caching=off"));
    }
}

/* ---- direct ---- */

static void direct_asks_the_driver_for_the_exact_size(void) {
    const struct cudasim *simulator = need_simulator();
    OK(gpucache_stream_attach(NULL));
    gpucache_pool *pool = new_pool("policy=direct,daemon=off");
    const uint64_t mallocs = simulator->calls("cudaMalloc"), frees = simulator->calls("cudaFree");
    char *block = new_block(pool, 1001, NULL);
    CHECK_EQ(stats_of(pool).leased, 1001);
    CHECK_EQ(simulator->calls("cudaMalloc"), mallocs + 1);
    fill(block, 1001, 1, NULL);
    CHECK_EQ(mismatches(), 0);
    free_block(pool, block, NULL);
    CHECK_EQ(simulator->calls("cudaFree"), frees + 1);
}

static void what_is_not_kept_still_waits_for_its_kernels(void) {
    static const char *const options[] = {"policy=direct", "caching=off", "max_cached_bytes=1"};
    for (size_t i = 0; i < LENGTH(options); i++) {
        gpucache_pool *pool = new_pool(options[i]);
        fenced_block(pool, WHOLE, i % 2 ? new_stream() : new_attached_stream());
        CHECK_EQ(stats_of(pool).leased, 0);
        overwritten_block(pool, WHOLE, new_stream());
        open_gates();
        CHECK_EQ(mismatches(), 0);
    }
}

static void what_a_graph_releases_obeys_the_cache_limit(void) {
    gpucache_pool *pool = new_pool("policy=direct");
    cudaStream_t stream = new_attached_stream();
    const gpucache_graph graph = begin_capture(stream);
    free_block(pool, new_block(pool, WHOLE, stream), stream);
    end_capture(stream);
    CHECK_EQ(stats_of(pool).leased, WHOLE);
    OK(gpucache_graph_release(graph, stream));
    CHECK_EQ(stats_of(pool).leased, 0);
}

/* With the memory full, a capture carves up what it has freed, whatever the policy. */
static void direct_blocks_stay_apart_as_a_last_resort(void) {
    need_capacity();
    gpucache_pool *pool = new_pool("policy=direct");
    cudaStream_t stream = new_attached_stream();
    begin_capture(stream);
    free_block(pool, new_block(pool, CAPACITY, stream), stream);
    void *blocks[4];
    for (size_t i = 0; i < LENGTH(blocks); i++) {
        const int r = gpucache_pool_alloc(pool, &blocks[i], 300, stream);
        CU_ASSERT(r == 0 || (i > 0 && r == -ENOMEM));
        CHECK_EQ((uintptr_t)blocks[i] % 256, 0);
        for (size_t j = 0; j < i && r == 0; j++)
            CU_ASSERT(!overlap(blocks[i], 300, blocks[j], 300));
    }
    end_capture(stream);
}

/* ---- A fence that cannot be recorded ---- */

/* The errors are not sticky, so that the test can go on to ask for the block. */
static void a_block_with_no_fence_is_never_reused(void) {
    const struct cudasim *simulator = need_simulator();
    gpucache_pool *pool = new_pool("leak_report=off");
    cudaStream_t stream = new_stream(), second = new_stream(), healthy = new_stream();
    char *block = new_block(pool, WHOLE, stream), *next = new_block(pool, WHOLE, second);
    simulator->fail("cudaEventRecord", 1, cudaErrorUnknown, false);
    CHECK_FAILS(gpucache_pool_free(pool, block, stream), -EIO, "(CUDA error 999)");
    CHECK_HAS(gpucache_last_error(), "never reused");
    simulator->fail("cudaEventRecord", 1, cudaErrorInvalidValue, false);
    CHECK_FAILS(gpucache_pool_free(pool, next, second), -EIO, "(CUDA error 999)");
    CHECK_FAILS(gpucache_pool_free(pool, block, healthy), -EINVAL, "double free");

    OK(cudaDeviceSynchronize());
    OK(gpucache_pool_trim(pool));
    for (int i = 0; i < 3; i++) {
        const char *other = new_block(pool, WHOLE, i ? healthy : stream);
        CU_ASSERT(other != block && other != next);
    }
    CHECK_EQ(stats_of(pool).leased, 5 * WHOLE);
    CHECK_EQ(gpucache_pool_close(pool), 0);
}

/* On an attached stream the record comes later, when another stream wants the block. */
static void nor_is_one_whose_lazy_fence_fails(void) {
    const struct cudasim *simulator = need_simulator();
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t other = new_stream();
    const char *block = fenced_block(pool, WHOLE, new_attached_stream());
    simulator->fail("cudaEventRecord", 1, cudaErrorMemoryAllocation, false);
    CU_ASSERT(overwritten_block(pool, WHOLE, other) != block);
    OK(gpucache_pool_trim(pool));
    CU_ASSERT(overwritten_block(pool, WHOLE, other) != block);
    open_gates();
    CHECK_EQ(mismatches(), 0);
}

static void frees_return_when_every_call_fails(void) {
    const struct cudasim *simulator = need_simulator();
    gpucache_pool *pool = new_pool("leak_report=off");
    const cudaStream_t streams[] = {new_stream(), cudaStreamPerThread, GPUCACHE_STREAM_ANY};
    char *blocks[LENGTH(streams)];
    for (size_t i = 0; i < LENGTH(streams); i++)
        blocks[i] = new_block(pool, WHOLE, streams[i]);
    simulator->fail("any", 1, cudaErrorIllegalAddress, true);
    for (size_t i = 0; i < LENGTH(streams); i++)
        CHECK_FAILS(gpucache_pool_free(pool, blocks[i], streams[i]), -EIO, "CUDA error 700");
    CHECK_EQ(gpucache_pool_close(pool), 0);
}

/* ---- gpucache_pool_free_after ---- */

static cudaEvent_t event_on(cudaStream_t stream) {
    cudaEvent_t event;
    OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    OK(cudaEventRecord(event, stream));
    return event;
}

static void a_free_waits_for_each_of_many_events(void) {
    cudaEvent_t events[100];
    cudaStream_t idle = new_stream(), user = new_stream();
    const cudaStream_t streams[] = {NULL, new_stream(), new_attached_stream()};
    for (size_t round = 0; round < LENGTH(streams); round++) {
        const size_t busy = round * (LENGTH(events) - 1) / (LENGTH(streams) - 1);
        gpucache_pool *pool = new_pool("leak_report=off");
        char *block = new_block(pool, WHOLE, streams[round]);
        keep_busy(block, WHOLE, user);
        for (size_t i = 0; i < LENGTH(events); i++)
            events[i] = event_on(i == busy ? user : idle);
        CHECK_EQ(gpucache_pool_free_after(pool, block, streams[round], events, LENGTH(events)), 0);
        CHECK_EQ(stats_of(pool).live, 0);
        for (size_t i = 0; i < LENGTH(events); i++)
            OK(round % 2 ? cudaEventDestroy(events[i]) : cudaEventRecord(events[i], idle));
        OK(cudaStreamSynchronize(idle));
        check_held_back(pool, block, streams[round]);
    }
}

static void a_free_with_events_waits_for_its_stream_too(void) {
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t stream = new_attached_stream(), other = new_stream();
    const cudaEvent_t event = event_on(other);
    for (size_t count = 0; count < 2; count++) {
        char *block = new_block(pool, WHOLE, stream);
        keep_busy(block, WHOLE, stream);
        OK(gpucache_pool_free_after(pool, block, stream, count ? &event : NULL, count));
        CU_ASSERT(overwritten_block(pool, WHOLE, other) != block);
        open_gates();
        CHECK_EQ(mismatches(), 0);
    }
}

static void one_failed_free_with_events_spoils_no_other(void) {
    const struct cudasim *simulator = need_simulator();
    gpucache_pool *pool = new_pool(NULL);
    OK(gpucache_stream_attach(NULL));
    const cudaEvent_t event = event_on(NULL);
    char *first = new_block(pool, KIB, NULL), *second = new_block(pool, KIB, NULL);
    simulator->fail("cudaEventRecord", 1, cudaErrorMemoryAllocation, false);
    CHECK_FAILS(gpucache_pool_free_after(pool, first, NULL, &event, 1), -EIO, "never reused");
    OK(cudaDeviceSynchronize());
    CHECK_EQ(gpucache_pool_free_after(pool, second, NULL, &event, 1), 0);
}

static void a_refused_free_with_events_leaves_the_block_live(void) {
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t stream = new_attached_stream();
    const cudaEvent_t events[] = {event_on(stream), NULL};
    char *block = new_block(pool, WHOLE, stream);
    CHECK_FAILS(gpucache_pool_free_after(pool, block, stream, NULL, 1), -EINVAL, "events");
    CHECK_FAILS(gpucache_pool_free_after(pool, block, stream, events, 2), -EINVAL, "events[i]");
    begin_capture(stream);
    CHECK_FAILS(gpucache_pool_free_after(pool, block, stream, events, 1), -EBUSY, "capture");
    end_capture(stream);
    CHECK_EQ(gpucache_pool_free_after(pool, block, stream, events, 1), 0);
}

/* ---- gpucache_record_stream ---- */

enum afterwards { STAYS, IS_DETACHED, IS_DESTROYED, IS_ATTACHED };

static void check_recorded(cudaStream_t user, bool record_first, enum afterwards afterwards) {
    gpucache_pool *pool = new_pool("leak_report=off");
    cudaStream_t owner = new_attached_stream();
    char *block = new_block(pool, WHOLE, owner);
    if (record_first)
        OK(gpucache_record_stream(block, user));
    keep_busy(block, WHOLE, user);
    if (!record_first)
        OK(gpucache_record_stream(block, user));
    if (afterwards == IS_DETACHED)
        OK(gpucache_stream_detach(user));
    if (afterwards == IS_DETACHED || afterwards == IS_DESTROYED)
        OK(cudaStreamDestroy(user));
    if (afterwards == IS_ATTACHED)
        OK(gpucache_stream_attach(user));
    free_block(pool, block, owner);
    check_held_back(pool, block, owner);
}

static void recording_an_attached_stream_covers_later_work(void) {
    check_recorded(new_attached_stream(), true, STAYS);
    check_recorded(NULL, true, STAYS);
}

static void recording_another_stream_covers_its_work_so_far(void) {
    check_recorded(new_stream(), false, STAYS);
    check_recorded(cudaStreamPerThread, false, STAYS);
}

static void a_recorded_stream_may_change_before_the_free(void) {
    check_recorded(new_stream(), false, IS_DESTROYED);
    check_recorded(new_stream(), false, IS_ATTACHED);
    check_recorded(new_attached_stream(), true, IS_DETACHED);
}

static void a_block_waits_for_each_of_many_recorded_streams(void) {
    gpucache_pool *pool = new_pool("leak_report=off");
    char *block = new_block(pool, WHOLE, NULL);
    for (int i = 0; i < 20; i++) {
        cudaStream_t user = i % 2 ? new_stream() : new_attached_stream();
        if (i == 11)
            keep_busy(block, WHOLE, user);
        OK(gpucache_record_stream(block, user));
    }
    free_block(pool, block, NULL);
    check_held_back(pool, block, NULL);
}

static void recording_works_on_the_default_pool_and_on_host(void) {
    cudaStream_t user = new_stream();
    gpucache_pool *host;
    void *on_device, *other;
    OK(gpucache_pool_open(&host, "host", NULL));
    OK(gpucache_malloc(&on_device, WHOLE, NULL));
    char *block = new_block(host, WHOLE, NULL);
    close_gate(user);
    OK(gpucache_record_stream(on_device, user));
    OK(gpucache_record_stream(block, user));
    OK(gpucache_free(on_device, NULL));
    free_block(host, block, NULL);
    OK(gpucache_malloc(&other, WHOLE, NULL));
    CU_ASSERT(other != on_device);
    CU_ASSERT(new_block(host, WHOLE, NULL) != block);
    open_gates();
    OK(cudaDeviceSynchronize());
    CHECK_EQ(new_block(host, WHOLE, NULL), block);
}

static void recording_in_a_capture_keeps_the_block_for_the_graph(void) {
    gpucache_pool *pool = new_pool("leak_report=off");
    cudaStream_t owner = new_attached_stream(), user = new_attached_stream();
    char *block = new_block(pool, WHOLE, owner);
    const gpucache_graph graph = begin_capture(user);
    keep_busy(block, WHOLE, user);
    CHECK_EQ(gpucache_record_stream(block, user), 0);
    cudaGraphExec_t executable = end_capture(user);
    free_block(pool, block, owner);
    OK(cudaDeviceSynchronize());
    CU_ASSERT(overwritten_block(pool, WHOLE, owner) != block);
    OK(cudaGraphLaunch(executable, user));
    OK(gpucache_graph_release(graph, user));
    check_held_back(pool, block, owner);
}

static void recording_refuses_what_is_no_block_or_no_stream(void) {
    gpucache_pool *pool = new_pool(NULL);
    char *block = new_block(pool, KIB, NULL);
    CHECK_EQ(gpucache_record_stream(NULL, NULL), 0);
    CHECK_FAILS(gpucache_record_stream(block + 256, NULL), -EINVAL, "not a live block");
    CHECK_FAILS(gpucache_record_stream(block, GPUCACHE_STREAM_ANY), -EINVAL, "not streams");
    free_block(pool, block, NULL);
    CHECK_FAILS(gpucache_record_stream(block, NULL), -EINVAL, "not a live block");
}

static const struct test tests[] = {
    TEST(same_stream_reuse_is_a_switch),
    TEST(direct_asks_the_driver_for_the_exact_size),
    TEST(what_is_not_kept_still_waits_for_its_kernels),
    TEST(what_a_graph_releases_obeys_the_cache_limit),
    TEST(direct_blocks_stay_apart_as_a_last_resort),
    TEST(a_block_with_no_fence_is_never_reused),
    TEST(nor_is_one_whose_lazy_fence_fails),
    TEST(frees_return_when_every_call_fails),
    TEST(a_free_waits_for_each_of_many_events),
    TEST(a_free_with_events_waits_for_its_stream_too),
    TEST(one_failed_free_with_events_spoils_no_other),
    TEST(a_refused_free_with_events_leaves_the_block_live),
    TEST(recording_an_attached_stream_covers_later_work),
    TEST(recording_another_stream_covers_its_work_so_far),
    TEST(a_recorded_stream_may_change_before_the_free),
    TEST(a_block_waits_for_each_of_many_recorded_streams),
    TEST(recording_works_on_the_default_pool_and_on_host),
    TEST(recording_in_a_capture_keeps_the_block_for_the_graph),
    TEST(recording_refuses_what_is_no_block_or_no_stream),
};
API_TESTS_MAIN("fences", tests, ON_GPU)
