/* The daemon when it is short of descriptors, and when nobody reads its log. */
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/system/scenario.h"

#define CAUSE "no file descriptor left; raise its RLIMIT_NOFILE"

enum { DESCRIPTORS = 160 };

static void allow_few(void) {
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTORS, DESCRIPTORS});
}

static void start_with_few(void) {
    sandbox_next_role(AS(0, .prepare = allow_few));
    sandbox_daemon_start((const char *const[]){"capacity=1GiB", "headroom=0", "idle_ms=never",
                                               "cache_idle_ms=never", "users=all", WARM, NULL});
}

static struct actor *fill_with_segments(void) {
    struct actor *a = actor_start("policy=exact,transport=vmm");
    CHECK_EQ(ASK(a, "label %d 2048", DESCRIPTORS), -ENOMEM);
    CHECK_HAS(a->error, CAUSE);
    return a;
}

static void live_segments_lock_nobody_out(void) {
    start_with_few();
    struct actor *a = fill_with_segments(), *b = actor_start("transport=vmm");
    CHECK_EQ(CTL_AS(AS(0), "stats"), 0);
    CHECK_EQ(ASK(b, "alloc 0 2"), -ENOMEM);
    CHECK_HAS(b->error, CAUSE);
    CHECK_HAS(sandbox_read(SANDBOX_DAEMON_LOG), "most of the 160 file descriptors are in use");
    actor_kill(a);
    AWAIT(ASK(b, "alloc 0 2") == 0);
}

static void the_cache_makes_way(void) {
    start_with_few();
    struct actor *a = fill_with_segments();
    const uint64_t held = books()->leased;
    DO(a, "close");
    AWAIT(books()->leased + books()->retiring == 0 && books()->cached < held);
    DO(actor_start("transport=vmm"), "alloc 0 40");
}

static void buffers_lock_nobody_out(void) {
    start_with_few();
    struct actor *a = actor_start("");
    int count = 0;
    while (count < DESCRIPTORS && ASK(a, "put name-%d 4", count) == 0)
        count++;
    CHECK_HAS(a->error, CAUSE);
    actor_start("");
    CHECK_EQ(CTL_AS(AS(0), "rm", "--memory=host", "name-0", "name-1"), 0);
    AWAIT(ASK(a, "put another 2") == 0);
}

static int dial_as(struct dial *dial, bool control, struct error *error) {
    static uint64_t token;
    static struct socket_paths paths;
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.control = control;
    hello.token = ++token;
    REQUIRE(socket_paths_find(&paths, SANDBOX_SOCKET, error) == 0);
    return dial_open(dial, &paths, &hello, error);
}

static void clients_and_jobs_leave_room_for_the_operator(void) {
    start_with_few();
    static struct dial dials[DESCRIPTORS];
    struct error error;
    size_t count = 0;
    while (count < DESCRIPTORS && dial_as(&dials[count], false, &error) == 0)
        count++;
    CHECK_HAS(error.text, CAUSE);
    CU_ASSERT(count > DESCRIPTORS / 4);
    for (int i = 0; i < 2; i++) /* a client takes two, so one may be left */
        REQUIRE(dial_as(&dials[count++], true, &error) == 0);
    CHECK_EQ(CTL_AS(AS(BOB), "stats"), 0);
    CHECK_EQ(CTL_AS(AS(0), "run", "--memory=host", "--limit=2MiB", "--", "true"), 1);
    CHECK_HAS(sandbox_read(CTL_ERR), CAUSE);
    CHECK_EQ(CTL_AS(AS(0), "reload"), 0);
    while (count > 0)
        dial_close(&dials[--count]);
    daemon_end(SIGTERM);
}

static int connect_silently(void) {
    const struct sockaddr_un address = {AF_UNIX, SANDBOX_SOCKET};
    const int peer = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    REQUIRE(connect(peer, (const void *)&address, sizeof address) == 0);
    return peer;
}

static void silent_sessions_make_way(void) {
    start_with_few();
    int peers[DESCRIPTORS];
    for (size_t i = 0; i < DESCRIPTORS; i++)
        peers[i] = connect_silently();
    AWAIT(CTL_AS(AS(0), "stats") == 0);
    DO(actor_start(""), "alloc 0 2");
    /* It would have ended all of them only after its usual patience. */
    char byte;
    unsigned still_open = 0;
    for (size_t i = 0; i < DESCRIPTORS; i++) {
        still_open += recv(peers[i], &byte, 1, MSG_DONTWAIT) < 0 && errno == EAGAIN;
        close(peers[i]);
    }
    CU_ASSERT(still_open > 0);
}

/* ---- The log ---- */

enum { MANY_LINES = 3000 }; /* more than a small pipe and the daemon's queue hold */

static int log_pipe[2];

static void log_to_pipe(void) {
    dup2(log_pipe[1], STDERR_FILENO);
}

static pid_t start_with_blocked_log(void) {
    REQUIRE(pipe2(log_pipe, O_CLOEXEC) == 0);
    static char filler[1 << 16];
    const int size = fcntl(log_pipe[1], F_SETPIPE_SZ, 1);
    REQUIRE(size <= (int)sizeof filler && write(log_pipe[1], filler, (size_t)size) == size);
    sandbox_next_role(AS(0, .prepare = log_to_pipe));
    const pid_t pid = sandbox_daemon_spawn((const char *const[]){NULL}, "unused");
    close(log_pipe[1]);
    AWAIT(CTL_AS(AS(0), "stats") == 0);
    return pid;
}

static void a_blocked_log_drops_lines_and_counts_them(void) {
    const pid_t daemon = start_with_blocked_log();
    struct dial dial;
    daemon_dial(&dial, true);
    for (unsigned i = 1; i <= MANY_LINES; i++) {
        Wire__SetLimit rule = WIRE__SET_LIMIT__INIT;
        rule.kind = (char *)"client";
        rule.memory = (char *)"host";
        rule.limit = (char *)(i % 2 ? "2MiB" : "4MiB");
        Wire__Message *answer;
        int none;
        REQUIRE(wire_send(dial.socket, &WIRE_MESSAGE(SET_LIMIT, set_limit, i, &rule)) == 0 &&
                wire_receive(&dial.reader, dial.socket, PATIENCE_MS, &answer, &none) == 0);
        wire_message_free(answer);
    }
    dial_close(&dial);
    FILE *log = fdopen(log_pipe[0], "r");
    char line[512];
    unsigned long written = 0;
    const char *dropped = NULL;
    while (!dropped && fgets(line, sizeof line, log)) {
        written += strstr(line, "has set the limit of each client") != NULL;
        dropped = strstr(line, "dropped ");
    }
    REQUIRE(dropped);
    CHECK_EQ(written + strtoul(dropped + strlen("dropped "), NULL, 10), MANY_LINES);
    kill(daemon, SIGTERM);
    CHECK_EQ(sandbox_wait(daemon), 0);
    CU_ASSERT(fgets(line, sizeof line, log) && strstr(line, "stopping: "));
    fclose(log);
}

static void a_blocked_log_does_not_keep_it_from_ending(void) {
    const pid_t daemon = start_with_blocked_log();
    CHECK_EQ(CTL_AS(AS(0), "reload"), 0);
    CHECK_EQ(CTL_AS(AS(0), "stop"), 0);
    /* The log keeps it for a while after its sessions have ended, and the command waits for that.
     */
    int how = -1;
    CHECK_EQ(waitpid(daemon, &how, WNOHANG), daemon);
    CHECK_EQ(how, 0);
    close(log_pipe[0]);
}

static const struct scenario scenarios[] = {
    SCENARIO(live_segments_lock_nobody_out, HOST | SIMULATOR),
    SCENARIO(the_cache_makes_way, HOST | SIMULATOR),
    SCENARIO(buffers_lock_nobody_out, HOST),
    SCENARIO(clients_and_jobs_leave_room_for_the_operator, HOST | USERS),
    SCENARIO(silent_sessions_make_way, HOST),
    SCENARIO(a_blocked_log_drops_lines_and_counts_them, HOST),
    SCENARIO(a_blocked_log_does_not_keep_it_from_ending, HOST),
};
SCENARIOS_MAIN(scenarios)
