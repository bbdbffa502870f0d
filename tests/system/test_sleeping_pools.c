/* Programs that put their pools to sleep take turns on a GPU, whoever is killed or stopped. */
#include "tests/system/scenario.h"

#define SWAP "swap=on,page_size=2MiB,daemon=auto"
#define SMALL "capacity=12MiB"
enum { STALL_MS = 20 };

/* It has 8 MiB, dense, and has put them to sleep. */
static struct actor *start_sleeper(void) {
    struct actor *actor = actor_start(SWAP);
    DO(actor, "alloc 0 8");
    DO(actor, "refill 0");
    DO(actor, "sleep");
    return actor;
}

static uint64_t asleep(const struct actor *actor) {
    return account_of(actor->pid)->asleep;
}

/* Until it has connected, a new daemon knows only what the last one recorded. */
static bool is_known(const struct actor *actor) {
    const Wire__ClientStats *account = account_of(actor->pid);
    return account->may_sleep > 0 && account->may_sleep + account->asleep == 8 * MIB;
}

static void take_turn(struct actor *actor) {
    DO(actor, "wake");
    DO(actor, "check");
    DO(actor, "refill 0");
    DO(actor, "sleep");
}

/* Actors check their blocks as they exit. */
static void finish(struct actor *actor) {
    DO(actor, "wake");
    actor_exit(actor);
}

static void three_that_do_not_fit_take_turns(void) {
    DAEMON(SMALL);
    struct actor *actors[] = {start_sleeper(), start_sleeper(), start_sleeper()};
    for (size_t turn = 0; turn < 2 * LENGTH(actors); turn++) {
        const uint64_t missing = asleep(actors[turn % 3]), before = books()->copied_in;
        take_turn(actors[turn % 3]);
        CHECK_EQ(books()->copied_in - before, missing);
        CHECK_EQ(books()->asleep, 12 * MIB);
    }
    for (size_t i = 0; i < LENGTH(actors); i++)
        finish(actors[i]);
}

/* Each lacks a part of its memory, and there is room for that only if the other gives up more. */
static void two_wakers_do_not_deadlock(void) {
    DAEMON(SMALL);
    struct actor *a = start_sleeper(), *b = start_sleeper(), *c = actor_start(SWAP);
    DO(c, "alloc 0 10");
    DO(c, "free 0");
    tell(a, "wake");
    tell(b, "wake");
    AWAIT(has_answered(a) || has_answered(b));
    struct actor *first = has_answered(a) ? a : b, *second = first == a ? b : a;
    DONE(first);
    STAYS(!has_answered(second));
    DO(first, "check");
    DO(first, "sleep");
    DONE(second);
    actor_exit(second);
    finish(first);
}

static void it_wakes_under_its_limit_with_no_daemon_and_tells_the_next(void) {
    const char *limit = text_of("%s.limit.user=16MiB", memory_name());
    DAEMON(SMALL, limit);
    struct actor *a = start_sleeper(), *b = start_sleeper();
    daemon_end(SIGKILL);
    DAEMON(SMALL, limit);
    AWAIT(is_known(a) && is_known(b));
    CHECK_EQ(asleep(a), 4 * MIB);
    AWAIT(all_books()->backups >= 4 * MIB);
    CHECK_EQ(ASK(actor_start(SWAP), "alloc 0 2"), -EDQUOT);
    take_turn(a);
    daemon_end(SIGKILL);
    DO(b, "wake");
    DO(b, "check");
    DAEMON(SMALL, limit);
    AWAIT(account_of(b->pid)->leased + account_of(b->pid)->orphaned == 8 * MIB);
    AWAIT(books()->asleep == 0);
    actor_exit(b);
    finish(a);
}

static void one_gives_up_its_copies_for_anothers_sleep(void) {
    DAEMON(SMALL, "backup_capacity=8MiB");
    struct actor *awake = actor_start(SWAP);
    DO(awake, "alloc 0 8");
    AWAIT(all_books()->backups == 8 * MIB);
    struct actor *sleeper = actor_start(SWAP);
    DO(sleeper, "alloc 0 4");
    DO(sleeper, "sleep");
    DO(awake, "alloc 1 4");
    CHECK_EQ(asleep(sleeper), 4 * MIB);
    actor_exit(awake);
    finish(sleeper);
}

/* ---- Faults in the middle of a swap ---- */

enum victim { THE_DAEMON, THE_SLEEPER, THE_WAKER };

/* The calls at which the sleeper, and then the waker, is caught. */
static const char *const steps[] = {"cudaMemcpyAsync", "cuMemUnmap", "cuMemRelease",
                                    "cuMemCreate",     "cuMemMap",   "cuMemSetAccess"};
enum { STEPS_OF_SLEEPER = 3 };

/* Returns with one of them held up at that step, for its second page. */
static void begin_swap(struct actor *sleeper, struct actor *waker, struct actor *watcher,
                       size_t step) {
    REQUIRE(CTL_AS(AS(0), "sleep", "--pid", text_of("%d", waker->pid)) == 0);
    take_turn(sleeper);
    const long long before = ASK(watcher, "calls %s", steps[step]);
    DO(step < STEPS_OF_SLEEPER ? sleeper : waker, "stall %s %d", steps[step], STALL_MS);
    tell(waker, "wake");
    AWAIT(ASK(watcher, "calls %s", steps[step]) >= before + 2);
}

/* Returns one that sleeps, and that the daemon knows of: itself, or its successor. */
static struct actor *recover(struct actor *actor, size_t step) {
    if (!actor->pid)
        return start_sleeper();
    DO(actor, "stall %s 0", steps[step]);
    DO(actor, "wake");
    CHECK_EQ(ASK(actor, "check"), 0);
    DO(actor, "refill 0");
    DO(actor, "sleep");
    AWAIT(is_known(actor));
    return actor;
}

static void swap_with_fault(enum victim victim, int signal) {
    DAEMON(SMALL);
    struct actor *watcher = actor_start(""), *waker = start_sleeper(), *sleeper = start_sleeper();
    for (size_t step = 0; step < LENGTH(steps); step++) {
        begin_swap(sleeper, waker, watcher, step);
        struct actor *hit = victim == THE_SLEEPER ? sleeper : waker;
        const pid_t pid = victim == THE_DAEMON ? sandbox_daemon() : hit->pid;
        if (signal == SIGSTOP) {
            process_stop(pid);
            sleep_us(2000L * STALL_MS);
            kill(pid, SIGCONT);
        } else if (victim == THE_DAEMON) {
            daemon_end(SIGKILL);
            DAEMON(SMALL);
        } else {
            actor_kill(hit);
        }
        if (waker->pid)
            DONE(waker);
        waker = recover(waker, step);
        sleeper = recover(sleeper, step);
    }
    finish(sleeper);
    finish(waker);
}

static void the_daemon_is_killed_at_each_step(void) {
    swap_with_fault(THE_DAEMON, SIGKILL);
}

static void the_sleeper_is_killed_at_each_step(void) {
    swap_with_fault(THE_SLEEPER, SIGKILL);
}

static void the_waker_is_killed_at_each_step(void) {
    swap_with_fault(THE_WAKER, SIGKILL);
}

static void each_is_stopped_at_each_step(void) {
    for (enum victim victim = THE_DAEMON; victim <= THE_WAKER; victim++) {
        swap_with_fault(victim, SIGSTOP);
        daemon_finish();
    }
}

static void a_wake_outlasts_a_daemon_that_stays_stopped(void) {
    DAEMON(SMALL);
    struct actor *a = start_sleeper(), *b = start_sleeper();
    process_stop(sandbox_daemon());
    DO(a, "wake");
    CHECK_EQ(ASK(a, "check"), 0);
    kill(sandbox_daemon(), SIGCONT);
    actor_exit(a);
    finish(b);
}

static const struct scenario scenarios[] = {
    SCENARIO(three_that_do_not_fit_take_turns, GPU),
    SCENARIO(two_wakers_do_not_deadlock, GPU),
    SCENARIO(it_wakes_under_its_limit_with_no_daemon_and_tells_the_next, GPU),
    SCENARIO(one_gives_up_its_copies_for_anothers_sleep, GPU),
    SCENARIO(the_daemon_is_killed_at_each_step, SIMULATOR),
    SCENARIO(the_sleeper_is_killed_at_each_step, SIMULATOR),
    SCENARIO(the_waker_is_killed_at_each_step, SIMULATOR),
    SCENARIO(each_is_stopped_at_each_step, SIMULATOR),
    SCENARIO(a_wake_outlasts_a_daemon_that_stays_stopped, GPU),
};
SCENARIOS_MAIN(scenarios)
