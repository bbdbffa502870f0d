/* The daemon as a service: notices, the watchdog, a socket that it is given, and reloads. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/system/manager.h"
#include "tests/system/scenario.h"

#define CONFIG "gpucached.conf"

static bool log_has(const char *text) {
    return strstr(sandbox_read(SANDBOX_DAEMON_LOG), text);
}

static unsigned times_told(const char *notice) {
    unsigned count = 0;
    for (const char *at = manager_notices(); (at = strstr(at, notice)); at++)
        count++;
    return count;
}

static void systemd_is_told_when_it_is_ready(void) {
    manager_start();
    DAEMON(NULL);
    AWAIT(times_told("READY=1") == 1);
    daemon_end(SIGTERM);
    CU_ASSERT_STRING_EQUAL(manager_notices(), "READY=1|STOPPING=1|");
    CHECK_EQ(manager_pings(), 0);
}

/* ---- The watchdog ---- */

static void await_pings(void) {
    const unsigned before = manager_pings();
    AWAIT(manager_pings() > before + 2);
}

static void a_stuck_driver_is_reported_and_the_watchdog_fed(void) {
    manager_start();
    setenv("WATCHDOG_USEC", "30000", 1);
    setenv("CUDASIM_STALL", "cudaMalloc:600000", 1);
    DAEMON("cuda.lease_timeout_ms=100");
    await_pings();
    CHECK_EQ(log_has("has not returned"), false);
    CHECK_EQ(ASK(actor_start(""), "alloc 0 80"), -ENOMEM);
    AWAIT(strstr(manager_notices(), "STATUS=The driver of cuda:0 does not return"));
    await_pings();
    daemon_end(SIGKILL);
}

/* ---- A socket of systemd's ---- */

static void give_socket(int type, const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    const int listener = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);
    REQUIRE(listener >= 0 && bind(listener, (const void *)&address, sizeof address) == 0);
    REQUIRE(listen(listener, SOMAXCONN) == 0);
    manager_add("gpucached.socket", listener);
}

static void a_given_socket_and_the_store_outlast_the_daemon(void) {
    manager_start();
    give_socket(SOCK_STREAM, SANDBOX_SOCKET);
    DAEMON(NULL);
    sandbox_write("in", "kept");
    REQUIRE(CTL_AS(AS(0), "put", "--memory=host", "file", "in") == 0);
    daemon_end(SIGTERM);
    CHECK_EQ(access(SANDBOX_SOCKET, F_OK), 0);
    DAEMON(NULL);
    CHECK_EQ(CTL_AS(AS(0), "get", "file"), 0);
    CHECK_HAS(sandbox_read(CTL_OUT), "kept");
}

static void store_file(const char *name, const void *bytes, size_t size, size_t length, int seals) {
    const int file = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    REQUIRE(write(file, bytes, size) == (ssize_t)size && ftruncate(file, (off_t)length) == 0);
    REQUIRE(fcntl(file, F_ADD_SEALS, F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | seals) == 0);
    manager_add(name, file);
}

/* The names, seals and record are what 0.1.0 stored for root's
 * gpucachectl put --mode 0644 --evictable --metadata dtype=text weights FILE. */
static void a_buffer_of_the_last_release_opens(void) {
    static const char content[] = "stored by 0.1.0\n";
    static const uint8_t record[] = {
        0x08, 0x01, 0x11, 0x2f, 0x01, 0x08, 0xa8, 0xb2, 0xdc, 0x7d, 0x03, 0x1a, 0x04, 0x68,
        0x6f, 0x73, 0x74, 0x22, 0x07, 0x77, 0x65, 0x69, 0x67, 0x68, 0x74, 0x73, 0x2a, 0x0a,
        0x64, 0x74, 0x79, 0x70, 0x65, 0x3d, 0x74, 0x65, 0x78, 0x74, 0x30, 0x10, 0x38, 0xa4,
        0x03, 0x40, 0x01, 0x48, 0xb9, 0xb4, 0xa6, 0x07, 0x72, 0x01, 0x2f};
    manager_start();
    store_file("m037ddcb2a808012f", content, strlen(content), 2 * MIB, F_SEAL_FUTURE_WRITE);
    store_file("r037ddcb2a808012f", record, sizeof record, sizeof record, 0);
    DAEMON(NULL);
    CHECK_EQ(CTL_AS(AS(0), "get", "--owner=0", "weights"), 0);
    CU_ASSERT_STRING_EQUAL(sandbox_read(CTL_OUT), content);
    CHECK_EQ(CTL_AS(AS(0), "buffers", "--json"), 0);
    CHECK_HAS(sandbox_read(CTL_OUT), "dtype=text");
}

static void a_given_socket_and_the_watchdog_outlast_a_sticky_error(void) {
    manager_start();
    give_socket(SOCK_STREAM, SANDBOX_SOCKET);
    setenv("WATCHDOG_USEC", "30000", 1);
    setenv("CUDASIM_FAIL", "cudaIpcGetMemHandle:1:700", 1);
    DAEMON(NULL);
    unsetenv("CUDASIM_FAIL");
    struct actor *a = tell(actor_start("daemon=auto"), "alloc 0 80");
    AWAIT(log_has("restarting"));
    AWAIT(times_told("READY=1") == 2);
    (void)ANSWER(a);
    actor_kill(a);
    CHECK_EQ(all_books()->pid, sandbox_daemon());
    CHECK_EQ(access(SANDBOX_SOCKET ".lock", F_OK), -1);
    await_pings();
}

static void check_sockets_are_refused(void) {
    sandbox_next_role(AS(0, .prepare = manager_hand_over));
    CHECK_EQ(sandbox_wait(sandbox_daemon_spawn((const char *const[]){NULL}, "log")), EXIT_FAILURE);
    CHECK_HAS(sandbox_read("log"), "give the socket unit one ListenStream= with a path");
    manager_stop();
}

static void other_sockets_are_refused(void) {
    manager_start();
    give_socket(SOCK_SEQPACKET, "packets");
    check_sockets_are_refused();
    manager_start();
    give_socket(SOCK_STREAM, "one");
    give_socket(SOCK_STREAM, "two");
    check_sockets_are_refused();
}

/* ---- Reloading ---- */

static void start_with(const char *text) {
    manager_start();
    sandbox_write(CONFIG, text);
    sandbox_daemon_start((const char *const[]){"--config=" CONFIG, "host.idle_ms=never", NULL});
    AWAIT(times_told("READY=1") == 1);
}

/* With NULL there is no file. */
static void reload_with(const char *text) {
    const unsigned before = times_told("READY=1");
    unlink(CONFIG);
    if (text)
        sandbox_write(CONFIG, text);
    kill(sandbox_daemon(), SIGHUP);
    AWAIT(times_told("READY=1") > before);
}

static void a_reload_applies_changes_and_removals(void) {
    start_with("[host]\ncapacity = 100MiB\nlimit.user = 20MiB\n");
    struct actor *a = actor_start("");
    CHECK_EQ(ASK(a, "alloc 0 120"), -EDQUOT);
    reload_with("log_level = debug\n[host]\ncapacity = 200MiB\n");
    CHECK_HAS(manager_notices(), "|RELOADING=1\nMONOTONIC_USEC=");
    CU_ASSERT(log_has("the limit of each user in host is now none, and was 20 MiB"));
    DO(a, "alloc 0 120");
    CHECK_EQ(log_has("debug: "), false);
    actor_start("");
    AWAIT(log_has("debug: "));
}

static void a_bad_file_keeps_all_the_old_settings(void) {
    static const char *const faults[][2] = {
        {"capasity = 1G\n", CONFIG ":5: unknown option \"capasity\"; did you mean capacity?"},
        {"reserve.user.1 = 60%\nreserve.user.2 = 60%\n", CONFIG ":6: 180 MiB cannot be reserved"},
        {NULL, "cannot read " CONFIG}};
    start_with("[host]\ncapacity = 100MiB\nlimit.user = 20MiB\n");
    struct actor *a = actor_start("");
    for (size_t i = 0; i < LENGTH(faults); i++) {
        reload_with(faults[i][0] ? text_of("exit_idle_ms = 0\n[host]\ncapacity = 300MiB\n"
                                           "limit.user = 90%%\n%s",
                                           faults[i][0])
                                 : NULL);
        CHECK_SAYS(sandbox_read(SANDBOX_DAEMON_LOG), "keeping the old settings: %s", faults[i][1]);
        CHECK_SAYS(manager_notices(), "STATUS=Keeping the old settings: %s", faults[i][1]);
        CHECK_EQ(books()->capacity, 100 * MIB);
        CHECK_EQ(ASK(a, "alloc 0 40"), -EDQUOT);
    }
}

static void what_needs_a_restart_is_named(void) {
    start_with("users = own\n");
    reload_with("users = all\n[host]\nlease_timeout_ms = 7s\ncapacity = 10MiB\n");
    CU_ASSERT(log_has("warning: users stays own until the daemon is restarted"));
    CU_ASSERT(log_has("warning: host.lease_timeout_ms stays 5000 until"));
    CHECK_EQ(books()->capacity, 10 * MIB);
    reload_with("exit_idle_ms = 0\n");
    AWAIT(log_has("stopping: no clients"));
    daemon_end(0);
}

static void a_reload_names_other_administrators(void) {
    start_with("users = all\n");
    CU_ASSERT(CTL_AS(AS(BOB, .group = TEAM_GROUP), "trim") != 0);
    reload_with(text_of("users = all\nadmin_group = %d\n", TEAM_GROUP));
    CHECK_EQ(CTL_AS(AS(BOB, .group = TEAM_GROUP), "trim"), 0);
    reload_with("users = all\n");
    CU_ASSERT(CTL_AS(AS(BOB, .group = TEAM_GROUP), "trim") != 0);
}

static int check_config(const char *text) {
    sandbox_write(CONFIG, text);
    return sandbox_wait(sandbox_run(
        (const char *const[]){"daemon/gpucached", "--check-config", CONFIG, NULL}, "out", "err"));
}

static void a_deleted_account_stops_nothing(void) {
    static const char text[] = "admin_group = gone-group\n[host]\nlimit.user.gone-user = 2MiB\n"
                               "reserve.group.gone-team = 2MiB\nlimit.user = 20MiB\n";
    static const char *const warnings[] = {
        "warning: " CONFIG ":1: admin_group has no effect: there is no group \"gone-group\"",
        "warning: " CONFIG ":3 has no effect: there is no user \"gone-user\"",
        "warning: " CONFIG ":4 has no effect: there is no group \"gone-team\""};
    CHECK_EQ(check_config(text), 0);
    start_with(text);
    for (size_t i = 0; i < LENGTH(warnings); i++) {
        CHECK_HAS(sandbox_read("err"), warnings[i]);
        CU_ASSERT(log_has(warnings[i]));
    }
    struct actor *a = actor_start("");
    CHECK_EQ(ASK(a, "alloc 0 40"), -EDQUOT);
    reload_with(text_of("%slimit.user = 60MiB\n", text));
    DO(a, "alloc 0 40");
}

static void a_restart_of_its_own_keeps_the_settings_of_a_file_gone_bad(void) {
    static const char *const bad[] = {"capasity = 1G\n", "[host]\nreserve.user.1 = 64TiB\n"};
    setenv("CUDASIM_FAIL", "cudaIpcGetMemHandle:1:700", 1);
    start_with("[host]\ncapacity = 100MiB\n");
    unsetenv("CUDASIM_FAIL");
    reload_with("  # in force\r\n[host]\r\n  capacity = 60MiB");
    for (unsigned i = 0; i < LENGTH(bad); i++) {
        sandbox_write(CONFIG, bad[i]);
        struct actor *a = tell(actor_start("daemon=require"), "alloc 0 8");
        AWAIT(times_told("READY=1") >= 3 + i);
        actor_kill(a);
        CHECK_EQ(books_of("host")->capacity, 60 * MIB);
        CHECK_EQ(all_books()->pid, sandbox_daemon());
    }
    CU_ASSERT(log_has("keeping the old settings: " CONFIG ":1: unknown option"));
    CU_ASSERT(log_has("keeping the old settings: " CONFIG ":2: "));
}

static void gpucachectl_reloads_and_reports(void) {
    start_with("[host]\ncapacity = 100MiB\n");
    sandbox_write(CONFIG, "[host]\ncapacity = 200MiB\n");
    CHECK_EQ(CTL_AS(AS(0), "reload"), 0);
    CHECK_EQ(books()->capacity, 200 * MIB);
    sandbox_write(CONFIG, "[host]\ncapasity = 300MiB\n");
    CHECK_EQ(CTL_AS(AS(0), "reload"), 2);
    CHECK_HAS(sandbox_read(CTL_ERR), "old settings: " CONFIG ":2: unknown option \"capasity\"");
    CHECK_EQ(books()->capacity, 200 * MIB);
}

static void gpucachectl_stops_it(void) {
    DAEMON(NULL);
    struct actor *a = actor_start("");
    DO(a, "alloc 0 8");
    CHECK_EQ(CTL_AS(AS(0), "stop"), 0);
    CHECK_EQ(access(SANDBOX_SOCKET, F_OK), -1);
    daemon_end(0);
    CHECK_EQ(CTL_AS(AS(0), "stop"), 3);
}

static void only_administrators_stop_and_reload(void) {
    start_with(text_of("users = all\nadmin_group = %d\n", TEAM_GROUP));
    CHECK_EQ(CTL_AS(AS(BOB), "stop"), 6);
    CHECK_EQ(CTL_AS(AS(BOB), "reload"), 6);
    CHECK_EQ(times_told("RELOADING=1"), 0);
    CHECK_EQ(CTL_AS(AS(BOB, .group = TEAM_GROUP), "reload"), 0);
    CHECK_EQ(CTL_AS(AS(BOB, .group = TEAM_GROUP), "stop"), 0);
    daemon_end(0);
}

static void a_slow_reload_stalls_nobody_and_the_last_one_wins(void) {
    start_with("");
    REQUIRE(unlink(CONFIG) == 0 && mkfifo(CONFIG, 0600) == 0);
    kill(sandbox_daemon(), SIGHUP);
    FILE *slow = fopen(CONFIG, "we");
    REQUIRE(slow && unlink(CONFIG) == 0);
    DO(actor_start(""), "alloc 0 2");
    sandbox_write(CONFIG, "capacity = 200MiB\n");
    kill(sandbox_daemon(), SIGHUP);
    AWAIT(times_told("RELOADING=1") == 2);
    fputs("capacity = 100MiB\n", slow);
    fclose(slow);
    AWAIT(times_told("READY=1") == 2);
    CHECK_EQ(books()->capacity, 200 * MIB);
    CHECK_EQ(log_has("is now 100 MiB"), false);
}

static void a_hangup_during_the_start_is_kept_for_later(void) {
    manager_start();
    REQUIRE(mkfifo(CONFIG, 0600) == 0);
    const pid_t pid = sandbox_daemon_spawn((const char *const[]){"--config=" CONFIG, NULL}, "log");
    FILE *slow = fopen(CONFIG, "we");
    REQUIRE(slow && unlink(CONFIG) == 0);
    sandbox_write(CONFIG, "capacity = 200MiB\n");
    kill(pid, SIGHUP);
    fclose(slow);
    AWAIT(times_told("READY=1") == 2);
    CHECK_EQ(books()->capacity, 200 * MIB);
    kill(pid, SIGTERM);
    CHECK_EQ(sandbox_wait(pid), 0);
}

/* ---- --check-config ---- */

static void a_check_needs_no_gpu_and_makes_no_socket(void) {
    setenv("CUDASIM_DEVICES", "none", 1);
    CHECK_EQ(check_config("log_level = error\n[host]\ncapacity = 4G\n[cuda:63]\ncapacity = 1G\n"),
             0);
    CHECK_HAS(sandbox_read("out"), "host: a capacity of 4 GiB");
    CHECK_HAS(sandbox_read("err"), CONFIG ":5: cuda:63.capacity has no effect");
    CHECK_EQ(access(SANDBOX_SOCKET, F_OK), -1);
    CHECK_EQ(check_config("[host]\ncapacity = 4G\nreserve.user.1 = 5G\n"), 2);
    CHECK_HAS(sandbox_read("err"), CONFIG ":3: 5 GiB cannot be reserved");
}

static void a_wrong_command_line_or_a_lost_answer_is_a_failure(void) {
    static const struct {
        const char *argv[5], *complaint;
    } cases[] = {
        {{"daemon/gpucached", "--check"}, "unknown option --check; did you mean --check-config?"},
        {{"daemon/gpucached", "--check-config", "--set"}, "--set needs a value"},
        {{"daemon/gpucached", "--version=1"}, "--version takes no value"},
        {{"daemon/gpucached", "--check-config", "a", "b"}, "unexpected argument \"b\""},
        {{"daemon/gpucached", "--", "a"}, "unexpected argument \"a\""},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        CHECK_EQ(sandbox_wait(sandbox_run(cases[i].argv, "out", "err")), 2);
        CHECK_HAS(sandbox_read("err"), cases[i].complaint);
    }
    const int full = open("/dev/full", O_WRONLY | O_CLOEXEC);
    const int files[] = {dup(full), dup(full), full};
    CHECK_EQ(sandbox_wait(
                 sandbox_spawn((const char *const[]){"daemon/gpucached", "--help", NULL}, files)),
             1);
}

static const struct scenario scenarios[] = {
    SCENARIO(systemd_is_told_when_it_is_ready, HOST),
    SCENARIO(a_stuck_driver_is_reported_and_the_watchdog_fed, SIMULATOR),
    SCENARIO(a_buffer_of_the_last_release_opens, HOST),
    SCENARIO(a_given_socket_and_the_store_outlast_the_daemon, HOST),
    SCENARIO(a_given_socket_and_the_watchdog_outlast_a_sticky_error, SIMULATOR),
    SCENARIO(other_sockets_are_refused, HOST),
    SCENARIO(a_wrong_command_line_or_a_lost_answer_is_a_failure, HOST),
    SCENARIO(a_reload_applies_changes_and_removals, HOST),
    SCENARIO(a_bad_file_keeps_all_the_old_settings, HOST),
    SCENARIO(what_needs_a_restart_is_named, HOST),
    SCENARIO(a_reload_names_other_administrators, HOST | USERS),
    SCENARIO(a_deleted_account_stops_nothing, HOST),
    SCENARIO(a_restart_of_its_own_keeps_the_settings_of_a_file_gone_bad, SIMULATOR),
    SCENARIO(gpucachectl_reloads_and_reports, HOST),
    SCENARIO(gpucachectl_stops_it, HOST),
    SCENARIO(only_administrators_stop_and_reload, HOST | USERS),
    SCENARIO(a_slow_reload_stalls_nobody_and_the_last_one_wins, HOST),
    SCENARIO(a_hangup_during_the_start_is_kept_for_later, HOST),
    SCENARIO(a_check_needs_no_gpu_and_makes_no_socket, HOST),
};
SCENARIOS_MAIN(scenarios)
