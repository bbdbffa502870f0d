#include "client/ctl/replay/private_daemon.h"

#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/ctl/child.h"
#include "client/ctl/control.h"
#include "client/ctl/status.h"
#include "common/clock.h"
#include "common/near.h"

enum { START_MS_MAX = 60000, POLL_US = 1000, EXIT_NOT_FOUND = 127 };

/* The daemon that came with this program first: in an installation, a wheel or a build folder. */
static void become_daemon(char *const *argv) {
    static const char *const near[] = {"gpucached", "../../daemon/gpucached"};
    char folder[PATH_MAX], program[PATH_MAX];
    folder_of(folder, NULL);
    if (find_near(program, folder, near, LENGTH(near), X_OK))
        execv(program, argv);
    execvp(argv[0], argv);
}

static void run_daemon(const char *socket, uint64_t capacity, uint64_t max_cached_bytes) {
    char capacity_setting[48], cache_setting[48];
    snprintf(capacity_setting, sizeof capacity_setting, "--set=capacity=%" PRIu64, capacity);
    snprintf(cache_setting, sizeof cache_setting, "--set=max_cached_bytes=%" PRIu64,
             max_cached_bytes);
    /* It leaves the GPUs alone, and must not speak to systemd for a service that runs us. */
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    unsetenv("NOTIFY_SOCKET");
    /* No answer may depend on how fast the machine is, so nothing decays or times out. */
    const char *const argv[] = {"gpucached",
                                "--socket",
                                socket,
                                "--config=/dev/null",
                                "--set=users=own",
                                "--set=log_level=error",
                                "--set=idle_ms=never",
                                "--set=cache_idle_ms=never",
                                "--set=answer_timeout_ms=1h",
                                "--set=lease_timeout_ms=1h",
                                capacity_setting,
                                cache_setting,
                                NULL};
    become_daemon((char *const *)argv);
}

static int await_daemon(struct private_daemon *daemon, struct error *error) {
    const uint64_t deadline_ms = clock_ms() + START_MS_MAX;
    Wire__Message *answer;
    for (int status; (status = control_get_stats(daemon->socket, &answer, error)) != STATUS_OK;
         sleep_us(POLL_US)) {
        int how;
        if (waitpid(daemon->pid, &how, WNOHANG) == daemon->pid) {
            daemon->pid = 0;
            return error_set(error, STATUS_NO_DAEMON,
                             WIFEXITED(how) && WEXITSTATUS(how) == EXIT_NOT_FOUND
                                 ? "cannot run gpucached; install it beside gpucachectl, or in PATH"
                                 : "gpucached ended at its start");
        }
        if (status != STATUS_NO_DAEMON || clock_ms() > deadline_ms)
            return status;
    }
    wire_message_free(answer);
    return STATUS_OK;
}

int private_daemon_start(struct private_daemon *daemon, const char *socket, uint64_t capacity,
                         uint64_t max_cached_bytes, struct error *error) {
    *daemon = (struct private_daemon){.socket = socket};
    const pid_t pid = child_fork(error);
    if (pid < 0)
        return STATUS_FAILED;
    if (pid == 0) {
        run_daemon(socket, capacity, max_cached_bytes);
        _exit(EXIT_NOT_FOUND);
    }
    daemon->pid = pid;
    return await_daemon(daemon, error);
}

int private_daemon_limit(const struct private_daemon *daemon, uint64_t bytes, struct error *error) {
    char user[16], limit[24];
    snprintf(user, sizeof user, "%u", geteuid());
    snprintf(limit, sizeof limit, "%" PRIu64, bytes);
    Wire__SetLimit body = WIRE__SET_LIMIT__INIT;
    body.kind = (char *)"user";
    body.subject = user;
    body.memory = (char *)"host";
    body.limit = limit;
    Wire__Message *answer;
    const int status = control_ask(daemon->socket, &WIRE_MESSAGE(SET_LIMIT, set_limit, 1, &body),
                                   WIRE__MESSAGE__BODY_DONE, &answer, error);
    if (status == STATUS_OK)
        wire_message_free(answer);
    return status;
}

void private_daemon_stop(struct private_daemon *daemon) {
    if (daemon->pid == 0)
        return;
    /* It has nothing to save, and the next one replaces its socket. */
    kill(daemon->pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(daemon->pid, NULL, 0));
    daemon->pid = 0;
}
