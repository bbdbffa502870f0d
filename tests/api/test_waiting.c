/* Limits, waits, interrupts, and a daemon that comes and goes. */
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "tests/api/node.h"
#include "tests/api/output.h"

/* Another process, which holds this much until it is killed. Call it before the library starts. */
static pid_t start_holder(uint64_t size) {
    int ends[2];
    char byte = 0;
    OK(pipe(ends));
    const pid_t pid = fork();
    MUST(pid >= 0);
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        new_block(new_pool(NULL), size, NULL);
        MUST(write(ends[1], &byte, 1) == 1);
        for (;;)
            pause();
    }
    /* Its segment is leased before the block in it is live. */
    close(ends[1]);
    MUST(read(ends[0], &byte, 1) == 1 && node_now().leased == size);
    close(ends[0]);
    return pid;
}

static void end_holder(pid_t pid) {
    kill(pid, SIGKILL);
    sandbox_wait(pid);
}

static atomic_int result = 1;

static void *allocate_half(void *pool) {
    void *block;
    result = gpucache_pool_alloc(pool, &block, CAPACITY / 2, NULL);
    return NULL;
}

static int stop_at_third(void *polls) {
    return ++*(int *)polls == 3;
}

static void a_limit_is_no_reason_to_allocate_locally(void) {
    node_limit_clients("100MiB");
    gpucache_pool *pool = new_pool("daemon=auto");
    new_block(pool, 80 * MIB, NULL);
    void *block;
    CHECK_FAILS(gpucache_pool_alloc(pool, &block, 40 * MIB, NULL), -EDQUOT, "over a limit on host");
    CHECK_HAS(gpucache_last_error(), BYTES(100 * MIB));
    CHECK_EQ(stats_of(pool).leased, 80 * MIB);
}

static void at_its_limit_a_pool_uses_any_free_range(void) {
    node_limit_clients("32MiB");
    gpucache_pool *pool = new_pool(NULL);
    free_block(pool, new_block(pool, 32 * MIB, NULL), NULL);
    new_block(pool, 16 * MIB, NULL);
    new_block(pool, KIB, NULL); /* it would rather have a segment for small blocks */
    CHECK_EQ(stats_of(pool).segments, 1);
}

static void a_request_at_a_shared_limit_waits(void) {
    OK(CTL_AS(AS(0), "limit", "--user", text_of("%u", geteuid()), "--memory=host",
              "--limit=160MiB"));
    const pid_t holder = start_holder(CAPACITY / 4);
    const pthread_t waiter = start_thread(allocate_half, new_pool("wait_ms=forever"));
    AWAIT(node_now().waiters == 1);
    CHECK_EQ(result, 1);
    end_holder(holder);
    join_thread(waiter);
    CHECK_EQ(result, 0);
}

static void a_wait_that_nobody_can_end_is_a_deadlock(void) {
    gpucache_pool *pool = new_pool("wait_ms=forever");
    new_block(pool, CAPACITY / 4 * 3, NULL);
    void *block;
    CHECK_FAILS(gpucache_pool_alloc(pool, &block, CAPACITY / 2, NULL), -EDEADLK,
                "deadlock on host");
}

static void an_interrupt_ends_a_wait_and_not_the_session(void) {
    const pid_t holder = start_holder(CAPACITY - WHOLE);
    gpucache_pool *pool = new_pool("wait_ms=forever");
    int polls = 0;
    void *block;
    OK(gpucache_set_interrupt(stop_at_third, &polls));
    capture_stderr();
    CHECK_FAILS(gpucache_pool_alloc(pool, &block, CAPACITY / 2, NULL), -EINTR, "interrupted");
    CHECK_EQ(polls, 3);
    CHECK_EQ(node_now().waiters, 0);

    polls = 0;
    gpucache_buffer *buffer;
    CHECK_FAILS(gpucache_buffer_open(&buffer, "host", "never", "wait_ms=forever"), -EINTR,
                "interrupted");
    OK(gpucache_set_interrupt(NULL, NULL));
    new_block(pool, WHOLE, NULL);
    CHECK_LINES(captured_stderr(), 0);
    end_holder(holder);
}

static void *give_nothing(size_t bytes, void *context) {
    (void)bytes;
    return context;
}

static void take_nothing(void *ptr, size_t bytes, void *context) {
    (void)ptr, (void)bytes, (void)context;
}

static void an_interrupt_ends_a_wait_with_no_daemon(void) {
    const struct gpucache_source source = {
        .size = sizeof source, .allocate = give_nothing, .free = take_nothing};
    gpucache_pool *pool;
    OK(gpucache_pool_open_custom(&pool, &source, "wait_ms=forever"));
    int polls = 0;
    void *block;
    OK(gpucache_set_interrupt(stop_at_third, &polls));
    CHECK_FAILS(gpucache_pool_alloc(pool, &block, KIB, NULL), -EINTR, "interrupted");
}

static void a_request_goes_on_waiting_for_the_next_daemon(void) {
    const pid_t holder = start_holder(CAPACITY - WHOLE);
    gpucache_pool *pool = new_pool("wait_ms=forever");
    const pthread_t waiter = start_thread(allocate_half, pool);
    AWAIT(node_now().waiters == 1);
    sandbox_daemon_stop(SIGKILL);
    end_holder(holder);
    CHECK_EQ(result, 1);
    start_daemon();
    join_thread(waiter);
    CHECK_EQ(result, 0);
    CHECK_EQ(node_now().own_leased, CAPACITY / 2);
}

static void the_next_daemon_counts_what_was_allocated_without_one(void) {
    OK(sandbox_daemon_stop(SIGTERM));
    gpucache_pool *pool = new_pool(KEEP_ALL ",daemon=auto"), *unseen = new_pool("daemon=off");
    char *block = new_block(pool, CAPACITY - WHOLE, NULL);
    new_block(unseen, WHOLE, NULL);
    start_daemon();
    AWAIT(node_now().orphaned > 0);
    CHECK_EQ(node_now().orphaned, CAPACITY - WHOLE);
    CHECK_EQ(rival_takes(2 * WHOLE), 4);
    CHECK_EQ(stats_of(pool).local, CAPACITY - WHOLE);

    free_block(pool, block, NULL);
    CHECK_EQ(rival_takes(2 * WHOLE), 0);
    CHECK_EQ(node_now().orphaned, 0);
}

static void the_next_daemon_counts_a_local_grant(void) {
    gpucache_pool *pool = new_pool("transport=local");
    char *block = new_block(pool, WHOLE, NULL);
    CU_ASSERT_STRING_EQUAL(node_now().transport, "local");
    sandbox_daemon_stop(SIGKILL);
    start_daemon();
    AWAIT(node_now().orphaned == WHOLE);
    free_block(pool, block, NULL);
    OK(gpucache_pool_trim(pool));
    AWAIT(node_now().orphaned == 0);
}

static void available_memory_counts_what_is_idle_and_heeds_limits(void) {
    const pid_t holder = start_holder(WHOLE);
    gpucache_pool *pool = new_pool(NULL);
    free_block(pool, new_block(pool, 32 * MIB, NULL), NULL);
    new_block(pool, 16 * MIB, NULL); /* in a segment of 32 */
    free_block(pool, new_block(pool, 100 * MIB, NULL), NULL);
    size_t available, total;
    OK(gpucache_memory_available("host", &available, &total));
    CHECK_EQ(available, CAPACITY - WHOLE - 32 * MIB);
    CHECK_EQ(total, CAPACITY);
    node_limit_clients("150MiB");
    OK(gpucache_memory_available("host", &available, &total));
    CHECK_EQ(available, (150 - 32) * MIB);
    new_block(pool, available, NULL);
    CHECK_EQ(total, 150 * MIB);
    CHECK_FAILS(gpucache_memory_available("host", NULL, &total), -EINVAL, "available");
    end_holder(holder);
    OK(sandbox_daemon_stop(SIGTERM));
    CHECK_FAILS(gpucache_memory_available("host", &available, &total), -ENODEV, "daemon=require");
}

static const struct test tests[] = {
    TEST(a_limit_is_no_reason_to_allocate_locally),
    TEST(at_its_limit_a_pool_uses_any_free_range),
    TEST(a_request_at_a_shared_limit_waits),
    TEST(a_wait_that_nobody_can_end_is_a_deadlock),
    TEST(an_interrupt_ends_a_wait_and_not_the_session),
    TEST(an_interrupt_ends_a_wait_with_no_daemon),
    TEST(a_request_goes_on_waiting_for_the_next_daemon),
    TEST(the_next_daemon_counts_what_was_allocated_without_one),
    TEST(the_next_daemon_counts_a_local_grant),
    TEST(available_memory_counts_what_is_idle_and_heeds_limits),
};
API_TESTS_MAIN("waiting", tests, ON_HOST | NEEDS_DAEMON)
