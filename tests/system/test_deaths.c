/* Whenever a client dies, its memory is usable again, and never while its kernels may run. */
#include <inttypes.h>

#include "tests/system/scenario.h"

/* The simulator's seed makes a dead recorder's event read as complete, pending, or an error. */
static void for_each_fate_of_its_events(void (*run)(void)) {
    static const char *const seeds[] = {"0", "1", "2"};
    for (size_t i = 0; i < (on_simulator() ? LENGTH(seeds) : 1); i++) {
        setenv("CUDASIM_SEED", seeds[i], 1);
        DAEMON(NULL);
        run();
        daemon_finish();
    }
}

static void check_it_went_through_the_driver(void) {
    const Wire__MemoryStats *after = books();
    CHECK_EQ(after->driver_frees, 1);
    CHECK_EQ(after->cache_hits, 0);
}

static void killed_while_holding(void) {
    DAEMON(NULL);
    struct actor *a = actor_start(""), *b = actor_start("");
    DO(a, "alloc 0 80");
    if (on_gpu()) {
        DO(a, "hold");
        DO(a, "free 0");
    }
    actor_kill(a);
    DO(b, "alloc 0 80");
    check_it_went_through_the_driver();
}

/* B waits for 80 MiB that are pending behind A's kernel. */
static void queue_behind_a_kernel(struct actor **a, struct actor **b) {
    *a = actor_start("");
    *b = actor_start("");
    DO(*a, "alloc 0 80");
    DO(*a, "hold");
    DO(*a, "free 0");
    tell(*b, "alloc 0 80");
    AWAIT(books()->pending == 80 * MIB);
}

static void kill_the_pending(void) {
    struct actor *a, *b;
    queue_behind_a_kernel(&a, &b);
    actor_kill(a);
    DONE(b);
    check_it_went_through_the_driver();
}

static void killed_while_pending(void) {
    for_each_fate_of_its_events(kill_the_pending);
}

/* No pidfd signals, so only the page's mutex tells the daemon not to believe the event. */
static void exec_while_pending(void) {
    DAEMON(NULL);
    struct actor *a, *b;
    queue_behind_a_kernel(&a, &b);
    DO(a, "exec");
    DONE(b);
    check_it_went_through_the_driver();
}

static void exec_while_holding(void) {
    DAEMON(NULL);
    struct actor *a = actor_start("");
    DO(a, "alloc 0 80");
    DO(a, "exec");
    DO(a, "open %s daemon=require", memory_name());
    DO(a, "alloc 0 80");
    check_it_went_through_the_driver();
    CHECK_EQ(all_books()->n_clients, 1);
}

static void killed_while_waiting(void) {
    DAEMON(NULL);
    struct actor *a = actor_start(""), *b = actor_start("wait_ms=forever");
    DO(a, "alloc 0 80");
    tell(b, "alloc 0 80");
    AWAIT(books()->waiters == 1);
    actor_kill(b);
    DO(a, "free 0");
    AWAIT(books()->waiters == 0);
    DO(actor_start(""), "alloc 0 80");
}

static void killed_before_reading_its_grant(void) {
    DAEMON(NULL);
    struct actor *a = actor_start(""), *b = actor_start("wait_ms=forever");
    DO(a, "alloc 0 80");
    tell(b, "alloc 0 80");
    AWAIT(books()->waiters == 1);
    process_stop(b->pid);
    DO(a, "free 0");
    AWAIT(account_of(b->pid)->leased == 80 * MIB);
    actor_kill(b);
    DO(a, "alloc 0 80");
    CHECK_EQ(books()->driver_frees, 1);
}

static void killed_while_the_driver_allocates(void) {
    setenv("CUDASIM_STALL", "cudaMalloc:300", 1);
    DAEMON(NULL);
    struct actor *a = actor_start(""), *b = actor_start("");
    tell(a, "alloc 0 80");
    AWAIT(books()->reserved == 80 * MIB);
    actor_kill(a);
    DO(b, "alloc 0 80");
    CHECK_EQ(books()->reserved, 80 * MIB);
}

static void killed_while_owing_an_unmap(void) {
    DAEMON(WARM);
    struct actor *a = actor_start(""), *b = actor_start("");
    DO(a, "alloc 0 80");
    DO(a, "free 0");
    DO(a, "trim");
    AWAIT(books()->cached == 80 * MIB);
    process_stop(a->pid);
    tell(b, "alloc 0 90");
    AWAIT(books()->retiring == 80 * MIB || has_answered(b));
    STAYS(books()->driver_frees == 0);
    actor_kill(a);
    DONE(b);
    check_it_went_through_the_driver();
}

static void killed_while_owing_a_reclaim(void) {
    DAEMON(NULL);
    struct actor *a = actor_start(""), *b = actor_start("");
    DO(a, "alloc 0 80");
    DO(a, "free 0");
    process_stop(a->pid);
    tell(b, "alloc 0 80");
    AWAIT(books()->reclaims == 1);
    actor_kill(a);
    DONE(b);
    check_it_went_through_the_driver();
}

static uint64_t dice;

static void kill_at_random(void) {
    struct actor *survivor = actor_start("");
    for (unsigned round = 0; round < 6 * test_scale(); round++) {
        struct actor *victim = actor_start("");
        const uint64_t fatal_lease = books()->leases + 1 + test_random(&dice, 8);
        tell(victim, "churn %" PRIu64 " -1", test_random(&dice, UINT32_MAX));
        tell(survivor, "churn %" PRIu64 " 60", test_random(&dice, UINT32_MAX));
        AWAIT(books()->leases >= fatal_lease);
        sleep_us((long)test_random(&dice, 3000));
        actor_kill(victim);
        REQUIRE(ANSWER(survivor) >= 0);
    }
    DO(survivor, "alloc 0 100");
}

static void killed_at_random_points(void) {
    dice = test_seed();
    for_each_fate_of_its_events(kill_at_random);
}

static const struct scenario scenarios[] = {
    SCENARIO(killed_while_holding, HOST | GPU),
    SCENARIO(killed_while_pending, GPU),
    SCENARIO(exec_while_pending, GPU),
    SCENARIO(exec_while_holding, HOST | GPU),
    SCENARIO(killed_while_waiting, HOST | GPU),
    SCENARIO(killed_before_reading_its_grant, HOST | GPU),
    SCENARIO(killed_while_the_driver_allocates, SIMULATOR),
    SCENARIO(killed_while_owing_an_unmap, HOST | GPU),
    SCENARIO(killed_while_owing_a_reclaim, HOST | GPU),
    SCENARIO(killed_at_random_points, HOST | GPU),
};
SCENARIOS_MAIN(scenarios)
