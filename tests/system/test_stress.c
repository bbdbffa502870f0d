/* Several processes fight over a memory that is too small for them, with a pattern in every block.
 * TEST_SEED and TEST_SCALE vary and lengthen the runs. */
#include <inttypes.h>

#include "tests/system/scenario.h"

enum { RIVALS = 4, STEPS = 300 };

static struct actor *rivals[RIVALS];
static uint64_t dice;

static void start_rivals(const char *options) {
    dice = test_seed();
    for (size_t i = 0; i < RIVALS; i++)
        rivals[i] = actor_start(options);
    for (size_t i = 0; i < RIVALS; i++)
        tell(rivals[i], "churn %" PRIu64 " %u", test_random(&dice, UINT32_MAX),
             STEPS * test_scale());
}

static bool all_have_finished(void) {
    for (size_t i = 0; i < RIVALS; i++)
        if (!has_answered(rivals[i]))
            return false;
    return true;
}

/* Calls `meddle` until they are done; then none may keep a byte from a newcomer. */
static void see_it_through(void (*meddle)(void)) {
    const uint64_t deadline_ms = clock_ms() + 4 * (uint64_t)PATIENCE_MS * test_scale();
    while (!all_have_finished()) {
        REQUIRE(clock_ms() < deadline_ms);
        meddle();
        sleep_us((long)test_random(&dice, 20000));
    }
    for (size_t i = 0; i < RIVALS; i++) {
        const long long allocations = ANSWER(rivals[i]);
        if (allocations <= 0)
            test_abandon(rivals[i]->error, __FILE__, __LINE__);
    }
    DO(actor_start("wait_ms=20s"), "alloc 0 100");
}

static void audit(void) {
    books();
}

static void rivals_never_share_a_block(void) {
    DAEMON(NULL);
    start_rivals("");
    see_it_through(audit);
    const Wire__MemoryStats *after = books();
    REQUIRE(after->reclaims > 0 && after->cache_hits > 0 && after->driver_frees > 0);
}

static void decay_races_with_reuse(void) {
    DAEMON("idle_ms=1", "cache_idle_ms=3");
    start_rivals("idle_ms=1,wait_ms=2");
    see_it_through(audit);
}

static void pause_a_rival(void) {
    const pid_t pid = rivals[test_random(&dice, RIVALS)]->pid;
    process_stop(pid);
    sleep_us((long)test_random(&dice, 10000));
    books();
    kill(pid, SIGCONT);
}

static void late_answers_do_no_harm(void) {
    DAEMON("answer_timeout_ms=2");
    start_rivals("");
    see_it_through(pause_a_rival);
}

static void restart_the_daemon(void) {
    const int signal = test_random(&dice, 2) ? SIGTERM : SIGKILL;
    daemon_end(signal);
    DAEMON(NULL);
    sleep_us(50000);
}

static void restarts_do_no_harm(void) {
    DAEMON(NULL);
    start_rivals("daemon=auto");
    see_it_through(restart_the_daemon);
}

static const struct scenario scenarios[] = {
    SCENARIO(rivals_never_share_a_block, HOST | GPU),
    SCENARIO(decay_races_with_reuse, HOST | GPU),
    SCENARIO(late_answers_do_no_harm, HOST | GPU),
    SCENARIO(restarts_do_no_harm, HOST | GPU),
};
SCENARIOS_MAIN(scenarios)
