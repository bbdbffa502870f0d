/* Seeded runs over many streams and threads. Each block is filled and checked on streams that
 * finish late, so an early reuse shows as a mismatch, and the simulator reports it too. */
#include <stdatomic.h>

#include "tests/api/device.h"

enum { THREADS_MAX = 4, SLOTS = 16, LASTING_STREAMS = 4, STEPS = 2000 };

struct held {
    char *block;
    size_t size;
    uint32_t pattern;
    cudaStream_t stream; /* that it was filled on; one that all threads may use */
};

struct worker {
    uint64_t random;
    cudaStream_t own; /* replaced now and then, so that handles are recycled */
    bool own_is_attached;
    unsigned steps;
};

static gpucache_pool *pool;
static cudaStream_t lasting[LASTING_STREAMS];
static pthread_mutex_t slots_lock = PTHREAD_MUTEX_INITIALIZER;
static struct held slots[SLOTS];
static atomic_bool is_beside_captures;

static bool one_in(struct worker *worker, uint64_t count) {
    return test_random(&worker->random, count) == 0;
}

static cudaStream_t lasting_stream(struct worker *worker) {
    return lasting[test_random(&worker->random, LASTING_STREAMS)];
}

static cudaStream_t any_stream(struct worker *worker) {
    if (one_in(worker, 2))
        return lasting_stream(worker);
    return one_in(worker, 3) ? cudaStreamPerThread : worker->own;
}

static struct held filled_block(struct worker *worker, cudaStream_t stream) {
    const uint64_t limit = one_in(worker, 3) ? 4 * MIB : one_in(worker, 2) ? MIB : 4 * KIB;
    struct held held = {.size = 1 + test_random(&worker->random, limit),
                        .pattern = (uint32_t)test_random(&worker->random, UINT32_MAX),
                        .stream = stream};
    held.block = new_block(pool, held.size, stream);
    fill(held.block, held.size, held.pattern, stream);
    return held;
}

static void check_and_free(struct worker *worker, struct held held) {
    if (!held.block)
        return;
    cudaStream_t stream = one_in(worker, 2) ? held.stream : any_stream(worker);
    if (stream != held.stream)
        order_after(stream, held.stream);
    verify(held.block, held.size, held.pattern, stream);
    if (stream == held.stream && one_in(worker, 3))
        stream = GPUCACHE_STREAM_OF_ALLOC;
    free_block(pool, held.block, one_in(worker, 200) ? GPUCACHE_STREAM_ANY : stream);
}

static struct held swap_with_slot(struct worker *worker, struct held held) {
    struct held *slot = &slots[test_random(&worker->random, SLOTS)];
    pthread_mutex_lock(&slots_lock);
    const struct held before = *slot;
    *slot = held;
    pthread_mutex_unlock(&slots_lock);
    return before;
}

static void replace_own_stream(struct worker *worker) {
    if (worker->own_is_attached)
        OK(gpucache_stream_detach(worker->own));
    if (worker->own)
        OK(cudaStreamDestroy(worker->own));
    worker->own_is_attached = one_in(worker, 2);
    worker->own = worker->own_is_attached ? new_attached_stream() : new_stream();
}

static void *work(void *argument) {
    struct worker *worker = argument;
    for (unsigned step = 0; step < worker->steps; step++) {
        if (!worker->own || one_in(worker, 30))
            replace_own_stream(worker);
        /* What is trimmed during a capture is of no use until it ends, and could be all there is.
         */
        if (one_in(worker, 100) && !is_beside_captures)
            OK(gpucache_pool_trim(pool));
        if (one_in(worker, 40)) /* keeps the queues short */
            OK(cudaStreamSynchronize(any_stream(worker)));
        check_and_free(worker,
                       one_in(worker, 2)
                           ? filled_block(worker, any_stream(worker))
                           : swap_with_slot(worker, filled_block(worker, lasting_stream(worker))));
    }
    return NULL;
}

/* It has a pool with room: a capture cannot use what others free lazily meanwhile. */
static void *capture_again_and_again(void *own_pool) {
    cudaStream_t stream = new_attached_stream();
    do {
        gpucache_graph id = 0;
        cudaGraph_t graph;
        cudaGraphExec_t executable;
        OK(gpucache_capture_begin(stream, &id));
        OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
        for (uint32_t pattern = 1; pattern <= 3; pattern++) {
            char *block = new_block(own_pool, KIB, stream);
            fill(block, KIB, pattern, stream);
            verify(block, KIB, pattern, stream);
            free_block(own_pool, block, stream);
        }
        OK(cudaStreamEndCapture(stream, &graph));
        OK(gpucache_capture_end(stream));
        OK(cudaGraphInstantiate(&executable, graph, 0));
        OK(cudaGraphLaunch(executable, stream));
        OK(gpucache_graph_release(id, stream));
        OK(cudaStreamSynchronize(stream));
        OK(cudaGraphExecDestroy(executable));
        OK(cudaGraphDestroy(graph));
    } while (is_beside_captures);
    return NULL;
}

static pthread_t start_capturing(void) {
    gpucache_pool *own_pool = new_pool(NULL);
    new_block(own_pool, 1, GPUCACHE_STREAM_ANY); /* keeps the segment from being reclaimed */
    return start_thread(capture_again_and_again, own_pool);
}

static void run(unsigned thread_count, const char *options) {
    pool = new_pool(options);
    const pthread_t capturer = is_beside_captures ? start_capturing() : 0;
    lasting[1] = new_stream();
    lasting[2] = new_attached_stream();
    lasting[3] = new_attached_stream();
    const uint64_t seed = test_seed();
    struct worker workers[THREADS_MAX];
    pthread_t threads[THREADS_MAX];
    for (unsigned i = 0; i < thread_count; i++) {
        workers[i] =
            (struct worker){.random = seed + i, .steps = STEPS * test_scale() / thread_count};
        threads[i] = start_thread(work, &workers[i]);
    }
    for (unsigned i = 0; i < thread_count; i++)
        join_thread(threads[i]);
    if (atomic_exchange(&is_beside_captures, false))
        join_thread(capturer);
    for (size_t i = 0; i < SLOTS; i++)
        check_and_free(&workers[0], slots[i]);
    CHECK_EQ(mismatches(), 0);
    OK(gpucache_pool_trim(pool));
    CHECK_EQ(stats_of(pool).requested, 0);
    CHECK_EQ(stats_of(pool).leased, 0);
}

static void one_thread_on_many_streams(void) {
    run(1, NULL);
}

static void one_thread_that_always_waits(void) {
    run(1, "max_fenced_bytes=0");
}

static void threads_on_own_and_shared_streams(void) {
    run(THREADS_MAX, NULL);
}

static void threads_while_segments_decay(void) {
    run(THREADS_MAX, "idle_ms=1,max_fenced_bytes=8MiB");
}

static void threads_beside_captures(void) {
    is_beside_captures = true;
    run(THREADS_MAX, NULL);
}

/* Room for twice the blocks that can be live at once. */
static void threads_on_a_tight_memory(void) {
    need_capacity();
    new_block(new_pool(NULL), CAPACITY - 160 * MIB, NULL);
    run(THREADS_MAX, NULL);
}

static void threads_on_pages_that_decay_beside_captures(void) {
    is_beside_captures = true;
    run(THREADS_MAX, "policy=paged,page_size=2MiB,idle_ms=1");
}

static void threads_on_pages_of_a_tight_memory(void) {
    need_capacity();
    new_block(new_pool(NULL), CAPACITY - 160 * MIB, NULL);
    run(THREADS_MAX, "policy=paged,page_size=4MiB");
}

static const struct test tests[] = {
    TEST(one_thread_on_many_streams),
    TEST(one_thread_that_always_waits),
    TEST(threads_on_own_and_shared_streams),
    TEST(threads_while_segments_decay),
    TEST(threads_beside_captures),
    TEST(threads_on_a_tight_memory),
    TEST(threads_on_pages_that_decay_beside_captures),
    TEST(threads_on_pages_of_a_tight_memory),
};
API_TESTS_MAIN("random", tests, ON_GPU)
