/* A client without a daemon, one that loses it, and one that forks or exits. */
#include "tests/system/scenario.h"

static unsigned times_said(const struct actor *actor, const char *words) {
    unsigned count = 0;
    for (const char *at = sandbox_read(actor->log); (at = strstr(at, words)); at++)
        count++;
    return count;
}

static void auto_says_so_once_and_connects_later(void) {
    struct actor *a = actor_start("daemon=auto");
    DO(a, "alloc 0 20");
    DO(a, "alloc 1 30");
    CHECK_EQ(ASK(a, "local"), 50 * MIB);

    DAEMON(NULL);
    DO(a, "alloc 2 40");
    CHECK_EQ(account_of(a->pid)->leased, 40 * MIB);
    DO(a, "free 0");
    AWAIT(ASK(a, "local") == 30 * MIB); /* idle memory that cannot be shared is not kept */
    CHECK_EQ(times_said(a, "locally"), 1);
    CHECK_EQ(times_said(a, "\n"), 1);
}

static void require_fails_without_a_daemon(void) {
    struct actor *a = actor_spawn();
    CHECK_EQ(ASK(a, "open %s daemon=require", memory_name()), -ENODEV);
    CHECK_HAS(a->error, SANDBOX_SOCKET);
    CHECK_HAS(a->error, "start gpucached");

    DAEMON(NULL);
    DO(a, "open %s daemon=require", memory_name());
    DO(a, "alloc 0 20");
    CHECK_EQ(sandbox_daemon_stop(SIGTERM), 0);
    CHECK_EQ(ASK(a, "alloc 1 20"), -ENODEV);
    CHECK_EQ(ASK(a, "local"), 0);
}

static void off_never_connects(void) {
    DAEMON(NULL);
    struct actor *a = actor_start("daemon=off");
    DO(a, "alloc 0 120");
    CHECK_EQ(ASK(a, "local"), 120 * MIB);
    CHECK_EQ(all_books()->n_clients, 0);
    CHECK_EQ(times_said(a, "\n"), 0);
}

static void outlive_the_daemon(int signal) {
    DAEMON(WARM);
    struct actor *a = actor_start("daemon=auto");
    DO(a, "alloc 0 60");
    DO(a, "alloc 1 20");
    DO(a, "free 1");
    DO(a, "trim");
    AWAIT(books()->cached == 20 * MIB);
    daemon_end(signal);
    DO(a, "alloc 1 18");
    CHECK_EQ(ASK(a, "local"), 18 * MIB);
    DO(a, "check");

    DAEMON(WARM);
    AWAIT(account_of(a->pid)->orphaned == 78 * MIB); /* with what it allocated meanwhile */
    DO(a, "free 1");
    AWAIT(books()->orphaned == 60 * MIB);
    struct actor *b = actor_start("");
    CHECK_EQ(ASK(b, "alloc 0 80"), -ENOMEM);
    CHECK_SAYS(b->error, "pid %d (actor) holds %s", a->pid, BYTES(60 * MIB));
    DO(a, "free 0");
    AWAIT(books()->orphaned == 0);
    DO(b, "alloc 0 80");
    if (!on_gpu() || on_simulator())
        CHECK_EQ(ASK(a, "mappings %s", memory_name()), 0);
    CHECK_EQ(times_said(a, "lost the daemon"), 1);
}

static void blocks_outlive_a_killed_daemon(void) {
    outlive_the_daemon(SIGKILL);
}

static void blocks_outlive_a_terminated_daemon(void) {
    outlive_the_daemon(SIGTERM);
}

static void a_pending_segment_outlives_the_daemon(void) {
    DAEMON(NULL);
    struct actor *a = actor_start("trim_wait_ms=0");
    DO(a, "alloc 0 80");
    DO(a, "hold");
    DO(a, "free 0");
    DO(a, "trim");
    AWAIT(books()->pending == 80 * MIB);
    CHECK_EQ(sandbox_daemon_stop(SIGTERM), 0);

    DAEMON(NULL);
    AWAIT(books()->orphaned == 80 * MIB);
    STAYS(books()->orphaned == 80 * MIB);
    DO(a, "resume");
    AWAIT(books()->orphaned == 0);

    /* Its slots are made anew: the old daemon's events are gone. */
    DO(a, "alloc 0 80");
    DO(a, "free 0");
    DO(actor_start(""), "alloc 0 80");
}

static void a_waiter_goes_on_with_the_next_daemon(void) {
    DAEMON(NULL);
    struct actor *a = actor_start(""), *b = actor_start("wait_ms=forever");
    DO(a, "alloc 0 80");
    tell(b, "alloc 0 80");
    AWAIT(books()->waiters == 1);
    STAYS(!has_answered(b));
    sandbox_daemon_stop(SIGKILL);
    DAEMON(NULL);
    AWAIT(books()->orphaned == 80 * MIB || has_answered(b));
    DO(a, "free 0");
    DONE(b);
}

/* The same daemon sees the session end, and then the client come back. */
static void a_stopped_daemon_is_given_up_and_rejoined(void) {
    DAEMON("lease_timeout_ms=500");
    struct actor *a = actor_start("daemon=auto");
    DO(a, "alloc 0 60");
    process_stop(sandbox_daemon());
    DO(a, "alloc 1 20");
    CHECK_EQ(ASK(a, "local"), 20 * MIB);

    kill(sandbox_daemon(), SIGCONT);
    AWAIT(strcmp(account_of(a->pid)->state, "active") == 0 && books()->leased == 60 * MIB);
    DO(a, "free-all");
    AWAIT(books()->leased == 0);
    DO(actor_start("wait_ms=20s"), "alloc 0 100");
}

static void a_child_has_its_own_session(void) {
    DAEMON(NULL);
    struct actor *a = actor_start("");
    DO(a, "alloc 0 40");
    DO(a, "alloc 1 20");
    DO(a, "free 1");
    CHECK_EQ(ASK(a, "readable 0"), 1);

    const pid_t child = (pid_t)ASK(a, "fork");
    CHECK_EQ(ASK(a, "readable 0"), 0);
    CHECK_EQ(ASK(a, "mappings host"), 0);
    DO(a, "free 0");
    DO(a, "alloc 2 20");
    AWAIT(account_of(child)->live == 20 * MIB);
    CHECK_EQ(account_of(a->pid)->live, 40 * MIB);
    CHECK_EQ(account_of(a->pid)->leased, 60 * MIB);
    DO(a, "alloc 3 38"); /* the parent answers a reclaim while it waits for the child */
    DO(a, "exit");

    AWAIT(books()->leased == 40 * MIB);
    DO(a, "alloc 1 60");
    CHECK_EQ(times_said(a, "\n"), 0);
}

/* CUDA does not work in the child, but host memory does, and the parent is undisturbed. */
static void a_child_leaves_gpu_blocks_alone(void) {
    DAEMON(NULL);
    struct actor *a = actor_start("");
    DO(a, "alloc 0 80");
    const pid_t child = (pid_t)ASK(a, "fork");
    DO(a, "free 0");
    CHECK_EQ(ASK(a, "alloc 1 18") < 0, true);
    DO(a, "open host daemon=require");
    DO(a, "alloc 1 20");
    AWAIT(account_of(child)->live == 20 * MIB);
    DO(a, "exit");
    CHECK_EQ(books()->live, 80 * MIB);
    DO(a, "alloc 1 18");
}

/* Handlers run in reverse: this one comes before the library's. */
static void frees_early_in_exit_stay_warm(void) {
    DAEMON(WARM);
    struct actor *a = actor_start("");
    DO(a, "alloc 0 80");
    DO(a, "at-exit");
    actor_exit(a);
    CHECK_HAS(sandbox_read(a->log), "at exit: allocated");
    AWAIT(all_books()->n_clients == 0);
    CHECK_EQ(books()->cached, 98 * MIB);
}

/* And this one after the library's, and after CUDA has unloaded. */
static void frees_late_in_exit_do_no_harm(void) {
    DAEMON(NULL);
    struct actor *a = actor_spawn();
    DO(a, "at-exit");
    DO(a, "open %s", memory_name());
    DO(a, "alloc 0 80");
    actor_exit(a);
    CHECK_HAS(sandbox_read(a->log), on_gpu() ? "at exit: " : "at exit: allocated");
    CHECK_EQ(times_said(a, "\n"), 1);
    DO(actor_start(""), "alloc 0 80");
}

static const struct scenario scenarios[] = {
    SCENARIO(auto_says_so_once_and_connects_later, HOST | GPU),
    SCENARIO(require_fails_without_a_daemon, HOST | GPU),
    SCENARIO(off_never_connects, HOST | GPU),
    SCENARIO(blocks_outlive_a_killed_daemon, HOST | GPU),
    SCENARIO(blocks_outlive_a_terminated_daemon, HOST | GPU),
    SCENARIO(a_pending_segment_outlives_the_daemon, GPU),
    SCENARIO(a_waiter_goes_on_with_the_next_daemon, HOST | GPU),
    SCENARIO(a_stopped_daemon_is_given_up_and_rejoined, HOST),
    SCENARIO(a_child_has_its_own_session, HOST),
    SCENARIO(a_child_leaves_gpu_blocks_alone, GPU),
    SCENARIO(frees_early_in_exit_stay_warm, HOST | GPU),
    SCENARIO(frees_late_in_exit_do_no_harm, HOST | GPU),
};
SCENARIOS_MAIN(scenarios)
