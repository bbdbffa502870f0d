/* The daemon as a process: starting, stopping, a bad driver, and peers that break the protocol. */
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/system/scenario.h"

static bool exists(const char *path) {
    return access(path, F_OK) == 0;
}

/* Returns what it says on its way out. */
static const char *start_in_vain(void) {
    const pid_t pid = sandbox_daemon_spawn((const char *const[]){NULL}, "second.log");
    CHECK_EQ(sandbox_wait(pid), EXIT_FAILURE);
    return sandbox_read("second.log");
}

static void sigterm_leaves_nothing_behind(void) {
    DAEMON(NULL);
    struct actor *a = actor_start("");
    DO(a, "alloc 0 80");
    DO(a, "free 0");
    actor_exit(a);
    AWAIT(books()->cached == 80 * MIB);
    CHECK_EQ(sandbox_daemon_stop(SIGTERM), 0);
    CHECK_EQ(exists(SANDBOX_SOCKET) || exists(SANDBOX_SOCKET ".lock"), false);
}

static void a_stale_socket_is_taken_over(void) {
    DAEMON(NULL);
    sandbox_daemon_stop(SIGKILL);
    REQUIRE(exists(SANDBOX_SOCKET));
    DAEMON(NULL);
    CHECK_EQ(all_books()->pid, sandbox_daemon());
}

static void a_live_socket_is_refused(void) {
    DAEMON(NULL);
    CHECK_HAS(start_in_vain(), "another daemon is already serving");
    REQUIRE(unlink(SANDBOX_SOCKET ".lock") == 0); /* as a cleaner of /tmp might */
    CHECK_HAS(start_in_vain(), "another daemon is already serving");
    CHECK_EQ(all_books()->pid, sandbox_daemon());
}

static void another_file_is_left_alone(void) {
    sandbox_write(SANDBOX_SOCKET, "precious");
    CHECK_HAS(start_in_vain(), "is not a socket");
    CHECK_HAS(sandbox_read(SANDBOX_SOCKET), "precious");
}

static void a_capacity_without_its_unit_draws_a_warning(void) {
    DAEMON("host.capacity=80");
    CHECK_HAS(sandbox_read(SANDBOX_DAEMON_LOG), "warning: host will refuse every request");
}

static void check_notice(int listener, const char *expected) {
    char notice[256] = "";
    REQUIRE(poll(&(struct pollfd){.fd = listener, .events = POLLIN}, 1, PATIENCE_MS) == 1);
    REQUIRE(recv(listener, notice, sizeof notice - 1, 0) > 0);
    CHECK_HAS(notice, expected);
}

static void systemd_is_told_when_it_is_ready(void) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    char folder[64];
    REQUIRE(getcwd(folder, sizeof folder));
    snprintf(address.sun_path, sizeof address.sun_path, "%s/notify", folder);
    const int listener = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    REQUIRE(listener >= 0 && bind(listener, (const void *)&address, sizeof address) == 0);
    setenv("NOTIFY_SOCKET", address.sun_path, 1);
    DAEMON(NULL);
    check_notice(listener, "READY=1");
    CHECK_EQ(sandbox_daemon_stop(SIGTERM), 0);
    check_notice(listener, "STOPPING=1");
    close(listener);
}

/* ---- The driver ---- */

static void with_no_driver_host_is_served(void) {
    setenv("CUDASIM_DEVICES", "none", 1);
    DAEMON(NULL);
    CHECK_HAS(sandbox_read(SANDBOX_DAEMON_LOG), "no GPU: no NVIDIA driver");
    CHECK_EQ(all_books()->n_memories, 1);
    struct actor *a = actor_spawn();
    DO(a, "open host daemon=require");
    DO(a, "alloc 0 80");

    unsetenv("CUDASIM_DEVICES");
    struct actor *b = actor_spawn();
    CHECK_EQ(ASK(b, "open cuda:0 daemon=require"), -ENODEV);
    CHECK_HAS(b->error, "no NVIDIA driver");
}

static void a_stalled_driver_blocks_nobody_else(void) {
    setenv("CUDASIM_STALL", "cudaMalloc:600000", 1);
    DAEMON("cuda.lease_timeout_ms=100");
    struct actor *a = actor_start(""), *b = actor_spawn();
    CHECK_EQ(ASK(a, "alloc 0 80"), -ENOMEM);
    CHECK_HAS(a->error, "the driver has not answered");
    CHECK_EQ(books()->pending, 80 * MIB);
    DO(b, "open host daemon=require");
    DO(b, "alloc 0 80");
    CHECK_EQ(sandbox_daemon_stop(SIGTERM), 0);
}

static void a_failing_driver_fails_one_request(void) {
    setenv("CUDASIM_FAIL", "cudaIpcGetMemHandle:1:1", 1);
    DAEMON(NULL);
    struct actor *a = actor_start("");
    CHECK_EQ(ASK(a, "alloc 0 80"), -EIO);
    CHECK_HAS(a->error, "the daemon's driver failed on cuda:0");
    CHECK_EQ(ASK(a, "in-use 0"), 0);
    DO(a, "alloc 0 80");
}

static void a_grant_that_does_not_open_goes_back(void) {
    DAEMON(NULL);
    setenv("CUDASIM_FAIL", "cudaIpcOpenMemHandle:1:1", 1);
    struct actor *a = actor_start("");
    CHECK_EQ(ASK(a, "alloc 0 80"), -EIO);
    CHECK_HAS(a->error, "cudaIpcOpenMemHandle");
    AWAIT(books()->cached == 80 * MIB);
    DO(a, "alloc 0 80");
}

/* Closing waits for A's kernel, so only another thread can read A's grant meanwhile. */
static void a_close_that_waits_blocks_no_grant(void) {
    DAEMON(NULL);
    struct actor *a = actor_start(""), *b = actor_start("");
    DO(a, "stall cudaIpcCloseMemHandle -1");
    DO(a, "alloc 0 60");
    DO(a, "alloc 1 18");
    DO(a, "free 0");
    DO(a, "trim");
    AWAIT(books()->cached == 60 * MIB);
    DO(a, "hold");
    tell(b, "alloc 0 62");
    AWAIT(ASK(a, "calls cudaIpcCloseMemHandle") == 1);
    DO(a, "alloc 2 20");
    CHECK_EQ(has_answered(b), false);
    DO(a, "resume");
    DONE(b);
}

/* ---- Bad peers ---- */

static void check_turned_away(struct dial *dial, const char *why) {
    Wire__Message *answer = NULL;
    int descriptor;
    REQUIRE(wire_receive(&dial->reader, dial->socket, PATIENCE_MS, &answer, &descriptor) == 0);
    REQUIRE(answer->body_case == WIRE__MESSAGE__BODY_REFUSE);
    CHECK_HAS(answer->refuse->report, why);
    wire_message_free(answer);
    CHECK_EQ(wire_receive(&dial->reader, dial->socket, PATIENCE_MS, &answer, &descriptor),
             -ECONNRESET);
    dial_close(dial);
}

static struct dial connect_bare(void) {
    const struct sockaddr_un address = {AF_UNIX, SANDBOX_SOCKET};
    const struct dial dial = {.socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0),
                              .reader.bytes_max = WIRE_REPLY_BYTES_MAX,
                              .page_descriptor = -1};
    REQUIRE(dial.socket >= 0 && connect(dial.socket, (const void *)&address, sizeof address) == 0);
    return dial;
}

static void check_bytes_refused(const char *bytes, size_t size, const char *why) {
    struct dial dial;
    daemon_dial(&dial, false);
    CHECK_EQ(wire_write(dial.socket, (const uint8_t *)bytes, size, -1), size);
    check_turned_away(&dial, why);
}

enum stage { BEFORE_HELLO, AS_OPERATOR, BEFORE_KEPT, AS_CLIENT };

static void check_refused(enum stage stage, const Wire__Message *message, const char *why) {
    struct dial dial;
    if (stage == BEFORE_HELLO)
        dial = connect_bare();
    else if (stage == AS_CLIENT)
        daemon_join(&dial);
    else
        daemon_dial(&dial, stage == AS_OPERATOR);
    CHECK_EQ(wire_send(dial.socket, message), 0);
    check_turned_away(&dial, why);
}

static void a_bad_message_ends_only_its_session(void) {
    DAEMON(NULL);
    struct actor *a = actor_start("");
    DO(a, "alloc 0 40");
    struct dial silent = connect_bare();
    CHECK_EQ(wire_write(silent.socket, (const uint8_t *)"\x10\0\0\0\x08", 5, -1), 5);

    check_bytes_refused("\3\0\0\0\xff\xff\xff", 7, "malformed");
    check_bytes_refused("\xff\xff\xff\xff", 4, "longer than");

    Wire__Lease lease = WIRE__LEASE__INIT;
    const Wire__Message leasing = WIRE_MESSAGE(LEASE, lease, 1, &lease);
    lease.size = SEGMENT_UNIT;
    check_refused(BEFORE_HELLO, &leasing, "must begin with a hello");
    check_refused(AS_OPERATOR, &leasing, "out of turn");
    check_refused(BEFORE_KEPT, &leasing, "out of turn");
    lease.size = 1;
    check_refused(AS_CLIENT, &leasing, "no segment size");
    lease.memory = 99;
    check_refused(AS_CLIENT, &leasing, "no memory 99");

    Wire__Empty empty = WIRE__EMPTY__INIT;
    check_refused(AS_CLIENT, &WIRE_MESSAGE(RECLAIMED, reclaimed, 1, &empty), "not asked");
    check_refused(AS_CLIENT, &WIRE_MESSAGE(PONG, pong, 1, &empty), "not a request");

    /* Ids count up from 1, so A's segment is among these. */
    Wire__Release release = WIRE__RELEASE__INIT;
    release.memory = (uint32_t)all_books()->n_memories - 1; /* host */
    release.n_segments = 1;
    for (uint64_t id = 1; id <= 8; id++) {
        release.segments = &id;
        check_refused(AS_CLIENT, &WIRE_MESSAGE(RELEASE, release, 0, &release), "does not hold");
    }

    CHECK_EQ(account_of(a->pid)->leased, 40 * MIB);
    DO(a, "alloc 1 60");
    CHECK_EQ(sandbox_read(a->log)[0], '\0');
    dial_close(&silent);
}

static const struct scenario scenarios[] = {
    SCENARIO(sigterm_leaves_nothing_behind, HOST | GPU),
    SCENARIO(a_stale_socket_is_taken_over, HOST),
    SCENARIO(a_live_socket_is_refused, HOST),
    SCENARIO(another_file_is_left_alone, HOST),
    SCENARIO(a_capacity_without_its_unit_draws_a_warning, HOST),
    SCENARIO(systemd_is_told_when_it_is_ready, HOST),
    SCENARIO(with_no_driver_host_is_served, SIMULATOR),
    SCENARIO(a_stalled_driver_blocks_nobody_else, SIMULATOR),
    SCENARIO(a_failing_driver_fails_one_request, SIMULATOR),
    SCENARIO(a_grant_that_does_not_open_goes_back, SIMULATOR),
    SCENARIO(a_close_that_waits_blocks_no_grant, SIMULATOR),
    SCENARIO(a_bad_message_ends_only_its_session, HOST),
};
SCENARIOS_MAIN(scenarios)
