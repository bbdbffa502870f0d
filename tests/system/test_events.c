/* gpucachectl events, about real processes. */
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/ctl/command.h"
#include "daemon/broker/core/event.h"
#include "tests/support/ctl_json.h"
#include "tests/system/scenario.h"

#define EVENTS(...) count_of(CTL_JSON(AS(0), "events", __VA_ARGS__), "events")

static void a_failed_job_is_explained(void) {
    DAEMON(NULL);
    CU_ASSERT(CTL_AS(AS(0), "events") == 0 && strstr(sandbox_read(CTL_OUT), "No events."));
    struct actor *holder = actor_start(""), *job = actor_start("");
    const pid_t holder_pid = holder->pid, job_pid = job->pid;
    DO(holder, "alloc 0 80");
    CHECK_EQ(ASK(job, "alloc 0 40"), -ENOMEM);
    DO(holder, "free 0");
    DO(job, "alloc 0 40");
    actor_exit(job);
    actor_kill(holder);
    AWAIT(EVENTS("--kind=death") == 2);

    const json_t *all = CTL_JSON(AS(0), "events"), *refusal = item_at(all, "events", 0);
    CHECK_HAS(text_at(refusal, "reason"), "full");
    CHECK_HAS(text_at(refusal, "memory"), memory_name());
    CHECK_SAYS(text_at(refusal, "detail"), "pid %d (actor) holds 80 MiB", holder_pid);
    CU_ASSERT(count_at(refusal, "size") == 40 * MIB && *text_at(refusal, "user"));
    struct tm then = {0};
    CU_ASSERT(strptime(text_at(refusal, "time"), "%FT%T.", &then) != NULL);
    CU_ASSERT(labs(timegm(&then) - time(NULL)) < 1800);
    CHECK_EQ(count_at(row_with(all, "events", "kind", "reclaim"), "size"), 80 * MIB);
    CHECK_EQ(count_at(row_with(all, "events", "reason", "exit"), "pid"), job_pid);
    CHECK_EQ(count_at(row_with(all, "events", "reason", "abrupt"), "pid"), holder_pid);

    CHECK_EQ(EVENTS("--pid", text_of("%d", job_pid), "--memory", memory_name(), "--since=1h"), 2);
    CHECK_EQ(EVENTS("--kind=reclaim,refusal"), 2);
    CHECK_EQ(EVENTS("--user=61001") + EVENTS("--since=0", "--kind=refusal"), 0);
    CHECK_EQ(CTL_AS(AS(0), "events"), 0);
    CHECK_SAYS(sandbox_read(CTL_OUT), "pid %d (actor): a segment of 40 MiB is needed", job_pid);
    CHECK_EQ(CTL_AS(AS(0), "events", "--memory=cuda:99"), STATUS_NO_DAEMON);
}

static void others_events_are_hidden(void) {
    DAEMON(NULL);
    CHECK_EQ(ASK(actor_start_as(AS(ALICE), ""), "alloc 0 102"), -ENOMEM);
    CHECK_EQ(count_of(CTL_JSON(AS(ALICE), "events"), "events"), 1);
    const json_t *others = CTL_JSON(AS(BOB), "events");
    CU_ASSERT(count_of(others, "events") == 0 && count_at(others, "hidden_events") == 1);
}

static void a_session_that_is_ended_is_an_event(void) {
    DAEMON(NULL);
    struct dial dial;
    daemon_dial(&dial, true);
    REQUIRE(wire_send(dial.socket, &WIRE_MESSAGE(RECLAIMED, reclaimed, 1,
                                                 &(Wire__Reclaimed)WIRE__RECLAIMED__INIT)) == 0);
    AWAIT(EVENTS("--kind=refusal") == 1);
    CHECK_HAS(text_at(row_with(ctl_json(), "events", "reason", "session"), "detail"),
              "out of turn");
    dial_close(&dial);
}

static void dropped_events_are_counted(void) {
    DAEMON(NULL);
    struct actor *a = actor_start("");
    for (int i = 0; i < EVENTS_MAX + 3; i++)
        CHECK_EQ(ASK(a, "alloc 0 102"), -ENOMEM);
    CHECK_EQ(count_at(json_object_get(CTL_JSON(AS(0), "events"), "dropped"), "refusal"), 3);
    CHECK_EQ(CTL_AS(AS(0), "events", "--pid=1"), 0);
    CHECK_HAS(sandbox_read(CTL_OUT), "Dropped for want of room: 3 refusals.");
}

static size_t times_followed(const char *text) {
    return count_in(sandbox_read("follow"), text);
}

static void following_outlasts_a_daemon(void) {
    DAEMON(NULL);
    struct actor *a = actor_start("");
    ASK(a, "alloc 0 102");
    const pid_t follower = sandbox_run(
        (const char *const[]){CTL_PROGRAM, "events", "--follow", "--json", NULL}, "follow", "log");
    AWAIT(times_followed("\n") == 1);
    ASK(a, "alloc 0 102");
    AWAIT(times_followed("\n") == 2);
    daemon_finish();
    AWAIT(strstr(sandbox_read("log"), "waiting for the daemon"));
    DAEMON(NULL);
    ASK(actor_start(""), "alloc 0 104");
    AWAIT(times_followed("104 MiB is needed") == 1);
    CHECK_EQ(times_followed("\"too_large\""), 3);
    CHECK_EQ(times_followed("\"restarted\":true"), 1);
    CHECK_EQ(times_followed("\"refusal\":0"), times_followed("\n"));
    kill(follower, SIGTERM);
    CHECK_EQ(sandbox_wait(follower), 128 + SIGTERM);
}

static void following_ends_with_its_reader(void) {
    DAEMON(NULL);
    int ends[2];
    REQUIRE(pipe2(ends, O_CLOEXEC) == 0);
    const pid_t follower =
        sandbox_spawn((const char *const[]){CTL_PROGRAM, "events", "--follow", NULL},
                      (const int[]){STDIN_FILENO, ends[1], STDERR_FILENO});
    close(ends[0]);
    close(ends[1]);
    int status;
    AWAIT(waitpid(follower, &status, WNOHANG) == follower);
    CHECK_EQ(status, 0);
}

static const struct scenario scenarios[] = {
    SCENARIO(a_failed_job_is_explained, HOST | GPU),
    SCENARIO(others_events_are_hidden, HOST | USERS),
    SCENARIO(a_session_that_is_ended_is_an_event, HOST),
    SCENARIO(dropped_events_are_counted, HOST),
    SCENARIO(following_ends_with_its_reader, HOST),
    SCENARIO(following_outlasts_a_daemon, HOST),
};
SCENARIOS_MAIN(scenarios)
