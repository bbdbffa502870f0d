/* limit and run. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/bytes.h"
#include "common/clock.h"
#include "common/macros.h"
#include "proto/jobs.h"
#include "tests/ctl/fixture.h"
#include "tests/support/runner.h"

/* A command that says that it runs, and then waits for a signal. */
#define UNTIL_SIGNALLED "sh", "-c", "echo started; exec sleep 300"

static json_t *limits_now(void) {
    return json_object_get(json_of(CTL("limit", "--json")), "limits");
}

static void await_output(const char *file, const char *text) {
    while (!strstr(sandbox_read(file), text))
        sleep_us(2000);
}

static pid_t start_job(const char *reserve, const char *out, const char *err) {
    return sandbox_run((const char *const[]){CTL_PROGRAM, "run", "--memory=host", "--reserve",
                                             reserve, "--", UNTIL_SIGNALLED, NULL},
                       out, err);
}

static void limits_are_set_listed_and_removed(void) {
    fixture_daemon(GIB);
    CHECK_HAS(CTL("limit")->out, "No limits");
    const json_t *limit = item_at(json_of(CTL("limit", "--user", "root", "--memory", "host",
                                              "--limit", "50%", "--reserve", "64MiB", "--json")),
                                  "limits", 0);
    CU_ASSERT_STRING_EQUAL(text_at(limit, "subject"), "0");
    CU_ASSERT_STRING_EQUAL(text_at(limit, "name"), "root");
    CHECK_EQ(count_at(limit, "limit"), GIB / 2);
    CHECK_EQ(count_at(limit, "reserve"), 64 * MIB);
    CHECK_HAS(CTL("limit")->out, "user    root\n");
    CHECK_HAS(CTL("stats")->out, "withheld 64");

    const struct outcome *run = CTL("limit", "--each-client", "--memory=host", "--limit", "much");
    CHECK_EQ(run->status, 2);
    CHECK_HAS(run->err, "much");
    CHECK_HAS(CTL("limit", "--user=0", "--memory=host", "--limit=none", "--reserve=none")->out,
              "No limits");
    CHECK_HAS(CTL("limit", "--group=0", "--memory=host", "--limit=8M")->out, "group   root\n");
    CHECK_HAS(CTL("limit", "--cgroup=/a", "--memory=host", "--limit=8M")->out, "cgroup  /a\n");
}

static void run_gives_the_status_of_its_command(void) {
    fixture_daemon(GIB);
    const struct outcome *run = CTL("run", "--memory=host", "sh", "-c", "echo out; exit 2");
    CHECK_EQ(run->status, 2);
    CU_ASSERT_STRING_EQUAL(run->out, "out\n");
    CU_ASSERT_PTR_NULL(strstr(run->err, "--help"));
    CHECK_EQ(CTL("run", "--memory=host", "--", "./missing")->status, 127);
    sandbox_write("plain", "");
    CHECK_EQ(CTL("run", "--memory=host", "--", "./plain")->status, 126);
    CHECK_EQ(CTL("run", "--memory=tape", "--", "true")->status, 3);
    CHECK_EQ(CTL("run", "--memory=host", "--reserve=2GiB", "--", "true")->status, 4);
}

static void a_job_and_its_children_keep_to_its_limit(void) {
    fixture_daemon(GIB);
    sandbox_write("big.csv", LOG_HEADER "1,t,allocate,0x1,200000000,0\n");
    const char *script =
        "cd / && \"$0\" replay --memory host --options daemon=require \"$OLDPWD/big.csv\"";
    char *ctl = strdup(built_program(CTL_PROGRAM));
    const struct outcome *run =
        CTL("run", "--memory=host", "--limit=100MiB", "sh", "-c", script, ctl);
    CHECK_EQ(run->status, 4);
    CHECK_HAS(run->err, "over a limit");
    CHECK_EQ(CTL("run", "--memory=host", "--limit=300MiB", "sh", "-c", script, ctl)->status, 0);
    /* A job inside it cannot get out. */
    run = CTL("run", "--memory=host", "--limit=100MiB", ctl, "run", "--memory=host", "sh", "-c",
              script, ctl);
    CHECK_EQ(run->status, 4);
    free(ctl);
}

static void a_job_starts_when_its_memory_is_free(void) {
    fixture_daemon(GIB);
    const pid_t first = start_job("70%", "first.out", "first.err");
    await_output("first.out", "started");
    const struct outcome *run =
        CTL("run", "--memory=host", "--reserve=70%", "--wait=0", "echo", "ran");
    CHECK_EQ(run->status, 4);
    CU_ASSERT_STRING_EQUAL(run->out, "");

    const pid_t second = start_job("70%", "second.out", "second.err");
    await_output("second.err", "waiting for memory");
    CU_ASSERT_STRING_EQUAL(sandbox_read("second.out"), "");
    kill(first, SIGTERM);
    int how;
    CU_ASSERT(waitpid(first, &how, 0) == first && WIFSIGNALED(how) && WTERMSIG(how) == SIGTERM);
    await_output("second.out", "started");
    kill(second, SIGUSR1);
    CHECK_EQ(sandbox_wait(second), 128 + SIGUSR1);
}

/* As after an upgrade from a release that left no roster. */
static void a_job_is_reserved_again_after_a_restart(void) {
    fixture_daemon(GIB);
    const pid_t job = start_job("100MiB", "job.out", "job.err");
    await_output("job.out", "started");
    fixture_daemon(GIB);
    while (json_array_size(limits_now()) == 0)
        sleep_us(10000);
    CHECK_EQ(count_at(json_array_get(limits_now(), 0), "reserve"), 100 * MIB);
    kill(job, SIGTERM);
    CHECK_EQ(sandbox_wait(job), 128 + SIGTERM);
}

static void a_waiting_job_does_not_pass_a_running_one_in_a_restart(void) {
    fixture_daemon(GIB);
    const pid_t running = start_job("70%", "running.out", "running.err");
    await_output("running.out", "started");
    const pid_t waiting = start_job("60%", "waiting.out", "waiting.err");
    await_output("waiting.err", "waiting for memory");
    kill(running, SIGSTOP);
    for (int i = 0; i < 2; i++) {
        fixture_restart(i ? SIGTERM : SIGKILL, GIB);
        while (!json_is_true(json_object_get(json_array_get(limits_now(), 1), "waiting")))
            sleep_us(20000);
        CHECK_EQ(CTL("run", "--memory=host", "--reserve=40%", "--wait=0", "true")->status, 4);
    }
    kill(running, SIGCONT);
    CU_ASSERT_STRING_EQUAL(sandbox_read("waiting.out"), "");
    kill(running, SIGTERM);
    await_output("waiting.out", "started");
    kill(waiting, SIGTERM);
    CU_ASSERT(sandbox_wait(running) == 128 + SIGTERM && sandbox_wait(waiting) == 128 + SIGTERM);
}

static void limits_and_events_outlast_the_daemon(void) {
    fixture_daemon(GIB);
    CTL("limit", "--each-client", "--memory=host", "--limit=8MiB");
    CTL("limit", "--cgroup=/a b", "--memory=host", "--limit=50%", "--reserve=4MiB");
    CTL("limit", "--user=77", "--memory=host", "--limit=8MiB");
    CTL("limit", "--user=77", "--memory=host", "--limit=none");
    CHECK_EQ(CTL("run", "--memory=host", "--reserve=2GiB", "true")->status, 4);
    char *limits = strdup(CTL("limit")->out);
    for (int i = 0; i < 2; i++) {
        fixture_restart(i ? SIGTERM : SIGKILL, GIB);
        CU_ASSERT_STRING_EQUAL(CTL("limit")->out, limits);
        CHECK_HAS(CTL("events", "--since=1min")->out, "a reservation of 2 GiB is needed");
    }
    free(limits);

    sandbox_write(SANDBOX_SOCKET ".limits", "garbage");
    fixture_restart(SIGKILL, GIB);
    CHECK_HAS(sandbox_read(SANDBOX_DAEMON_LOG), "socket.limits cannot be used whole");
    CU_ASSERT_STRING_EQUAL(sandbox_read(SANDBOX_SOCKET ".limits.damaged"), "garbage");
    CHECK_HAS(CTL("limit")->out, "No limits");
    CHECK_HAS(CTL("events")->out, "a reservation of 2 GiB is needed");
}

static void a_priority_is_a_number(void) {
    fixture_daemon(GIB);
    CHECK_EQ(CTL("run", "--memory=host", "--priority", "-5", "true")->status, 0);
    const struct outcome *run = CTL("run", "--memory=host", "--priority=high", "true");
    CHECK_EQ(run->status, 2);
    CHECK_HAS(run->err, "--priority cannot be \"high\"; use a whole number from -1000 to 1000");
}

static void malformed_jobs_are_ignored(void) {
    setenv(JOBS_VARIABLE, "a,,zz,-1,0,0x5,11112222333344445,FFFFffffFFFFffff,2 ,3,4,5", 1);
    const struct jobs jobs = jobs_from_environment();
    CHECK_EQ(jobs.count, 4);
    CU_ASSERT(jobs.numbers[0] == 10 && jobs.numbers[1] == UINT64_MAX && jobs.numbers[3] == 4);
    CHECK_HAS(CTL("run", "true")->err, "at most 4 deep");
    unsetenv(JOBS_VARIABLE);
}

#if WITH_CUDA
static void the_default_gpu_is_the_callers_own(void) {
    fixture_daemon(GIB);
    setenv("CUDA_VISIBLE_DEVICES", "1", 1);
    char *ctl = strdup(built_program(CTL_PROGRAM));
    const json_t *inside = json_of(CTL("run", "--reserve=8MiB", ctl, "limit", "--json"));
    CHECK_EQ(json_array_size(json_object_get(inside, "limits")), 1);
    CU_ASSERT_STRING_EQUAL(text_at(item_at(inside, "limits", 0), "memory"), "cuda:1");
    CHECK_EQ(CTL("run", "--memory=cuda:1", "true")->status, 3);
    unsetenv("CUDA_VISIBLE_DEVICES");

    fixture_daemon(GIB);
    inside =
        json_of(CTL("run", "--memory=host,cuda:1,cuda:0", "--limit=8MiB", ctl, "limit", "--json"));
    CHECK_EQ(json_array_size(json_object_get(inside, "limits")), 3);
    inside = json_of(CTL("run", "--limit=8MiB", ctl, "limit", "--json"));
    CHECK_EQ(json_array_size(json_object_get(inside, "limits")), 2);
    free(ctl);
}

#define SAY_GPUS "sh", "-c", "echo $CUDA_VISIBLE_DEVICES"

static void a_job_is_confined_to_its_gpus(void) {
    fixture_daemon(GIB);
    CU_ASSERT_STRING_EQUAL(CTL("run", "--limit=1GiB", SAY_GPUS)->out, "\n");
    CU_ASSERT_STRING_EQUAL(CTL("run", "--memory=cuda:1,host,cuda:0", SAY_GPUS)->out, "1,0\n");
    setenv("CUDA_VISIBLE_DEVICES", "1,0", 1);
    CU_ASSERT_STRING_EQUAL(CTL("run", "--memory=cuda:1", SAY_GPUS)->out, "0\n");
    unsetenv("CUDA_VISIBLE_DEVICES");

    sandbox_write("one.csv", LOG_HEADER "1,t,allocate,0x1,256,0\n");
    char *ctl = strdup(built_program(CTL_PROGRAM));
    CHECK_EQ(CTL("run", "--memory=cuda:1", ctl, "replay", "one.csv")->status, 0);
    const struct outcome *run =
        CTL("run", "--memory=cuda:1", "env", "CUDA_VISIBLE_DEVICES=0", ctl, "replay", "one.csv");
    CHECK_EQ(run->status, 4);
    CHECK_HAS(run->err, "Use the job's own GPU");
    free(ctl);
}

static pid_t start_on_any(const char *out, const char *err) {
    return sandbox_run((const char *const[]){CTL_PROGRAM, "run", "--memory=any", "--reserve=60%",
                                             "--limit=70%", "sh", "-c",
                                             "echo on $CUDA_VISIBLE_DEVICES; exec sleep 300", NULL},
                       out, err);
}

static void any_takes_the_gpu_with_room_or_the_first_to_have_it(void) {
    fixture_daemon(GIB);
    CTL("limit", "--user=77", "--memory=cuda:0", "--reserve=10%");
    const pid_t first = start_on_any("first.out", "first.err");
    await_output("first.out", "on 1");
    const pid_t second = start_on_any("second.out", "second.err");
    await_output("second.out", "on 0");
    CHECK_EQ(CTL("run", "--memory=any", "--reserve=60%", "--wait=0", "true")->status, 4);
    CHECK_EQ(CTL("run", "--memory=any", "--reserve=999GiB", "true")->status, 4);
    CHECK_EQ(CTL("run", "--memory=any,cuda:0", "true")->status, 2);

    const pid_t third = start_on_any("third.out", "third.err");
    await_output("third.err", "waiting for memory");
    kill(first, SIGTERM);
    await_output("third.out", "on 1");
    CHECK_EQ(json_array_size(limits_now()), 3);
    kill(second, SIGTERM);
    kill(third, SIGTERM);
    CHECK_EQ(sandbox_wait(first) + sandbox_wait(second) + sandbox_wait(third), 3 * (128 + SIGTERM));
}
#endif

static const struct test tests[] = {
    TEST(limits_are_set_listed_and_removed),
    TEST(run_gives_the_status_of_its_command),
    TEST(a_job_and_its_children_keep_to_its_limit),
    TEST(a_job_starts_when_its_memory_is_free),
    TEST(a_job_is_reserved_again_after_a_restart),
    TEST(a_waiting_job_does_not_pass_a_running_one_in_a_restart),
    TEST(limits_and_events_outlast_the_daemon),
    TEST(a_priority_is_a_number),
    TEST(malformed_jobs_are_ignored),
#if WITH_CUDA
    TEST(the_default_gpu_is_the_callers_own),
    TEST(a_job_is_confined_to_its_gpus),
    TEST(any_takes_the_gpu_with_room_or_the_first_to_have_it),
#endif
};
TESTS_MAIN("jobs", tests)
