/* gpucached --hold: named buffers outlive a daemon that has no systemd. */
#include <glob.h>
#include <unistd.h>

#include "tests/system/scenario.h"

#define PLACE "./store"
#define STORE "--store=" PLACE

enum { MANY = 200 }; /* buffers, whose notices overfill a socket */

static pid_t holder;

static void start_holder(void) {
    holder = sandbox_run((const char *const[]){"daemon/gpucached", "--hold", PLACE, NULL},
                         "holder.out", "holder.log");
    AWAIT(strstr(sandbox_read("holder.log"), "holding buffers"));
}

static void end_holder(int signal) {
    kill(holder, signal);
    CHECK_EQ(sandbox_wait(holder), signal == SIGKILL ? 128 + SIGKILL : 0);
}

static size_t records_held(void) {
    glob_t found = {0};
    glob(text_of("/proc/%d/fd/*", holder), GLOB_NOSORT, NULL, &found);
    size_t count = 0;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char target[64] = "";
        count += readlink(found.gl_pathv[i], target, sizeof target - 1) > 0 &&
                 strstr(target, "gpucache-record");
    }
    globfree(&found);
    return count;
}

static void put_and_leave(const char *name) {
    struct actor *a = actor_start("");
    DO(a, "put %s 4", name);
    actor_exit(a);
}

/* An actor checks every buffer that it gets against its pattern. */
static long long get(const char *name) {
    struct actor *a = actor_start("");
    const long long result = ASK(a, "get %s", name);
    actor_exit(a);
    return result;
}

static void finish(void) {
    daemon_empty();
    AWAIT(records_held() == 0);
    end_holder(SIGTERM);
}

static void buffers_outlive_kills_and_stops(void) {
    start_holder();
    DAEMON(STORE);
    put_and_leave("first");
    put_and_leave("removed");
    CHECK_EQ(CTL_AS(AS(0), "rm", "--memory", memory_name(), "removed"), 0);
    for (int round = 0; round < 2; round++) {
        daemon_end(round ? SIGTERM : SIGKILL);
        DAEMON(STORE);
        CHECK_EQ(books()->buffers, 1);
        CHECK_EQ(get("first"), 0);
    }
    finish();
}

static void a_late_or_new_holder_is_filled(void) {
    DAEMON(STORE);
    CHECK_HAS(sandbox_read(SANDBOX_DAEMON_LOG), "no holder at " PLACE);
    put_and_leave("early");
    start_holder();
    AWAIT(records_held() == 1);
    end_holder(SIGKILL);
    put_and_leave("between");
    start_holder();
    AWAIT(records_held() == 2);
    daemon_end(SIGKILL);
    DAEMON(STORE);
    CHECK_EQ(get("early"), 0);
    CHECK_EQ(get("between"), 0);
    finish();
}

static void what_a_dead_daemon_had_sent_still_counts(void) {
    start_holder();
    DAEMON(STORE);
    process_stop(holder);
    put_and_leave("last");
    daemon_end(SIGKILL);
    kill(holder, SIGCONT);
    DAEMON(STORE);
    CHECK_EQ(get("last"), 0);
    finish();
}

static void a_stopped_holder_stalls_nobody(void) {
    start_holder();
    DAEMON(STORE, "capacity=1GiB");
    process_stop(holder);
    struct actor *a = actor_start("");
    for (int i = 0; i < MANY; i++)
        DO(a, "put name-%d 4", i);
    actor_kill(a);
    CHECK_EQ(CTL_AS(AS(0), "rm", "name-0", text_of("name-%d", MANY - 1)), 0);
    kill(holder, SIGCONT);
    AWAIT(records_held() == MANY - 2);
    finish();
}

static void only_one_user_has_the_store(void) {
    start_holder();
    DAEMON(STORE);
    put_and_leave("private");
    daemon_end(SIGKILL);
    unlink(SANDBOX_SOCKET);
    unlink(SANDBOX_SOCKET ".lock");
    sandbox_next_role(AS(BOB));
    CHECK_EQ(sandbox_wait(sandbox_daemon_spawn((const char *const[]){STORE, NULL}, "log")), 1);
    CHECK_HAS(sandbox_read("log"), "cannot use the holder at " PLACE ": Permission denied");
    end_holder(SIGTERM);
}

static const struct scenario scenarios[] = {
    SCENARIO(buffers_outlive_kills_and_stops, HOST | GPU),
    SCENARIO(a_late_or_new_holder_is_filled, HOST | GPU),
    SCENARIO(what_a_dead_daemon_had_sent_still_counts, HOST),
    SCENARIO(a_stopped_holder_stalls_nobody, HOST),
    SCENARIO(only_one_user_has_the_store, HOST | USERS),
};
SCENARIOS_MAIN(scenarios)
