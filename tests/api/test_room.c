/* An allocation waits for no stream while there is room, and gives up on none of its own. */
#include <stdlib.h>

#include "tests/api/device.h"
#include "tests/api/node.h"

static void no_stream_waits_however_much_is_fenced(void) {
    need_simulator();
    gpucache_pool *pool = new_pool(KEEP_ALL);
    cudaStream_t blocked = new_attached_stream();
    char *blocks[10];
    for (size_t i = 0; i < LENGTH(blocks); i++)
        blocks[i] = new_block(pool, WHOLE, blocked);
    close_gate(blocked);
    for (size_t i = 0; i < LENGTH(blocks); i++)
        free_block(pool, blocks[i], blocked);
    overwritten_block(pool, WHOLE, new_stream());
    new_block(pool, WHOLE, GPUCACHE_STREAM_ANY);
    open_gates();
    CHECK_EQ(stats_of(pool).leased, 12 * WHOLE);
}

static void idle_segments_of_other_sizes_are_room(void) {
    need_capacity();
    gpucache_pool *pool = new_pool(KEEP_ALL), *other = new_pool(KEEP_ALL);
    char *large = new_block(other, CAPACITY - WHOLE, NULL);
    free_block(other, large, GPUCACHE_STREAM_ANY);
    char *fenced = fenced_block(pool, WHOLE, new_stream());
    CU_ASSERT(overwritten_block(pool, WHOLE, new_stream()) != fenced);
    open_gates();
    CHECK_EQ(mismatches(), 0);
}

/* Closing a cudaIpc segment would wait for the whole device. */
static void a_tight_pool_makes_room_while_another_stream_is_blocked(void) {
    need_capacity();
    if (!with_daemon())
        skip("a pool has pages only with a daemon");
    gpucache_pool *pool = new_pool(KEEP_ALL), *paged = new_pool(KEEP_ALL ",policy=paged");
    free_block(pool, new_block(pool, 220 * MIB, NULL), GPUCACHE_STREAM_ANY);
    free_block(pool, new_block(pool, 100 * MIB, NULL), GPUCACHE_STREAM_ANY);
    free_block(pool, new_block(pool, 200 * MIB, NULL), GPUCACHE_STREAM_ANY);
    close_gate(new_stream());
    cudaStream_t stream = new_stream();
    free_block(paged, overwritten_block(paged, 150 * MIB, stream), stream);
    overwritten_block(pool, 240 * MIB, stream);
    open_gates();
    CHECK_EQ(mismatches(), 0);
}

static void check_outwaits_own_kernels(const char *options, size_t size, cudaStream_t stream) {
    gpucache_pool *pool = new_pool(options);
    cudaStream_t slow = new_attached_stream();
    char *halves[] = {new_block(pool, CAPACITY / 2, slow), new_block(pool, CAPACITY / 2, slow)};
    for (size_t i = 0; i < LENGTH(halves); i++) {
        keep_busy(halves[i], CAPACITY / 2, slow);
        free_block(pool, halves[i], slow);
    }
    const pthread_t opener = open_gates_late();
    char *block = new_block(pool, size, stream);
    fill(block, size, 1, stream == GPUCACHE_STREAM_ANY ? new_stream() : stream);
    join_thread(opener);
    CHECK_EQ(mismatches(), 0);
    free_block(pool, block, GPUCACHE_STREAM_ANY);
    OK(gpucache_pool_close(pool));
    if (with_daemon())
        AWAIT(node_now().reserved == 0);
}

static void slow_kernels_of_its_own_are_no_shortage(void) {
    static const char *const options[] = {KEEP_ALL, KEEP_ALL ",transport=vmm",
                                          KEEP_ALL ",transport=local", "fence=context",
                                          "policy=paged"};
    need_capacity();
    restart_daemon_with(SHORT_LEASES);
    for (size_t i = 0; i < LENGTH(options); i++)
        check_outwaits_own_kernels(options[i], CAPACITY,
                                   i % 2 ? new_stream() : GPUCACHE_STREAM_ANY);
}

/* The segments are settled, but a GPU closes them only after all the process's kernels. */
static void nor_are_closes_that_wait_for_them(void) {
    const struct cudasim *simulator = need_simulator();
    restart_daemon_with("answer_timeout_ms=30");
    simulator->stall("cudaIpcCloseMemHandle", CUDASIM_STALL_SYNC);
    simulator->stall("cudaFree", CUDASIM_STALL_SYNC);
    gpucache_pool *pool = new_pool(KEEP_ALL);
    char *halves[] = {new_block(pool, CAPACITY / 2, NULL), new_block(pool, CAPACITY / 2, NULL)};
    for (size_t i = 0; i < LENGTH(halves); i++)
        free_block(pool, halves[i], GPUCACHE_STREAM_ANY);
    close_gate(new_stream());
    const pthread_t opener = open_gates_late();
    void *block;
    CHECK_EQ(gpucache_pool_alloc(pool, &block, CAPACITY, NULL), 0);
    join_thread(opener);
}

/* The kernel ends only once the program has gone on. */
static void a_close_that_waits_for_a_kernel_holds_up_no_call(void) {
    const struct cudasim *simulator = need_simulator();
    simulator->stall("cudaIpcCloseMemHandle", CUDASIM_STALL_SYNC);
    simulator->stall("cudaFree", CUDASIM_STALL_SYNC);
    gpucache_pool *pool = new_pool("trim_wait_ms=0"), *on_host;
    OK(gpucache_pool_open(&on_host, "host", "daemon=off,caching=off"));
    cudaStream_t stream = new_stream();
    free_block(pool, new_block(pool, WHOLE, NULL), GPUCACHE_STREAM_ANY);
    close_gate(new_stream());
    const uint64_t before = simulator->calls("cudaFree");
    OK(gpucache_pool_trim(pool));
    AWAIT(simulator->calls("cudaIpcCloseMemHandle") + simulator->calls("cudaFree") > before);

    gpucache_graph memory = 0;
    cudaGraph_t graph;
    OK(gpucache_capture_begin(stream, &memory));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    free_block(on_host, new_block(on_host, WHOLE, NULL), NULL);
    open_gates();
    AWAIT(simulator->bytes_in_use(0) == 0);
    CHECK_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
    OK(gpucache_capture_end(stream));
}

static void nor_is_its_own_late_answer_to_a_reclaim(void) {
    const struct cudasim *simulator = need_simulator();
    restart_daemon_with("answer_timeout_ms=30");
    gpucache_pool *paged = new_pool(KEEP_ALL ",policy=paged,page_size=32MiB");
    char *blocks[4];
    for (size_t i = 0; i < LENGTH(blocks); i++)
        blocks[i] = new_block(paged, CAPACITY / LENGTH(blocks), NULL);
    for (size_t i = 0; i < LENGTH(blocks); i++)
        free_block(paged, blocks[i], GPUCACHE_STREAM_ANY);
    simulator->stall("cuMemUnmap", 40);
    void *block;
    CHECK_EQ(gpucache_pool_alloc(new_pool(NULL), &block, CAPACITY, NULL), 0);
}

static void a_request_that_cannot_fit_waits_for_nothing(void) {
    need_capacity();
    gpucache_pool *pool = new_pool("trim_wait_ms=0");
    new_block(pool, CAPACITY / 2, NULL);
    fenced_block(pool, WHOLE, new_stream());
    OK(gpucache_pool_trim(pool));
    void *block;
    CHECK_EQ(gpucache_pool_alloc(pool, &block, CAPACITY / 2 + WHOLE, NULL), -ENOMEM);
    open_gates();
}

static int at_the_third_call(void *calls) {
    return ++*(int *)calls >= 3;
}

static void the_wait_for_its_own_kernels_can_be_interrupted(void) {
    need_capacity();
    gpucache_pool *pool = new_pool(KEEP_ALL);
    int calls = 0;
    void *block;
    fenced_block(pool, CAPACITY, new_stream());
    OK(gpucache_set_interrupt(at_the_third_call, &calls));
    CHECK_EQ(gpucache_pool_alloc(pool, &block, CAPACITY, GPUCACHE_STREAM_ANY), -EINTR);
    open_gates();
}

static void what_is_available_can_be_allocated(void) {
    need_simulator();
    restart_daemon_with("capacity=auto");
    gpucache_pool *pool = new_pool(KEEP_ALL);
    void *outsider, *small[24];
    OK(cudaMalloc(&outsider, 7 * MIB));
    free_block(pool, new_block(pool, 32 * MIB, NULL), NULL); /* so that all batches are full */
    for (size_t i = 0; i < LENGTH(small); i++)
        small[i] = new_block(pool, 4 * MIB, NULL);
    for (size_t i = 0; i < LENGTH(small); i += 2)
        free_block(pool, small[i], NULL);
    free_block(pool, new_block(pool, 50 * MIB, NULL), NULL);
    size_t available, total;
    OK(gpucache_memory_available("cuda:0", &available, &total));
    CHECK_EQ(total, CAPACITY);
    CHECK_EQ(available, CAPACITY - (8 + 96) * MIB);
    new_block(pool, available, NULL);
}

static void a_block_keeps_no_finished_use(void) {
    const struct cudasim *simulator = need_simulator();
    char *block = new_block(new_pool(NULL), KIB, NULL);
    for (int i = 0; i < 1000; i++) {
        cudaStream_t stream = i % 2 ? new_stream() : new_attached_stream();
        OK(gpucache_record_stream(block, stream));
        if (i % 2 == 0)
            OK(gpucache_stream_detach(stream));
        OK(cudaStreamSynchronize(stream));
        OK(cudaStreamDestroy(stream));
    }
    struct cudasim_leaks leaks;
    simulator->leaks(&leaks);
    CU_ASSERT(leaks.events < 100); /* those of streams that are not yet swept */
}

static const struct test tests[] = {
    TEST(no_stream_waits_however_much_is_fenced),
    TEST(idle_segments_of_other_sizes_are_room),
    TEST(a_tight_pool_makes_room_while_another_stream_is_blocked),
    TEST(slow_kernels_of_its_own_are_no_shortage),
    TEST(nor_are_closes_that_wait_for_them),
    TEST(a_close_that_waits_for_a_kernel_holds_up_no_call),
    TEST(nor_is_its_own_late_answer_to_a_reclaim),
    TEST(a_request_that_cannot_fit_waits_for_nothing),
    TEST(the_wait_for_its_own_kernels_can_be_interrupted),
    TEST(what_is_available_can_be_allocated),
    TEST(a_block_keeps_no_finished_use),
};
API_TESTS_MAIN("room", tests, ON_GPU)
