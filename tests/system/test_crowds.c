/* Many clients at once. With TEST_SCALE=50 there are 1,000 processes too, not only sessions. */
#include <glob.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/accounts.h"
#include "daemon/server/peers.h"
#include "tests/system/scenario.h"

enum { SESSIONS = 1000, PROCESSES = 20, QUIET_US = 300000, SPARE_DESCRIPTORS = 256 };

static bool may_open(rlim_t count) {
    struct rlimit limit;
    REQUIRE(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = limit.rlim_max;
    if (limit.rlim_max >= count + SPARE_DESCRIPTORS && setrlimit(RLIMIT_NOFILE, &limit) == 0)
        return true;
    test_skip("the hard limit on open files is too low");
    return false;
}

/* Whenever a thread has run, it has been switched out since or is not asleep. */
static uint64_t daemon_activity(void) {
    static uint64_t seen_awake;
    glob_t files;
    uint64_t switches = 0;
    REQUIRE(glob(text_of("/proc/%d/task/*/status", sandbox_daemon()), 0, NULL, &files) == 0);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        const char *at = sandbox_read(files.gl_pathv[i]);
        seen_awake += !strstr(at, "(sleeping)");
        while ((at = strstr(at, "ctxt_switches:")))
            switches += strtoull(at += strlen("ctxt_switches:"), NULL, 10);
#ifdef __SANITIZE_THREAD__
        break; /* it adds a thread that wakes by the clock, so only the first is counted */
#endif
    }
    globfree(&files);
    return switches + seen_awake;
}

static bool sleeps_through(void) {
    const uint64_t before = daemon_activity();
    sleep_us(QUIET_US * (test_scale() > 1 ? 10 : 1));
    return daemon_activity() == before;
}

/* A driver's own threads may wake, so it is kept out of this. */
static void start_daemon(void) {
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    DAEMON("capacity=64GiB", "idle_ms=10s", "cache_idle_ms=60s");
}

static void a_thousand_sessions_are_served_and_then_cost_nothing(void) {
    static struct dial dials[SESSIONS]; /* NOLINT(clang-analyzer-optin.performance.Padding) */
    if (!may_open((rlim_t)3 * SESSIONS))
        return;
    start_daemon();
    Wire__Lease lease = WIRE__LEASE__INIT;
    lease.memory = memory_position();
    lease.size = lease.min_size = SEGMENT_UNIT;
    for (size_t i = 0; i < SESSIONS; i++)
        daemon_join(&dials[i]);
    for (size_t i = 0; i < SESSIONS; i++) {
        Wire__Message *answer = NULL;
        int descriptor = -1;
        REQUIRE(wire_send(dials[i].socket, &WIRE_MESSAGE(LEASE, lease, 1, &lease)) == 0);
        REQUIRE(wire_receive(&dials[i].reader, dials[i].socket, PATIENCE_MS, &answer,
                             &descriptor) == 0);
        CHECK_EQ(answer->body_case, WIRE__MESSAGE__BODY_GRANT);
        CHECK_EQ(close(descriptor), 0);
        wire_message_free(answer);
    }
    CHECK_EQ(all_books()->n_clients, SESSIONS);
    AWAIT(sleeps_through());
    daemon_end(SIGTERM);
    for (size_t i = 0; i < SESSIONS; i++)
        dial_close(&dials[i]);
}

static void many_processes_are_served_and_then_cost_nothing(void) {
    static struct actor *crowd[CAST_MAX];
    const size_t count = min_u64((uint64_t)PROCESSES * test_scale(), SESSIONS);
    if (!may_open(3 * count))
        return;
    start_daemon();
    for (size_t i = 0; i < count; i++)
        crowd[i] = actor_start("");
    for (size_t i = 0; i < count; i++)
        tell(crowd[i], "alloc 0 1");
    for (size_t i = 0; i < count; i++)
        DONE(crowd[i]);
    CHECK_EQ(all_books()->n_clients, count);
    CHECK_EQ(books()->live, count * MIB);
    AWAIT(sleeps_through());
    printf("%zu processes are served\n", count);
}

/* It says that it holds a segment of each memory from an earlier daemon. */
static void join_everywhere(struct dial *dial, uint32_t memory_count) {
    daemon_dial(dial, false);
    Wire__Kept__Segment segment = WIRE__KEPT__SEGMENT__INIT, *list = &segment;
    Wire__Kept kept = WIRE__KEPT__INIT;
    kept.segments = &list;
    kept.n_segments = 1;
    segment.size = SEGMENT_UNIT;
    for (; segment.memory < memory_count; segment.segment = ++segment.memory) {
        kept.more = segment.memory + 1 < memory_count;
        REQUIRE(wire_send(dial->socket, &WIRE_MESSAGE(KEPT, kept, 0, &kept)) == 0);
    }
    daemon_ping(dial);
}

static void statistics_list_more_clients_than_one_message_has(void) {
    static struct dial dials[460]; /* NOLINT(clang-analyzer-optin.performance.Padding) */
    if (!may_open(3 * LENGTH(dials)))
        return;
    const char *devices = "4096";
    for (int i = 0; i < 4; i++)
        devices = text_of("%s,%s", devices, devices);
    setenv("CUDASIM_DEVICES", devices, 1);
    DAEMON("capacity=1GiB");
    const uint32_t memory_count = (uint32_t)all_books()->n_memories;
    for (size_t i = 0; i < LENGTH(dials); i++)
        join_everywhere(&dials[i], memory_count);
    CU_ASSERT(all_books()->more);
    CHECK_EQ(CTL_AS(AS(0), "metrics", "--by=user"), 0);
    for (uint32_t i = 0; i < memory_count; i++)
        CHECK_SAYS(sandbox_read(CTL_OUT),
                   "user_held_bytes{memory=\"%s\",uid=\"%u\",user=\"%s\"} %zu\n",
                   dials[0].welcome->welcome->memories[i]->name, geteuid(),
                   user_name(geteuid()).text, LENGTH(dials) * SEGMENT_UNIT);
    daemon_end(SIGTERM);
    for (size_t i = 0; i < LENGTH(dials); i++)
        dial_close(&dials[i]);
}

/* The daemon takes the user that connects, which is the effective one. */
static int connect_as(uid_t uid) {
    const struct sockaddr_un address = {AF_UNIX, SANDBOX_SOCKET};
    const int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    REQUIRE(descriptor >= 0 && seteuid(uid) == 0);
    const int r = connect(descriptor, (const void *)&address, sizeof address);
    REQUIRE(seteuid(0) == 0 && r == 0);
    return descriptor;
}

static void one_user_cannot_take_all_sessions(void) {
    static int sockets[USER_SESSIONS_MAX];
    if (!may_open((rlim_t)2 * USER_SESSIONS_MAX))
        return;
    start_daemon();
    sandbox_next_role(AS(ALICE));
    struct actor *alice = actor_spawn();
    REQUIRE(chmod(".", 0771) == 0);
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.version = WIRE_VERSION;
    hello.control = true;
    for (size_t i = 0; i < LENGTH(sockets); i++) {
        sockets[i] = connect_as(ALICE);
        REQUIRE(wire_send(sockets[i], &WIRE_MESSAGE(HELLO, hello, 0, &hello)) == 0);
    }
    char welcome;
    REQUIRE(read(sockets[LENGTH(sockets) - 1], &welcome, 1) == 1);
    CHECK_EQ(ASK(alice, "open host daemon=require"), -ENODEV);
    CHECK_HAS(alice->error, "the most sessions that it allows");
    DO(actor_start_as(AS(BOB), ""), "alloc 0 20");
    for (size_t i = 0; i < LENGTH(sockets); i++)
        close(sockets[i]);
    AWAIT(ASK(alice, "open host daemon=require") == 0);
}

static const struct scenario scenarios[] = {
    SCENARIO(a_thousand_sessions_are_served_and_then_cost_nothing, HOST),
    SCENARIO(many_processes_are_served_and_then_cost_nothing, HOST),
    SCENARIO(statistics_list_more_clients_than_one_message_has, SIMULATOR),
    SCENARIO(one_user_cannot_take_all_sessions, HOST | USERS),
};
SCENARIOS_MAIN(scenarios)
