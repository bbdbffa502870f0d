/* Limits and reservations hold while there is no daemon, and from the next one's first grant. */
#include <sys/resource.h>
#include <sys/stat.h>

#include "tests/system/scenario.h"

static const char *own_user_limit(void) {
    return text_of("%s.limit.user=60MiB", memory_name());
}

static struct actor *job_spawn(const char *flag) {
    const char *program = text_of("%s", built_program("tests/system/actor"));
    return actor_spawn_by(
        (const char *const[]){CTL_PROGRAM, "run", "--memory", memory_name(), flag, program, NULL});
}

/* ---- With no daemon ---- */

static void a_process_grows_to_its_own_limit_and_no_further(void) {
    DAEMON(text_of("%s.limit.client=60MiB", memory_name()));
    struct actor *a = actor_start("daemon=auto,daemon_wait_ms=100");
    DO(a, "alloc 0 20");
    daemon_end(SIGKILL);
    DO(a, "alloc 1 40");
    CHECK_EQ(ASK(a, "alloc 2 20"), -EDQUOT);
    CHECK_HAS(a->error, "Only the daemon can allow more than 60 MiB, and no daemon at");
}

static void under_a_shared_limit_it_reuses_what_it_has_and_waits_for_more(void) {
    DAEMON(own_user_limit());
    struct actor *a = actor_start("daemon=auto");
    DO(a, "alloc 0 20");
    DO(a, "alloc 1 20");
    daemon_end(SIGTERM);
    DO(a, "free-all");
    DO(a, "alloc 0 40");
    tell(a, "alloc 1 20");
    STAYS(!has_answered(a));
    DAEMON(own_user_limit());
    DONE(a);
    CHECK_EQ(ASK(a, "alloc 2 20"), -EDQUOT);
}

static void a_job_that_is_alone_keeps_the_use_of_its_limit(void) {
    DAEMON(NULL);
    struct actor *job = actor_open(job_spawn("--limit=60MiB"), "daemon=auto");
    DO(job, "alloc 0 20");
    daemon_end(SIGKILL);
    DO(job, "alloc 1 40");
    tell(job, "alloc 2 20");
    STAYS(!has_answered(job));
    DAEMON(NULL);
    CHECK_EQ(ANSWER(job), -EDQUOT);
}

static void a_job_that_has_filled_its_limit_before_can_fill_it_again(void) {
    DAEMON(NULL);
    struct actor *job = actor_open(job_spawn("--limit=60MiB"), "daemon=auto");
    DO(job, "alloc 0 60");
    DO(job, "free-all");
    DO(job, "trim");
    daemon_end(SIGKILL);
    DO(job, "alloc 0 60");
}

static void a_job_that_has_never_met_the_daemon_waits_for_it(void) {
    DAEMON(NULL);
    struct actor *job = job_spawn("--limit=60MiB");
    ASK(job, "pid");
    daemon_end(SIGKILL);
    tell(actor_open(job, "daemon=auto"), "alloc 0 80");
    STAYS(!has_answered(job));
    DAEMON(NULL);
    CHECK_EQ(ANSWER(job), -EDQUOT);
}

static void so_does_a_process_of_a_limited_user(void) {
    static const int signals[] = {SIGKILL, SIGTERM};
    for (size_t i = 0; i < LENGTH(signals); i++) {
        const char *limit = text_of("%s.limit.user.%d=60MiB", memory_name(), (int)geteuid());
        DAEMON(limit);
        daemon_end(signals[i]);
        struct actor *a = tell(actor_start("daemon=auto"), "alloc 0 80");
        STAYS(!has_answered(a));
        DAEMON(limit);
        CHECK_EQ(ANSWER(a), -EDQUOT);
        daemon_finish();
    }
}

static int allocate_with_no_daemon(void) {
    struct actor *a = actor_start("daemon=auto,daemon_wait_ms=0");
    const int result = (int)ASK(a, "alloc 0 80");
    actor_exit(a);
    return result;
}

static int allocate_after(const char *setting, const char *another) {
    DAEMON(setting, another);
    daemon_end(SIGKILL);
    return allocate_with_no_daemon();
}

static void only_those_wait_whom_a_lasting_daemon_has_limited(void) {
    CHECK_EQ(allocate_after(text_of("host.limit.group.%d=60MiB", (int)getegid()), NULL), -EDQUOT);
    CHECK_EQ(allocate_after("host.limit.cgroup./=60MiB", NULL), -EDQUOT);
    CHECK_EQ(allocate_after("host.limit.client=60MiB", NULL), -EDQUOT);
    CHECK_EQ(allocate_after("host.limit.client=60MiB", "exit_idle_ms=1h"), 0);
    CHECK_EQ(allocate_after("host.limit.user.54321=60MiB", "host.limit.cgroup./none=60MiB"), 0);
    sandbox_write(SANDBOX_SOCKET ".limited", "until 1\nhost all\n");
    CHECK_EQ(allocate_with_no_daemon(), 0);
    DAEMON("host.limit.client=60MiB");
    CHECK_EQ(CTL_AS(AS(0), "stop"), 0);
    daemon_end(SIGTERM);
    CHECK_EQ(allocate_with_no_daemon(), 0);
}

static void a_limit_is_no_leave_to_take_anothers_reservation(void) {
    DAEMON(NULL);
    struct actor *limited = actor_open(job_spawn("--limit=60MiB"), "daemon=auto");
    struct actor *reserving = job_spawn("--reserve=60MiB");
    ASK(reserving, "pid");
    daemon_end(SIGKILL);
    tell(limited, "alloc 0 60");
    STAYS(!has_answered(limited));
    DAEMON(NULL);
    CHECK_EQ(ANSWER(limited), -ENOMEM);
    DO(actor_open(reserving, ""), "alloc 0 60");
}

/* ---- The next daemon ---- */

static void what_a_stopped_process_holds_counts_until_it_ends(void) {
    DAEMON(own_user_limit());
    struct actor *stopped = actor_start("");
    DO(stopped, "alloc 0 40");
    process_stop(stopped->pid);
    daemon_end(SIGKILL);
    DAEMON(own_user_limit());
    struct actor *other = actor_start("");
    CHECK_EQ(ASK(other, "alloc 0 40"), -EDQUOT);
    CU_ASSERT_STRING_EQUAL(account_of(stopped->pid)->state, "disconnected");
    actor_kill(stopped);
    AWAIT(books()->orphaned == 0);
    DO(other, "alloc 0 40");
}

static void one_that_has_called_exec_meanwhile_holds_nothing(void) {
    DAEMON(NULL);
    struct actor *a = actor_start("");
    DO(a, "alloc 0 80");
    daemon_end(SIGKILL);
    DO(a, "exec");
    DAEMON(NULL);
    CHECK_EQ(books()->orphaned, 0);
}

static void the_limit_of_one_process_survives(void) {
    DAEMON(NULL);
    struct actor *a = actor_start("");
    CHECK_EQ(CTL_AS(AS(0), "limit", "--pid", text_of("%d", a->pid), "--memory", memory_name(),
                    "--limit", "30MiB"),
             0);
    daemon_end(SIGKILL);
    DAEMON(NULL);
    CHECK_EQ(ASK(a, "alloc 0 40"), -EDQUOT);
}

static void allow_file_bytes(rlim_t bytes) {
    REQUIRE(prlimit(sandbox_daemon(), RLIMIT_FSIZE, &(struct rlimit){bytes, RLIM_INFINITY}, NULL) ==
            0);
}

static bool is_limit_saved(void) {
    struct stat status;
    return stat(SANDBOX_SOCKET ".limits", &status) == 0 && status.st_mode & S_IWUSR;
}

static void a_limit_that_cannot_be_saved_says_so_and_is_saved_later(void) {
    DAEMON(NULL);
    struct actor *a = actor_start("");
    allow_file_bytes(0);
    CHECK_EQ(CTL_AS(AS(0), "limit", "--each-user", "--memory", memory_name(), "--limit", "30MiB"),
             1);
    CHECK_HAS(sandbox_read(CTL_ERR), "a restart of the daemon would lose it: cannot write");
    CHECK_EQ(CTL_AS(AS(0), "limit", "--pid", text_of("%d", a->pid), "--memory", memory_name(),
                    "--limit", "50MiB"),
             1);
    CHECK_EQ(ASK(a, "alloc 0 40"), -EDQUOT);
    allow_file_bytes(RLIM_INFINITY);
    AWAIT(is_limit_saved());
    daemon_end(SIGKILL);
    DAEMON(NULL);
    CHECK_EQ(ASK(a, "alloc 0 40"), -EDQUOT);
}

/* ---- Ctrl-Z ---- */

/* The daemon is stopped too, and resumed later, so the answer is not there when the process wakes.
 */
static void time_spent_stopped_is_not_held_against_the_daemon(void) {
    DAEMON("lease_timeout_ms=200");
    struct actor *a = actor_start("daemon=auto");
    DO(a, "alloc 0 20");
    process_stop(sandbox_daemon());
    tell(a, "alloc 1 20");
    STAYS(!has_answered(a));
    process_stop(a->pid);
    sleep_us(1000L * (200 + DIAL_TIMEOUT_MS + 100));
    kill(a->pid, SIGCONT);
    STAYS(!has_answered(a));
    kill(sandbox_daemon(), SIGCONT);
    DONE(a);
    CU_ASSERT_PTR_NULL(strstr(sandbox_read(a->log), "lost the daemon"));
}

static const struct scenario scenarios[] = {
    SCENARIO(a_process_grows_to_its_own_limit_and_no_further, HOST),
    SCENARIO(under_a_shared_limit_it_reuses_what_it_has_and_waits_for_more, HOST | GPU),
    SCENARIO(a_job_that_is_alone_keeps_the_use_of_its_limit, HOST | GPU),
    SCENARIO(a_job_that_has_filled_its_limit_before_can_fill_it_again, HOST),
    SCENARIO(a_job_that_has_never_met_the_daemon_waits_for_it, HOST | GPU),
    SCENARIO(so_does_a_process_of_a_limited_user, HOST | GPU),
    SCENARIO(only_those_wait_whom_a_lasting_daemon_has_limited, HOST),
    SCENARIO(a_limit_is_no_leave_to_take_anothers_reservation, HOST),
    SCENARIO(what_a_stopped_process_holds_counts_until_it_ends, HOST),
    SCENARIO(one_that_has_called_exec_meanwhile_holds_nothing, HOST),
    SCENARIO(the_limit_of_one_process_survives, HOST),
    SCENARIO(a_limit_that_cannot_be_saved_says_so_and_is_saved_later, HOST),
    SCENARIO(time_spent_stopped_is_not_held_against_the_daemon, HOST),
};
SCENARIOS_MAIN(scenarios)
