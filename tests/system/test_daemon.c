/* The daemon as a process: starting, stopping, and a bad driver. */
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
    DAEMON(WARM);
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
    struct actor *a = actor_start("transport=ipc");
    CHECK_EQ(ASK(a, "alloc 0 80"), -ENODEV);
    CHECK_HAS(a->error, "the daemon's driver failed on cuda:0");
    CHECK_EQ(ASK(a, "in-use 0"), 0);
    DO(a, "alloc 0 80");
}

static void a_grant_that_does_not_open_goes_back(void) {
    DAEMON(NULL);
    setenv("CUDASIM_FAIL", "cudaIpcOpenMemHandle:1:1", 1);
    struct actor *a = actor_start("transport=ipc");
    CHECK_EQ(ASK(a, "alloc 0 80"), -ENODEV);
    CHECK_HAS(a->error, "cudaIpcOpenMemHandle");
    AWAIT(books()->cached == 80 * MIB);
    DO(a, "alloc 0 80");
}

/* Closing waits for A's kernel, so only another thread can read A's grant meanwhile. */
static void a_close_that_waits_blocks_no_grant(void) {
    DAEMON(WARM);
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

static void a_close_that_fails_is_tried_again(void) {
    static const char *const options[] = {"transport=ipc", "transport=vmm", "policy=paged"};
    DAEMON(NULL);
    struct actor *b = actor_start("transport=local");
    setenv("CUDASIM_FAIL", "cudaIpcCloseMemHandle:1:1,cuMemUnmap:1:1", 1);
    for (size_t i = 0; i < LENGTH(options); i++) {
        struct actor *a = actor_start(options[i]);
        DO(a, "alloc 0 60");
        DO(a, "free 0");
        DO(b, "alloc 0 96");
        DO(b, "free 0");
    }
    struct actor *writer = actor_start("");
    DO(writer, "put weights 6");
    DO(writer, "rm weights");
    DO(writer, "drop");
    AWAIT(books()->published == 0);
}

static const struct scenario scenarios[] = {
    SCENARIO(sigterm_leaves_nothing_behind, HOST | GPU),
    SCENARIO(a_stale_socket_is_taken_over, HOST),
    SCENARIO(a_live_socket_is_refused, HOST),
    SCENARIO(another_file_is_left_alone, HOST),
    SCENARIO(a_capacity_without_its_unit_draws_a_warning, HOST),
    SCENARIO(with_no_driver_host_is_served, SIMULATOR),
    SCENARIO(a_stalled_driver_blocks_nobody_else, SIMULATOR),
    SCENARIO(a_failing_driver_fails_one_request, SIMULATOR),
    SCENARIO(a_grant_that_does_not_open_goes_back, SIMULATOR),
    SCENARIO(a_close_that_waits_blocks_no_grant, SIMULATOR),
    SCENARIO(a_close_that_fails_is_tried_again, SIMULATOR),
};
SCENARIOS_MAIN(scenarios)
