/* Limits, reservations, waiting and jobs, with the identities that the kernel gives. */
#include "tests/system/scenario.h"

enum { STATUS_NO_ROOM = 4 };

static void set_live(const char *kind, const char *subject, const char *what, const char *size) {
    REQUIRE(CTL_AS(AS(0), "limit", "--memory", memory_name(), kind, subject, what, size) == 0);
}

/* The two are under one limit of 50 MiB. */
static void check_shared_limit(struct actor *a, struct actor *b) {
    DO(a, "alloc 0 40");
    CHECK_EQ(ASK(b, "alloc 0 20"), -EDQUOT);
    CHECK_SAYS(b->error, "of its limit of %s", BYTES(50 * MIB));
    DO(a, "free 0");
    DO(b, "alloc 0 50"); /* idle memory is reclaimed first */
    CHECK_EQ(account_of(a->pid)->leased, 0);
}

static void a_client_has_its_own_limit(void) {
    DAEMON(text_of("%s.limit.client=40MiB", memory_name()));
    struct actor *a = actor_start(""), *b = actor_start("transport=local");
    DO(a, "alloc 0 40");
    DO(b, "alloc 0 40");
    CHECK_EQ(ASK(a, "alloc 1 20"), -EDQUOT);
    set_live("--pid", text_of("%d", a->pid), "--limit", "60MiB");
    CHECK_EQ(ASK(b, "alloc 1 20"), -EDQUOT);
    DO(a, "alloc 1 20");
}

static void a_users_processes_share_a_limit(void) {
    DAEMON(text_of("%s.limit.user=50%%", memory_name()));
    struct actor *a = actor_start_as(AS(ALICE), ""), *b = actor_start_as(AS(ALICE), "");
    check_shared_limit(a, b);
    DO(actor_start_as(AS(BOB), ""), "alloc 0 30");
    set_live("--user", text_of("%d", ALICE), "--limit", "70MiB");
    DO(a, "alloc 0 20");
}

static void a_groups_users_share_a_limit(void) {
    sandbox_write("limits.conf",
                  text_of("[%s]\nlimit.group.%d = 50MiB\n", memory_name(), TEAM_GROUP));
    DAEMON("--config=limits.conf");
    struct actor *alice = actor_start_as(AS(ALICE, .group = TEAM_GROUP), "");
    check_shared_limit(alice, actor_start_as(AS(BOB, .group = TEAM_GROUP), ""));
    DO(actor_start_as(AS(BOB), ""), "alloc 0 30");
    set_live("--group", text_of("%d", TEAM_GROUP), "--limit", "none");
    DO(alice, "alloc 0 20");
}

static const char *own_cgroup(void) {
    const char *list = sandbox_read("/proc/self/cgroup"), *line = strstr(list, ":memory:/");
    if (!line)
        line = strstr(list, "0::/");
    const char *path = line ? strchr(line, '/') : NULL;
    return path ? text_of("%.*s", (int)strcspn(path, "\n"), path) : NULL;
}

static void a_cgroups_processes_share_a_limit(void) {
    const char *path = own_cgroup();
    if (!path) {
        test_skip("this process is in no cgroup");
        return;
    }
    DAEMON(text_of("host.limit.cgroup.%s=50MiB", path), "host.limit.cgroup./elsewhere=2MiB");
    struct actor *a = actor_start("");
    check_shared_limit(a, actor_start(""));
    set_live("--cgroup", path, "--limit", "none");
    DO(a, "alloc 0 20");
    set_live("--cgroup", "/", "--limit", "80MiB");
    CHECK_EQ(ASK(a, "alloc 1 20"), -EDQUOT);
}

static void a_reservation_is_kept_for_its_owner(void) {
    DAEMON(text_of("%s.reserve.user.%d=60MiB", memory_name(), ALICE));
    struct actor *alice = actor_start_as(AS(ALICE), ""), *bob = actor_start_as(AS(BOB), "");
    DO(bob, "alloc 0 40");
    CHECK_EQ(ASK(bob, "alloc 1 20"), -ENOMEM);
    CHECK_SAYS(bob->error, "%s is reserved for others", BYTES(60 * MIB));
    DO(alice, "alloc 0 60");
    DO(alice, "free 0");
    CHECK_EQ(ASK(bob, "alloc 1 20"), -ENOMEM);
    set_live("--user", text_of("%d", ALICE), "--reserve", "none");
    DO(bob, "alloc 1 60");
}

/* ---- Waiting ---- */

static struct actor *first_to_answer(struct actor *a, struct actor *b) {
    AWAIT(has_answered(a) || has_answered(b));
    return has_answered(a) ? a : b;
}

static void two_jobs_of_70_percent_both_finish(void) {
    DAEMON(NULL);
    struct actor *a = actor_start("wait_ms=forever"), *b = actor_start("wait_ms=forever");
    tell(a, "alloc 0 70");
    tell(b, "alloc 0 70");
    struct actor *first = first_to_answer(a, b), *second = first == a ? b : a;
    DONE(first);
    STAYS(!has_answered(second));
    DO(first, "free 0");
    DONE(second);
}

/* Whenever one of the two frees, the other has memory. So there is room only if A loses its idle
 * segment between two bursts, and its next burst queues although it would fit. */
static void bursts_do_not_starve_a_large_request(void) {
    DAEMON(NULL);
    struct actor *a = actor_start("wait_ms=forever"), *b = actor_start("wait_ms=forever"),
                 *large = actor_start("wait_ms=forever");
    DO(a, "alloc 0 30");
    DO(b, "alloc 0 30");
    tell(large, "alloc 0 90");
    AWAIT(books()->waiters == 1);
    DO(a, "free 0");
    AWAIT(books()->leased == 30 * MIB && books()->pending == 0);
    tell(a, "alloc 0 30");
    AWAIT(books()->waiters == 2);
    STAYS(!has_answered(a));
    DO(b, "free 0");
    DONE(large);
    DO(large, "free 0");
    DONE(a);
}

static void a_deadlock_has_one_victim(void) {
    DAEMON(NULL);
    struct actor *a = actor_start("wait_ms=forever"), *b = actor_start("wait_ms=forever");
    DO(a, "alloc 0 40");
    DO(b, "alloc 0 40");
    tell(a, "alloc 1 30");
    tell(b, "alloc 1 30");
    struct actor *victim = first_to_answer(a, b), *other = victim == a ? b : a;
    CHECK_EQ(ANSWER(victim), -EDEADLK);
    CHECK_HAS(victim->error, "gpucachectl run --reserve");
    STAYS(!has_answered(other));
    DO(victim, "free 0");
    DONE(other);
}

/* ---- Jobs ---- */

/* The actor is a grandchild of gpucachectl. */
static struct actor *job_spawn(const char *reserve, const char *limit) {
    const char *program = text_of("%s", built_program("tests/system/actor"));
    return actor_spawn_by((const char *const[]){CTL_PROGRAM, "run", "--memory", memory_name(),
                                                "--reserve", reserve, "--limit", limit, "--", "sh",
                                                "-c", "\"$0\"; exit $?", program, NULL});
}

static void a_job_queues_and_keeps_its_reservation(void) {
    DAEMON(NULL);
    struct actor *outsider = actor_start("");
    DO(outsider, "alloc 0 60");
    struct actor *job = tell(job_spawn("60MiB", "70MiB"), "pid");
    AWAIT(books()->waiters == 1);
    STAYS(!has_answered(job));
    DO(outsider, "free 0");
    const pid_t grandchild = (pid_t)ANSWER(job);
    CHECK_EQ(ASK(outsider, "alloc 0 60"), -ENOMEM);
    CHECK_EQ(CTL_AS(AS(0), "run", "--memory", memory_name(), "--reserve", "50MiB", "--wait", "10ms",
                    "--", "true"),
             STATUS_NO_ROOM);

    actor_open(job, "");
    DO(job, "alloc 0 20");
    CHECK_EQ(books()->withheld, 40 * MIB);
    daemon_end(SIGKILL);
    DAEMON(NULL);
    AWAIT(account_of(grandchild)->orphaned == 20 * MIB && books()->withheld == 40 * MIB);
    CHECK_EQ(ASK(outsider, "alloc 0 60"), -ENOMEM);
    CHECK_EQ(ASK(job, "alloc 1 60"), -EDQUOT);
    CHECK_HAS(job->error, "--limit");
    DO(outsider, "alloc 0 40");
    DO(job, "alloc 1 40");

    actor_exit(job);
    AWAIT(books()->withheld == 0 && account_of(grandchild)->pid == 0);
    DO(outsider, "alloc 1 60");
}

static void a_limit_over_all_gpus_takes_idle_memory_from_any(void) {
    setenv("CUDASIM_DEVICES", "256,256", 1);
    DAEMON("gpus.limit.user=60MiB");
    struct actor *first = actor_start(""), *second = actor_spawn();
    DO(second, "open cuda:1 daemon=require,idle_ms=never");
    DO(first, "alloc 0 40");
    CHECK_EQ(ASK(second, "available"), 20 * MIB);
    CHECK_EQ(ASK(second, "alloc 0 40"), -EDQUOT);
    CHECK_HAS(second->error, "uses 40 MiB of its limit of 60 MiB in all GPUs together");
    DO(first, "free 0");
    DO(second, "alloc 0 40");
    CHECK_EQ(books()->leased, 0);
}

static const struct scenario scenarios[] = {
    SCENARIO(a_limit_over_all_gpus_takes_idle_memory_from_any, SIMULATOR),
    SCENARIO(a_client_has_its_own_limit, GPU),
    SCENARIO(a_users_processes_share_a_limit, HOST | GPU | USERS),
    SCENARIO(a_groups_users_share_a_limit, HOST | USERS),
    SCENARIO(a_cgroups_processes_share_a_limit, HOST),
    SCENARIO(a_reservation_is_kept_for_its_owner, HOST | GPU | USERS),
    SCENARIO(two_jobs_of_70_percent_both_finish, HOST | GPU),
    SCENARIO(bursts_do_not_starve_a_large_request, HOST | GPU),
    SCENARIO(a_deadlock_has_one_victim, HOST | GPU),
    SCENARIO(a_job_queues_and_keeps_its_reservation, HOST | GPU),
};
SCENARIOS_MAIN(scenarios)
