/* gpucachectl doctor: each fault is made, and must be named with its fix. */
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "client/ctl/command.h"
#include "tests/support/ctl_json.h"
#include "tests/system/scenario.h"

static const char *variable, *value;

static void set_variable(void) {
    setenv(variable, value, 1);
}

/* For the next process alone. */
static struct role with(const char *name, const char *text) {
    variable = name;
    value = text;
    return AS(0, .prepare = set_variable);
}

/* Each memory's trial is a process, which is slow under a sanitizer. */
static void do_without_gpus(void) {
    setenv("CUDASIM_DEVICES", "none", 1);
}

static void examine(struct role role, int status) {
    const int actual = CTL_AS(role, "doctor", "--json");
    if (actual != status)
        printf("%s", sandbox_read(CTL_OUT));
    CHECK_EQ(actual, status);
    CHECK_EQ(json_is_true(json_object_get(ctl_json(), "ok")), status == STATUS_OK);
}

/* The last examination must have this finding. */
static void expect(const char *result, const char *check, const char *subject, const char *detail,
                   const char *fix) {
    const json_t *all = ctl_json();
    for (size_t i = 0; i < count_of(all, "checks"); i++) {
        const json_t *row = item_at(all, "checks", i);
        if (strcmp(text_at(row, "result"), result) == 0 &&
            strcmp(text_at(row, "check"), check) == 0 && strstr(text_at(row, "subject"), subject) &&
            strstr(text_at(row, "detail"), detail) && strstr(text_at(row, "fix"), fix))
            return;
    }
    printf("%s", sandbox_read(CTL_OUT));
    test_abandon(text_of("%s %s %s %s", result, check, subject, detail), __FILE__, __LINE__);
}

static void a_sound_node_passes_and_keeps_no_trace(void) {
    DAEMON(NULL);
    examine(AS(0), STATUS_OK);
    expect("ok", "import", text_of("%s by %s", memory_name(), on_gpu() ? "ipc" : "memfd"), "", "");
    expect("ok", "import", text_of("%s by local", memory_name()), "read back", "");
    expect("ok", "permissions", "", "an administrator", "");
    CHECK_EQ(books()->leases, on_gpu() ? 3 : 2);
    AWAIT(all_books()->n_clients == 0);
    CHECK_EQ(count_of(CTL_JSON(AS(0), "events"), "events"), 0);
    CHECK_EQ(CTL_AS(AS(0), "doctor"), STATUS_OK);
    CHECK_HAS(sandbox_read(CTL_OUT), "\n0 failed, ");
}

static void each_fault_of_the_socket_is_named(void) {
    do_without_gpus();
    examine(AS(0), STATUS_NO_DAEMON);
    expect("skipped", "socket", SANDBOX_SOCKET, "there is none", "");
    expect("failed", "daemon", "", "none runs", "start gpucached");
    sandbox_write("file", "");
    examine(with("GPUCACHE_SOCKET", "file"), STATUS_NO_DAEMON);
    expect("failed", "socket", "file", "not a socket", "name the daemon's socket");
    DAEMON(NULL);
    daemon_end(SIGKILL);
    examine(AS(0), STATUS_NO_DAEMON);
    expect("failed", "socket", "", "has died", "start gpucached again");
    DAEMON(NULL);
    REQUIRE(mkdir("open", 0) == 0 && chmod("open", 0777) == 0);
    REQUIRE(symlink("../" SANDBOX_SOCKET, "open/socket") == 0);
    examine(with("GPUCACHE_SOCKET", "open/socket"), STATUS_OK);
    expect("warning", "permissions", "open", "replace the socket", "chmod o-w open");
}

static void a_user_learns_what_it_may_do(void) {
    DAEMON("users=own");
    examine(AS(ALICE), STATUS_NOT_PERMITTED);
    expect("failed", "socket", "", "mode 0600", "users=all");
    REQUIRE(mkdir("closed", 0700) == 0);
    CHECK_EQ(CTL_AS(AS(ALICE), "doctor", "--json", "--socket=closed/socket"), STATUS_NOT_PERMITTED);
    expect("failed", "socket", "closed/", "may not enter", "chmod a+x");
    REQUIRE(chmod(SANDBOX_SOCKET, 0666) == 0);
    examine(AS(ALICE), STATUS_NO_DAEMON);
    expect("failed", "socket", "", "serves only its own user", "");
    daemon_finish();
    DAEMON("users=all");
    examine(AS(ALICE), STATUS_OK);
    expect("ok", "permissions", "", "an ordinary user", "");
    expect("skipped", "import", "cuda:0 by ipc", "within the daemon's own user", "");
    expect("ok", "import", "cuda:0 by vmm", "", "");
}

static void allow_few_descriptors(void) {
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){200, 200});
}

static void options_and_limits_are_checked(void) {
    do_without_gpus();
    sandbox_next_role(AS(0, .prepare = allow_few_descriptors));
    sandbox_daemon_start((const char *const[]){NULL});
    examine(AS(0, .prepare = allow_few_descriptors), STATUS_OK);
    expect("warning", "descriptors", "gpucached", "50 segments", "LimitNOFILE");
    expect("warning", "descriptors", "this process", "200", "ulimit -n");
    examine(with("GPUCACHE_OPTIONS", "polcy=bins"), STATUS_FAILED);
    expect("failed", "options", "", "polcy", "correct it");
    expect("ok", "import", "host by memfd", "", "");
    examine(with("GPUCACHE_OPTIONS", "daemon=off"), STATUS_OK);
    expect("warning", "options", "", "daemon=off", "remove");
}

static void a_full_memory_and_a_stopped_client_are_warnings(void) {
    do_without_gpus();
    DAEMON("answer_timeout_ms=1", "lease_timeout_ms=5s");
    struct actor *a = actor_start("");
    DO(a, "alloc 0 100");
    DO(a, "free 0");
    process_stop(a->pid);
    CHECK_EQ(ASK(actor_start(""), "alloc 0 20"), -ENOMEM);
    examine(AS(0), STATUS_OK);
    expect("warning", "clients", "host", "do not answer", "kill -CONT");
    expect("warning", "import", "host by memfd", "is needed", "gpucachectl top");
    kill(a->pid, SIGCONT);
}

/* A daemon of another release, which serves no memory. */
static void play_daemon(int listener) {
    Wire__Welcome welcome = WIRE__WELCOME__INIT;
    Wire__Stats stats = WIRE__STATS__INIT;
    stats.version = (char *)"9.9\033";
    for (int session; (session = accept(listener, NULL, NULL)) >= 0;) {
        wire_send(session, &WIRE_MESSAGE(WELCOME, welcome, 0, &welcome));
        wire_send(session, &WIRE_MESSAGE(STATS, stats, 1, &stats));
    }
    _exit(EXIT_FAILURE);
}

static void another_version_is_a_warning(void) {
    const struct sockaddr_un address = {AF_UNIX, SANDBOX_SOCKET};
    const int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    REQUIRE(bind(listener, (const void *)&address, sizeof address) == 0 && !listen(listener, 4));
    const pid_t mock = role_fork(AS(0));
    if (mock == 0)
        play_daemon(listener);
    close(listener);
    CTL_AS(AS(0), "doctor", "--json");
    kill(mock, SIGKILL);
    sandbox_wait(mock);
    expect("warning", "versions", "", "gpucached 9.9\\x1b", "restart the daemon");
}

static void each_fault_of_the_driver_is_named(void) {
    DAEMON(NULL);
    examine(with("CUDASIM_DEVICES", "none"), STATUS_FAILED);
    expect("failed", "driver", "", "no NVIDIA driver", "install");
    expect("skipped", "import", "", "cannot see the daemon's cuda:0", "");
    examine(with("CUDA_VISIBLE_DEVICES", ""), STATUS_FAILED);
    expect("failed", "driver", "", "", "CUDA_VISIBLE_DEVICES hides");
    daemon_finish();
    static const char *const fixes[][2] = {
        {"35", "upgrade"}, {"802", "fabricmanager"}, {"803", "reboot"}, {"805", "MPS"}};
    for (size_t i = 0; i < LENGTH(fixes); i++) {
        examine(with("CUDASIM_FAIL", text_of("cudaGetDeviceCount:1:%s", fixes[i][0])),
                STATUS_NO_DAEMON);
        expect("failed", "driver", "", "does not start", fixes[i][1]);
    }
}

static void a_broken_transport_is_named(void) {
    DAEMON(NULL);
    examine(with("CUDASIM_FAIL", "cudaIpcOpenMemHandle:1+:1"), STATUS_FAILED);
    expect("failed", "import", "cuda:0 by ipc", "cudaIpcOpenMemHandle", "transport=vmm");
    expect("ok", "import", "cuda:0 by vmm", "", "");
    examine(with("CUDASIM_FAIL", "cuMemImportFromShareableHandle:1+:1"), STATUS_FAILED);
    expect("failed", "import", "cuda:0 by vmm", "", "transport=local");
    examine(with("CUDASIM_FAIL", "cudaMemcpy:5:1"), STATUS_FAILED);
    expect("failed", "import", "cuda:0 by local", "cudaMemcpy", "nvidia-smi");
}

static void the_compute_mode_must_be_the_daemons(void) {
    DAEMON(NULL);
    examine(with("CUDASIM_EXCLUSIVE", "1"), STATUS_FAILED);
    expect("failed", "compute_mode", "cuda:0", "was not when", "restart the daemon");
    daemon_finish();
    setenv("CUDASIM_EXCLUSIVE", "1", 1);
    DAEMON(NULL);
    examine(AS(0), STATUS_OK);
    expect("warning", "compute_mode", "cuda:0", "exclusive", "nvidia-smi -c DEFAULT");
    expect("ok", "import", "cuda:0 by local", "", "");
    examine(with("CUDASIM_EXCLUSIVE", "0"), STATUS_OK);
    expect("warning", "compute_mode", "cuda:0", "default, but", "restart the daemon");
    DO(actor_start(""), "alloc 0 2");
    examine(AS(0), STATUS_FAILED);
    expect("failed", "import", "cuda:0 by local", "", "another process");
}

static void check_unserved(const char *fix) {
    setenv("CUDASIM_DEVICES", "256,256", 1);
    setenv("CUDA_VISIBLE_DEVICES", "1", 1);
    DAEMON(NULL);
    examine(with("CUDA_VISIBLE_DEVICES", "0,1"), STATUS_FAILED);
    expect("failed", "gpu", "cuda:0", "does not serve it", fix);
}

static void a_gpu_that_is_not_served_is_named(void) {
    check_unserved("CUDA_VISIBLE_DEVICES");
    expect("ok", "gpu", "cuda:1", "the daemon calls it cuda:0", "");
    expect("ok", "import", "cuda:1 by ipc", "", "");
}

static void a_mig_instance_needs_its_own_daemon(void) {
    setenv("CUDASIM_MIG", "1", 1);
    check_unserved("for this instance");
}

static void mps_is_noticed(void) {
    setenv("CUDASIM_MPS", "1", 1);
    DAEMON(NULL);
    examine(AS(0), STATUS_OK);
    const char *driver = text_at(row_with(ctl_json(), "checks", "check", "driver"), "detail");
    if (strverscmp(strstr(driver, "built with"), "built with 12.3") < 0)
        test_skip("CUDA tells of MPS only from 12.3 on");
    else
        expect("ok", "gpu", "cuda:0", "through MPS", "");
}

static const struct scenario scenarios[] = {
    SCENARIO(a_sound_node_passes_and_keeps_no_trace, HOST | GPU),
    SCENARIO(each_fault_of_the_socket_is_named, HOST),
    SCENARIO(a_user_learns_what_it_may_do, SIMULATOR | USERS),
    SCENARIO(options_and_limits_are_checked, HOST),
    SCENARIO(a_full_memory_and_a_stopped_client_are_warnings, HOST),
    SCENARIO(another_version_is_a_warning, HOST),
    SCENARIO(each_fault_of_the_driver_is_named, SIMULATOR),
    SCENARIO(a_broken_transport_is_named, SIMULATOR),
    SCENARIO(the_compute_mode_must_be_the_daemons, SIMULATOR),
    SCENARIO(a_gpu_that_is_not_served_is_named, SIMULATOR),
    SCENARIO(a_mig_instance_needs_its_own_daemon, SIMULATOR),
    SCENARIO(mps_is_noticed, SIMULATOR),
};
SCENARIOS_MAIN(scenarios)
