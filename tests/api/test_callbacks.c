/* Pressure callbacks, of a program that keeps blocks of a pool in a cache of its own. */
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/api/node.h"

enum { BLOCKS = 10 };

static struct cache {
    gpucache_pool *pool;
    void *blocks[BLOCKS];
    atomic_uint count, calls, own_calls, frees;
    atomic_bool must_hang, is_hanging;
} cache;

static size_t give_back(struct gpucache_pressure *pressure, void *context) {
    MUST(context == &cache && gettid() != getpid());
    MUST(pressure->size == sizeof *pressure && strcmp(pressure->memory, memory_name()) == 0);
    MUST(gpucache_pressure_may_lock("libabsent") && !pressure->is_counted);
    cache.calls++;
    if (pressure->is_own && !gpucache_pressure_may_lock(NULL) &&
        !gpucache_pressure_may_lock("libgpucache"))
        cache.own_calls++;
    cache.is_hanging = atomic_load(&cache.must_hang);
    while (cache.must_hang)
        pause_briefly();
    cache.is_hanging = false;
    cache.frees += pressure->wanted > 0;
    for (size_t freed = 0; freed < pressure->wanted && cache.count > 0; freed += WHOLE)
        free_block(cache.pool, cache.blocks[--cache.count], NULL);
    return cache.count * WHOLE;
}

static void fill_cache(void) {
    cache.pool = new_pool("policy=exact");
    for (unsigned i = 0; i < BLOCKS; i++)
        cache.blocks[i] = new_block(cache.pool, WHOLE, NULL);
    cache.count = BLOCKS;
}

static void start(void) {
    fill_cache();
    OK(gpucache_pressure_add(give_back, &cache));
    new_block(cache.pool, 2 * MIB, NULL); /* by whose grant the daemon has heard */
}

static void a_request_that_does_not_wait_gets_what_it_lacks_and_no_more(void) {
    start();
    CHECK_EQ(rival_takes(5 * WHOLE), 0);
    CHECK_EQ(cache.count, BLOCKS - 3);
    CHECK_EQ(cache.frees, 1);
    CHECK_EQ(cache.own_calls, 0);
}

static void nothing_is_freed_for_a_request_that_would_fail_anyway(void) {
    start();
    new_block(cache.pool, 2 * WHOLE, NULL);
    CU_ASSERT(rival_takes(11 * WHOLE) != 0);
    CU_ASSERT(cache.calls > 0 && cache.frees == 0);
}

static void the_asker_itself_gives_under_a_limit(void) {
    node_limit_clients("210MiB");
    start();
    new_block(new_pool(NULL), 2 * WHOLE, NULL);
    CHECK_EQ(cache.count, BLOCKS - 2);
    CU_ASSERT(cache.own_calls > 0);
}

static void a_trim_and_a_lowered_limit_reach_it(void) {
    start();
    node_trim();
    CHECK_EQ(cache.count, 0);
    CHECK_EQ(node_now().own_leased, 2 * MIB);
    fill_cache();
    node_limit_clients("100MiB");
    AWAIT(cache.count == 0);
}

static void the_next_daemon_knows_of_it(void) {
    OK(gpucache_pressure_add(give_back, &cache));
    fill_cache();
    sandbox_daemon_stop(SIGTERM);
    start_daemon();
    AWAIT(node_now().orphaned == BLOCKS * WHOLE);
    CHECK_EQ(rival_takes(5 * WHOLE), 0);
}

static void one_that_hangs_holds_up_neither_requests_nor_reclaims(void) {
    restart_daemon_with("answer_timeout_ms=300");
    start();
    cache.must_hang = true;
    CU_ASSERT(rival_takes(5 * WHOLE) != 0);
    AWAIT(cache.is_hanging);
    for (int i = 0; i < 3; i++)
        free_block(cache.pool, cache.blocks[--cache.count], NULL);
    CHECK_EQ(rival_takes(5 * WHOLE), 0);
    CHECK_EQ(cache.calls, 1);

    CHECK_FAILS(gpucache_pressure_remove(give_back, &cache, 0), -EBUSY, "still runs");
    cache.must_hang = false;
    gpucache_pressure_remove(give_back, &cache, UINT64_MAX);
    CU_ASSERT(!cache.is_hanging);
}

static void one_that_is_removed_is_not_called(void) {
    CHECK_FAILS(gpucache_pressure_add(NULL, NULL), -EINVAL, "callback");
    start();
    CHECK_FAILS(gpucache_pressure_remove(give_back, NULL, 0), -ENOENT, "no such callback");
    OK(gpucache_pressure_remove(give_back, &cache, 0));
    CU_ASSERT(rival_takes(5 * WHOLE) != 0);
    CHECK_EQ(cache.calls, 0);
}

static void a_forked_child_has_none(void) {
#ifdef __SANITIZE_THREAD__
    skip("TSan cannot follow the locks that a forked child makes anew");
#endif
    OK(gpucache_pressure_add(give_back, &cache));
    const pid_t pid = fork();
    if (pid == 0) {
        fill_cache();
        _exit(rival_takes(5 * WHOLE) == 0 || cache.calls > 0);
    }
    CHECK_EQ(sandbox_wait(pid), 0);
}

static void ask_at_exit(void) {
    _exit(rival_takes(5 * WHOLE) == 0 || cache.calls > 0);
}

static void none_is_called_at_exit(void) {
    const pid_t pid = fork();
    if (pid == 0) {
        atexit(ask_at_exit);
        start();
        exit(1);
    }
    CHECK_EQ(sandbox_wait(pid), 0);
}

static const struct test tests[] = {
    TEST(a_request_that_does_not_wait_gets_what_it_lacks_and_no_more),
    TEST(nothing_is_freed_for_a_request_that_would_fail_anyway),
    TEST(the_asker_itself_gives_under_a_limit),
    TEST(a_trim_and_a_lowered_limit_reach_it),
    TEST(the_next_daemon_knows_of_it),
    TEST(one_that_hangs_holds_up_neither_requests_nor_reclaims),
    TEST(one_that_is_removed_is_not_called),
    TEST(a_forked_child_has_none),
    TEST(none_is_called_at_exit),
};
API_TESTS_MAIN("callbacks", tests, ON_HOST | NEEDS_DAEMON)
