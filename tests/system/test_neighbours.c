/* gpucache holds no memory that would be free without it. */
#include "tests/system/scenario.h"

/* A free that only began at the process's death would still be under way when the test looks. */
static void start_slow_daemon(void) {
    setenv("CUDASIM_STALL", "cudaFree:100", 1);
    DAEMON(NULL);
    unsetenv("CUDASIM_STALL");
}

static void an_exit_returns_idle_live_and_cached_memory(void) {
    static const char *const options[] = {"transport=ipc", "transport=vmm", "policy=paged"};
    start_slow_daemon();
    for (size_t i = 0; i < LENGTH(options); i++) {
        struct actor *a = actor_start(options[i]), *b = actor_start("");
        DO(a, "alloc 0 56");
        DO(a, "free 0");
        DO(a, "alloc 1 24");
        DO(b, "alloc 0 40"); /* which takes some of the first back */
        DO(a, "alloc 2 8");
        DO(a, "free 2");
        actor_exit(b);
        actor_exit(a);
        CHECK_EQ(books()->reserved, 0);
    }
}

static void what_has_decayed_leaves_with_its_last_holder(void) {
    DAEMON(NULL);
    struct actor *a = actor_start("idle_ms=10"), *b = actor_start("idle_ms=10");
    DO(a, "alloc 0 60");
    DO(b, "alloc 0 20");
    DO(a, "free 0");
    DO(b, "free 0");
    AWAIT(books()->cached == 80 * MIB);
    actor_kill(a);
    AWAIT(books()->reserved == 20 * MIB);
    STAYS(books()->cached == 20 * MIB);
    actor_exit(b);
    CHECK_EQ(books()->reserved, 0);
}

static void a_waiting_client_gets_what_is_trimmed(void) {
    DAEMON(NULL);
    struct actor *a = actor_start(""), *b = actor_start("wait_ms=forever");
    DO(a, "alloc 0 80");
    tell(b, "alloc 0 80");
    AWAIT(books()->waiters == 1);
    DO(a, "free 0");
    DO(a, "trim");
    DONE(b);
    CHECK_EQ(books()->cache_hits, 1);
}

static void a_stopped_client_delays_a_trim_only_briefly(void) {
    DAEMON("answer_timeout_ms=100", "lease_timeout_ms=1h");
    struct actor *a = actor_start(""), *b = actor_start("");
    DO(a, "alloc 0 80");
    DO(a, "free 0");
    DO(b, "alloc 0 80");
    process_stop(a->pid);
    DO(b, "free 0");
    DO(b, "trim");
    CHECK_EQ(books()->reserved, 80 * MIB); /* it still has the segment open */
    kill(a->pid, SIGCONT);
    AWAIT(books()->reserved == 0);
}

static void host_memory_stays_warm(void) {
    DAEMON(NULL);
    struct actor *a = actor_start("");
    DO(a, "alloc 0 80");
    DO(a, "free 0");
    DO(a, "trim");
    actor_exit(a);
    STAYS(books()->cached == 80 * MIB);
}

static void a_neighbours_idle_memory_is_room(void) {
    DAEMON(NULL);
    struct actor *a = actor_start(""), *b = actor_start("");
    DO(a, "alloc 0 60");
    DO(a, "free 0");
    DO(a, "check");
    DO(b, "stream attached");
    DO(b, "alloc 0 30");
    DO(b, "hold");
    DO(b, "free 0");
    DO(b, "stream legacy");
    DO(b, "alloc 0 30");
    CHECK_EQ(account_of(b->pid)->leased, 60 * MIB);
    CHECK_EQ(books()->pending, 0);
    DO(b, "resume");
}

/* These transports have no event to release a segment behind. */
static void a_long_kernel_delays_a_reclaim_and_fails_none(void) {
    static const char *const options[] = {"transport=vmm", "transport=local"};
    DAEMON("answer_timeout_ms=1s");
    for (size_t i = 0; i < LENGTH(options); i++) {
        struct actor *a = actor_start(options[i]), *b = actor_start("");
        DO(a, "alloc 0 80");
        DO(a, "hold");
        DO(a, "free 0");
        tell(b, "alloc 0 80");
        AWAIT(books()->waiters == 1);
        for (const uint64_t until_ms = clock_ms() + 1200; clock_ms() < until_ms;)
            STAYS(!has_answered(b));
        CHECK_HAS(account_of(a->pid)->state, "active");
        DO(a, "resume");
        DONE(b);
        actor_exit(a);
        actor_exit(b);
    }
}

static const struct scenario scenarios[] = {
    SCENARIO(an_exit_returns_idle_live_and_cached_memory, GPU),
    SCENARIO(what_has_decayed_leaves_with_its_last_holder, GPU),
    SCENARIO(a_waiting_client_gets_what_is_trimmed, GPU),
    SCENARIO(a_stopped_client_delays_a_trim_only_briefly, GPU),
    SCENARIO(a_long_kernel_delays_a_reclaim_and_fails_none, GPU),
    SCENARIO(host_memory_stays_warm, HOST),
    SCENARIO(a_neighbours_idle_memory_is_room, GPU),
};
SCENARIOS_MAIN(scenarios)
