/* Threads that pass blocks to one another, with patterns that the CPU checks. */
#include <stdatomic.h>
#include <string.h>

#include "tests/api/fixture.h"

enum { THREADS = 4, SLOTS = 32, STEPS = 20000, CROWD = 40 };

static gpucache_pool *shared_pool;
static pthread_barrier_t barrier;
static _Atomic(uint64_t *) slots[SLOTS];

/* A block starts with its size and a stamp, and ends with the stamp. */
static uint64_t *stamped_block(uint64_t *random) {
    const size_t words = 3 + test_random(random, test_random(random, 16) ? 4 * KIB : MIB / 4);
    uint64_t *block = (uint64_t *)(void *)new_block(shared_pool, 8 * words, NULL);
    block[0] = words;
    block[1] = block[words - 1] = *random;
    return block;
}

static void check_and_free(uint64_t *block) {
    MUST(!block || block[1] == block[block[0] - 1]);
    free_block(shared_pool, block, NULL);
}

static void *swap_blocks(void *seed) {
    uint64_t random = (uintptr_t)seed;
    for (unsigned step = 0; step < STEPS * test_scale(); step++) {
        uint64_t *block = test_random(&random, 4) ? stamped_block(&random) : NULL;
        check_and_free(atomic_exchange(&slots[test_random(&random, SLOTS)], block));
        if (test_random(&random, 1000) == 0)
            OK(gpucache_pool_trim(shared_pool));
    }
    return NULL;
}

static void any_thread_frees_any_block(void) {
    shared_pool = new_pool("idle_ms=1");
    const uint64_t seed = test_seed();
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        threads[i] = start_thread(swap_blocks, (void *)(uintptr_t)(seed + i));
    for (size_t i = 0; i < THREADS; i++)
        join_thread(threads[i]);
    for (size_t i = 0; i < SLOTS; i++)
        check_and_free(slots[i]);
    OK(gpucache_pool_trim(shared_pool));
    CHECK_EQ(stats_of(shared_pool).requested, 0);
    CHECK_EQ(stats_of(shared_pool).leased, 0);
}

static void *free_with_the_others(void *block) {
    pthread_barrier_wait(&barrier);
    const int result = gpucache_pool_free(shared_pool, block, NULL);
    MUST(result == 0 || result == -EINVAL);
    return result == 0 ? block : NULL;
}

static void one_of_several_frees_at_once_succeeds(void) {
    shared_pool = new_pool(NULL);
    OK(pthread_barrier_init(&barrier, NULL, THREADS));
    for (int round = 0; round < 20; round++) {
        char *block = new_block(shared_pool, KIB, NULL);
        pthread_t threads[THREADS];
        unsigned successes = 0;
        for (size_t i = 0; i < THREADS; i++)
            threads[i] = start_thread(free_with_the_others, block);
        for (size_t i = 0; i < THREADS; i++)
            successes += join_thread(threads[i]) != NULL;
        CHECK_EQ(successes, 1);
    }
    CHECK_EQ(stats_of(shared_pool).live, 0);
}

static void *allocate_in_a_crowd(void *unused) {
    (void)unused;
    char *block = new_block(shared_pool, KIB, NULL);
    pthread_barrier_wait(&barrier);
    return block;
}

/* More threads than a pool has arenas. */
static void blocks_outlive_their_threads(void) {
    shared_pool = new_pool(NULL);
    OK(pthread_barrier_init(&barrier, NULL, CROWD));
    pthread_t threads[CROWD];
    for (size_t i = 0; i < CROWD; i++)
        threads[i] = start_thread(allocate_in_a_crowd, NULL);
    for (size_t i = 0; i < CROWD; i++)
        free_block(shared_pool, join_thread(threads[i]), NULL);
    CHECK_EQ(stats_of(shared_pool).idle, stats_of(shared_pool).leased);
}

static void *open_use_and_close(void *unused) {
    for (int round = 0; round < 30; round++) {
        gpucache_pool *pool = new_pool(NULL);
        char *block = new_block(pool, KIB, NULL);
        memset(block, round, KIB);
        if (round % 2)
            free_block(pool, block, NULL);
        OK(gpucache_pool_close(pool));
        free_block(shared_pool, new_block(shared_pool, KIB, NULL), NULL);
    }
    return unused;
}

static void pools_open_and_close_beside_one_in_use(void) {
    shared_pool = new_pool(NULL);
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        threads[i] = start_thread(open_use_and_close, NULL);
    for (size_t i = 0; i < THREADS; i++)
        join_thread(threads[i]);
    CHECK_EQ(stats_of(shared_pool).blocks, 0);
}

static const struct test tests[] = {
    TEST(any_thread_frees_any_block),
    TEST(one_of_several_frees_at_once_succeeds),
    TEST(blocks_outlive_their_threads),
    TEST(pools_open_and_close_beside_one_in_use),
};
API_TESTS_MAIN("threads", tests, ON_HOST)
