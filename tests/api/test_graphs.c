/* Captures stay valid whatever the library has to do, and their blocks stay private. */
#include "common/clock.h"
#include "tests/api/device.h"

static void begin_unannounced(cudaStream_t stream) {
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
}

static cudaGraphExec_t end_unannounced(cudaStream_t stream) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&executable, graph, 0));
    OK(cudaGraphDestroy(graph));
    return executable;
}

/* `shared` is 0 or an earlier graph. */
static gpucache_graph begin(cudaStream_t stream, gpucache_graph shared) {
    OK(gpucache_capture_begin(stream, &shared));
    begin_unannounced(stream);
    return shared;
}

static cudaGraphExec_t end(cudaStream_t stream) {
    cudaGraphExec_t executable = end_unannounced(stream);
    OK(gpucache_capture_end(stream));
    return executable;
}

/* Allocates, uses and frees. */
static char *scratch_block(gpucache_pool *pool, uint32_t pattern, cudaStream_t stream) {
    char *block = new_block(pool, WHOLE, stream);
    fill(block, WHOLE, pattern, stream);
    verify(block, WHOLE, pattern, stream);
    free_block(pool, block, stream);
    return block;
}

/* Neither an allocation nor a trim takes the block from the graph, which runs twice. */
static void check_private(gpucache_pool *pool, const char *block, cudaGraphExec_t executable,
                          cudaStream_t stream) {
    for (int launch = 0; launch < 2; launch++) {
        char *other = new_block(pool, WHOLE, stream);
        CU_ASSERT(other != block);
        fill(other, WHOLE, 99, stream);
        OK(cudaGraphLaunch(executable, stream));
        verify(other, WHOLE, 99, stream);
        free_block(pool, other, stream);
        CHECK_EQ(mismatches(), 0);
        OK(gpucache_pool_trim(pool));
    }
}

/* The block is the pool's only one. It stays fenced behind a last launch, and then serves again. */
static void check_release(gpucache_pool *pool, const char *block, gpucache_graph graph,
                          cudaGraphExec_t executable, cudaStream_t stream) {
    cudaStream_t other = new_stream();
    close_gate(stream);
    OK(cudaGraphLaunch(executable, stream));
    CHECK_EQ(gpucache_graph_release(graph, stream), 0);
    CHECK_EQ(stats_of(pool).live, 0);
    CHECK_EQ(stats_of(pool).idle, stats_of(pool).leased);
    CU_ASSERT(overwritten_block(pool, WHOLE, other) != block);
    open_gates();
    CHECK_EQ(mismatches(), 0);
    CHECK_EQ(overwritten_block(pool, WHOLE, other), block);
}

static void check_announced(cudaStream_t stream) {
    gpucache_pool *pool = new_pool(NULL);
    free_block(pool, new_block(pool, KIB, stream), stream); /* so that hits are possible */
    const gpucache_graph graph = begin(stream, 0);
    char *block = scratch_block(pool, 1, stream);
    CHECK_EQ(scratch_block(pool, 2, stream), block);
    cudaGraphExec_t executable = end(stream);
    check_private(pool, block, executable, stream);
    check_release(pool, block, graph, executable, stream);
    CHECK_FAILS(gpucache_graph_release(graph, stream), -EINVAL, "no graph");
    OK(gpucache_pool_close(pool));
}

static void an_announced_capture_reuses_its_own_blocks(void) {
    check_announced(new_stream());
    check_announced(new_attached_stream());
    check_announced(new_blocking_stream());
    check_announced(cudaStreamPerThread);
}

static void an_unannounced_capture_is_noticed(void) {
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t stream = new_stream();
    begin_unannounced(stream);
    char *block = scratch_block(pool, 1, stream);
    cudaGraphExec_t executable = end_unannounced(stream);
    check_private(pool, block, executable, stream);
    check_release(pool, block, GPUCACHE_GRAPH_UNANNOUNCED, executable, stream);
    CHECK_EQ(gpucache_graph_release(GPUCACHE_GRAPH_UNANNOUNCED, stream), 0);
}

static void a_block_freed_after_its_capture_stays_private(void) {
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t stream = new_attached_stream();
    const gpucache_graph graph = begin(stream, 0);
    char *block = new_block(pool, WHOLE, stream);
    fill(block, WHOLE, 1, stream);
    cudaGraphExec_t executable = end(stream);
    new_block(new_pool(NULL), KIB, stream);
    free_block(pool, new_block(pool, KIB, stream), stream);
    free_block(pool, block, stream);
    CHECK_FAILS(gpucache_pool_free(pool, block, stream), -EINVAL, "double free");
    check_private(pool, block, executable, stream);
    check_release(pool, block, graph, executable, stream);
}

static void an_older_block_freed_in_a_capture_stays_private(void) {
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t stream = new_attached_stream();
    char *block = new_block(pool, WHOLE, stream);
    const gpucache_graph graph = begin(stream, 0);
    fill(block, WHOLE, 1, stream);
    free_block(pool, block, GPUCACHE_STREAM_OF_ALLOC);
    cudaGraphExec_t executable = end(stream);
    check_private(pool, block, executable, stream);
    check_release(pool, block, graph, executable, stream);
}

/* A launch on another stream is not ordered after the work that was pending at the capture. */
static void a_capture_takes_no_block_that_is_in_use(void) {
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t stream = new_attached_stream(), launcher = new_stream();
    char *block = new_block(pool, WHOLE, stream);
    keep_busy(block, WHOLE, stream);
    free_block(pool, block, stream);
    begin(stream, 0);
    CU_ASSERT(scratch_block(pool, 1, stream) != block);
    OK(cudaGraphLaunch(end(stream), launcher));
    OK(cudaStreamSynchronize(launcher));
    open_gates();
    CHECK_EQ(mismatches(), 0);
}

static void a_capture_takes_what_was_freed_lazily_before_it(void) {
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t stream = new_blocking_stream();
    char *block = scratch_block(pool, 1, NULL);
    OK(cudaDeviceSynchronize());
    begin(stream, 0);
    CHECK_EQ(scratch_block(pool, 2, stream), block);
    OK(cudaGraphLaunch(end(stream), stream));
    CHECK_EQ(mismatches(), 0);
}

static void live_blocks_outlive_the_release(void) {
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t stream = new_stream();
    const gpucache_graph graph = begin(stream, 0);
    char *block = new_block(pool, WHOLE, stream);
    fill(block, WHOLE, 1, stream);
    OK(cudaGraphLaunch(end(stream), stream));
    CHECK_EQ(gpucache_graph_release(graph, GPUCACHE_STREAM_ANY), 0);
    CU_ASSERT(scratch_block(pool, 2, stream) != block);
    verify(block, WHOLE, 1, stream);
    free_block(pool, block, GPUCACHE_STREAM_OF_ALLOC);
    CHECK_EQ(stats_of(pool).live, 0);
    CHECK_EQ(mismatches(), 0);
}

static void a_release_follows_the_frees_on_other_streams(void) {
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t stream = new_stream(), reader = new_attached_stream();
    const gpucache_graph graph = begin(stream, 0);
    char *block = new_block(pool, WHOLE, stream);
    fill(block, WHOLE, 1, stream);
    OK(cudaGraphLaunch(end(stream), stream));
    order_after(reader, stream);
    keep_busy(block, WHOLE, reader);
    free_block(pool, block, reader);
    CHECK_EQ(gpucache_graph_release(graph, stream), 0);
    CU_ASSERT(overwritten_block(pool, WHOLE, stream) != block);
    open_gates();
    CHECK_EQ(mismatches(), 0);
    CHECK_EQ(overwritten_block(pool, WHOLE, stream), block);
}

static void check_forked(cudaStream_t fork) {
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t stream = new_stream();
    free_block(pool, new_block(pool, KIB, fork), fork);
    const gpucache_graph graph = begin(stream, 0);
    order_after(fork, stream);
    char *block = scratch_block(pool, 1, fork), *beside = scratch_block(pool, 2, stream);
    CU_ASSERT(beside != block);
    CU_ASSERT(scratch_block(pool, 3, fork) != beside);
    order_after(stream, fork);
    check_private(pool, block, end(stream), stream);
    CHECK_EQ(gpucache_graph_release(graph, GPUCACHE_STREAM_ANY), 0);
    CHECK_EQ(stats_of(pool).idle, stats_of(pool).leased);
    OK(gpucache_pool_close(pool));
}

static void branches_of_a_graph_share_no_block(void) {
    check_forked(new_stream());
    check_forked(new_attached_stream());
}

static void graphs_share_memory_only_if_asked(void) {
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t stream = new_stream(), other = new_stream();
    const gpucache_graph graph = begin(stream, 0);
    char *block = scratch_block(pool, 1, stream);
    cudaGraphExec_t first = end(stream);
    CHECK_EQ(begin(stream, graph), graph);
    CHECK_EQ(scratch_block(pool, 2, stream), block);
    cudaGraphExec_t second = end(stream);
    CU_ASSERT(begin(stream, 0) != graph);
    CU_ASSERT(scratch_block(pool, 3, stream) != block);
    cudaGraphExec_t apart = end(stream);

    close_gate(stream);
    OK(cudaGraphLaunch(first, stream));
    OK(cudaGraphLaunch(second, stream));
    OK(cudaGraphLaunch(apart, other));
    open_gates();
    CHECK_EQ(mismatches(), 0);
}

static void *miss_and_trim(void *pool) {
    cudaStream_t stream = new_stream();
    const cudaStream_t streams[] = {stream, NULL, stream};
    for (size_t i = 0; i < LENGTH(streams); i++) {
        free_block(pool, new_block(pool, WHOLE, streams[i]), streams[i]);
        free_block(pool, new_block(pool, KIB, streams[i]), streams[i]);
    }
    OK(gpucache_pool_trim(pool));
    gpucache_pool *brief = new_pool(NULL);
    new_block(brief, WHOLE, stream);
    OK(gpucache_pool_close(brief));
    return NULL;
}

static void other_threads_do_not_spoil_a_capture(void) {
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t stream = new_blocking_stream();
    scratch_block(pool, 1, NULL);
    begin(stream, 0);
    char *block = scratch_block(pool, 2, stream);
    ON_ANOTHER_THREAD(miss_and_trim, pool);
    check_private(pool, block, end(stream), stream);
}

static void other_threads_do_not_spoil_an_unannounced_capture(void) {
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t stream = new_stream();
    begin_unannounced(stream);
    char *block = scratch_block(pool, 2, stream);
    ON_ANOTHER_THREAD(miss_and_trim, pool);
    check_private(pool, block, end_unannounced(stream), stream);
}

/* Any use of the legacy stream spoils a blocking stream's capture, a wait for an event included. */
static void the_legacy_stream_is_not_made_to_wait_in_a_capture(void) {
    gpucache_pool *pool = new_pool("max_fenced_bytes=0");
    cudaStream_t stream = new_blocking_stream(), other = new_stream();
    char *block = new_block(pool, WHOLE, other);
    keep_busy(block, WHOLE, other);
    free_block(pool, block, other);
    begin(stream, 0);
    const pthread_t opener = open_gates_soon();
    char *taken = new_block(pool, WHOLE, NULL);
    CU_ASSERT(taken != block || gates_are_open());
    join_thread(opener);
    end(stream);
    CHECK_EQ(mismatches(), 0);
}

static void a_free_for_any_stream_does_not_synchronize_in_a_capture(void) {
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t stream = new_stream();
    char *block = new_block(pool, WHOLE, NULL);
    const gpucache_graph graph = begin(stream, 0);
    fill(block, WHOLE, 1, stream);
    CHECK_EQ(gpucache_pool_free(pool, block, GPUCACHE_STREAM_ANY), 0);
    check_private(pool, block, end(stream), stream);
    CHECK_EQ(gpucache_graph_release(graph, stream), 0);
    CHECK_EQ(new_block(pool, WHOLE, stream), block);
}

static void out_of_memory_does_not_spoil_a_capture(void) {
    need_capacity();
    gpucache_pool *pool = new_pool(KEEP_ALL);
    cudaStream_t stream = new_stream();
    begin(stream, 0);
    char *block = scratch_block(pool, 1, stream);
    void *more;
    CHECK_FAILS(gpucache_pool_alloc(pool, &more, CAPACITY, stream), -ENOMEM, "out of memory");
    cudaGraphExec_t executable = end(stream);
    CHECK_FAILS(gpucache_pool_alloc(pool, &more, CAPACITY, stream), -ENOMEM, "out of memory");
    check_private(pool, block, executable, stream);
}

/* The better fit is freed lazily during the capture, so nothing can wait for it yet. */
static void a_full_memory_waits_for_a_fence_that_is_recorded(void) {
    need_capacity();
    OK(gpucache_stream_attach(NULL));
    gpucache_pool *pool = new_pool(KEEP_ALL);
    cudaStream_t stream = new_stream(), eager = new_stream(), asker = new_stream();
    free_block(pool, new_block(pool, CAPACITY, NULL), GPUCACHE_STREAM_ANY);
    new_block(pool, CAPACITY - 20 * MIB, NULL);
    char *lazy = new_block(pool, 8 * MIB, NULL), *recorded = fenced_block(pool, 12 * MIB, eager);
    begin(stream, 0);
    free_block(pool, lazy, NULL);
    CHECK_EQ(new_block(pool, MIB, asker), recorded);
    end(stream);
    fill(recorded, MIB, 1, asker);
    open_gates();
    CHECK_EQ(mismatches(), 0);
}

static void *allocate_everything(void *pool) {
    return new_block(pool, CAPACITY, cudaStreamPerThread);
}

static void a_full_memory_waits_for_another_threads_capture(void) {
    need_capacity();
    gpucache_pool *pool = new_pool(KEEP_ALL);
    cudaStream_t stream = new_stream();
    char *block = new_block(pool, CAPACITY, NULL);
    begin(stream, 0);
    free_block(pool, block, NULL);
    const pthread_t asker = start_thread(allocate_everything, pool);
    sleep_us(30000); /* most likely it is waiting by now; it must succeed either way */
    end(stream);
    CU_ASSERT(join_thread(asker) != NULL);
}

static void a_pool_can_close_before_its_graph_is_released(void) {
    gpucache_pool *pool = new_pool(NULL), *other = new_pool(NULL);
    cudaStream_t stream = new_stream();
    char *older = new_block(pool, KIB, stream);
    const gpucache_graph graph = begin(stream, 0);
    scratch_block(pool, 1, stream);
    scratch_block(other, 2, stream);
    new_block(pool, KIB, stream);
    free_block(pool, older, stream);
    OK(cudaGraphLaunch(end(stream), stream));
    CHECK_EQ(gpucache_pool_close(pool), 0);
    CHECK_EQ(gpucache_graph_release(graph, stream), 0);
    CHECK_EQ(stats_of(other).idle, WHOLE);
    CHECK_EQ(mismatches(), 0);
}

static void misuse_is_refused_and_spoils_nothing(void) {
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t stream = new_stream(), attached = new_attached_stream();
    gpucache_graph graph = 0, unknown = 12345;
    CHECK_FAILS(gpucache_capture_begin(NULL, &graph), -EINVAL, "legacy");
    CHECK_FAILS(gpucache_capture_begin(GPUCACHE_STREAM_ANY, &graph), -EINVAL, "not streams");
    CHECK_FAILS(gpucache_capture_begin(stream, &unknown), -EINVAL, "no graph 12345");
    CHECK_FAILS(gpucache_capture_end(stream), -EINVAL, "no capture");
    CHECK_FAILS(gpucache_graph_release(0, stream), -EINVAL, "no graph 0");
    CHECK_EQ(graph, 0);

    char *block = new_block(pool, KIB, NULL);
    graph = begin(stream, 0);
    begin(attached, 0);
    CHECK_FAILS(gpucache_capture_begin(stream, &graph), -EINVAL, "already announced");
    CHECK_FAILS(gpucache_graph_release(graph, stream), -EBUSY, "capturing");
    CHECK_FAILS(gpucache_graph_release(graph, GPUCACHE_STREAM_ANY), -EBUSY, "being captured");
    CHECK_FAILS(gpucache_stream_attach(stream), -EBUSY, "capturing");
    CHECK_FAILS(gpucache_stream_detach(attached), -EBUSY, "capturing");
    CHECK_FAILS(gpucache_pool_free(pool, block, GPUCACHE_STREAM_ANY), -EBUSY, "several graphs");
    end(attached);
    end(stream);
    CHECK_EQ(gpucache_pool_free(pool, block, GPUCACHE_STREAM_ANY), 0);
    CHECK_EQ(gpucache_stream_detach(attached), 0);
}

static void a_spoilt_capture_can_be_released(void) {
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t stream = new_attached_stream();
    const gpucache_graph graph = begin(stream, 0);
    char *block = new_block(pool, WHOLE, stream);
    REQUIRE(cudaStreamSynchronize(stream) != cudaSuccess);
    CHECK_EQ(gpucache_pool_free(pool, block, stream), 0);
    cudaGraph_t nothing;
    CHECK_EQ(cudaStreamEndCapture(stream, &nothing), cudaErrorStreamCaptureInvalidated);
    cudaGetLastError();
    CHECK_EQ(gpucache_capture_end(stream), 0);
    CHECK_EQ(gpucache_graph_release(graph, stream), 0);
    CHECK_EQ(overwritten_block(pool, WHOLE, stream), block);
}

static void released_segments_leave_room_for_a_capture(void) {
    need_capacity();
    gpucache_pool *pool = new_pool(KEEP_ALL);
    cudaStream_t stream = new_attached_stream();
    free_block(pool, new_block(pool, CAPACITY / 2 + WHOLE, stream), GPUCACHE_STREAM_ANY);
    OK(gpucache_pool_trim(pool));
    begin(stream, 0);
    void *larger;
    CHECK_EQ(gpucache_pool_alloc(pool, &larger, CAPACITY / 2 + 2 * WHOLE, stream), 0);
    end(stream);
}

static void use_in_every_way(gpucache_pool *pool, char *older, cudaStream_t stream) {
    char *block = new_block(pool, KIB, stream);
    OK(gpucache_record_stream(older, stream));
    OK(gpucache_record_stream(block, stream));
    CHECK_FAILS(gpucache_stream_attach(stream), -EBUSY, "capturing");
    free_block(pool, block, GPUCACHE_STREAM_OF_ALLOC);
    free_block(pool, older, stream);
}

/* CUDA refuses to give a capturing stream's id or device, by which unknown streams are told. */
static void a_stream_first_met_in_a_capture_is_not_questioned(void) {
    gpucache_pool *pool = new_pool(NULL);
    for (int is_announced = 0; is_announced < 2; is_announced++) {
        cudaStream_t stream = new_stream(), side = new_stream();
        char *older[] = {new_block(pool, KIB, NULL), new_block(pool, KIB, NULL)};
        gpucache_graph graph = 0;
        begin_unannounced(stream);
        if (is_announced)
            OK(gpucache_capture_begin(stream, &graph));
        order_after(side, stream);
        use_in_every_way(pool, older[0], stream);
        use_in_every_way(pool, older[1], side);
        order_after(stream, side);
        OK(cudaGraphExecDestroy(is_announced ? end(stream) : end_unannounced(stream)));
        OK(gpucache_graph_release(is_announced ? graph : GPUCACHE_GRAPH_UNANNOUNCED, stream));
    }
    CHECK_EQ(stats_of(pool).blocks, 0);
}

static const struct test tests[] = {
    TEST(released_segments_leave_room_for_a_capture),
    TEST(an_announced_capture_reuses_its_own_blocks),
    TEST(an_unannounced_capture_is_noticed),
    TEST(a_block_freed_after_its_capture_stays_private),
    TEST(an_older_block_freed_in_a_capture_stays_private),
    TEST(a_capture_takes_no_block_that_is_in_use),
    TEST(a_capture_takes_what_was_freed_lazily_before_it),
    TEST(live_blocks_outlive_the_release),
    TEST(a_release_follows_the_frees_on_other_streams),
    TEST(branches_of_a_graph_share_no_block),
    TEST(graphs_share_memory_only_if_asked),
    TEST(other_threads_do_not_spoil_a_capture),
    TEST(other_threads_do_not_spoil_an_unannounced_capture),
    TEST(the_legacy_stream_is_not_made_to_wait_in_a_capture),
    TEST(a_free_for_any_stream_does_not_synchronize_in_a_capture),
    TEST(out_of_memory_does_not_spoil_a_capture),
    TEST(a_full_memory_waits_for_a_fence_that_is_recorded),
    TEST(a_full_memory_waits_for_another_threads_capture),
    TEST(a_pool_can_close_before_its_graph_is_released),
    TEST(misuse_is_refused_and_spoils_nothing),
    TEST(a_spoilt_capture_can_be_released),
    TEST(a_stream_first_met_in_a_capture_is_not_questioned),
};
API_TESTS_MAIN("graphs", tests, ON_GPU)
