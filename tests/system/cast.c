#include "tests/system/cast.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/macros.h"
#include "tests/support/runner.h"
#include "tests/support/sandbox.h"

static struct actor cast[CAST_MAX];
static unsigned spawned;

struct actor *actor_spawn_by(const char *const *argv) {
    sandbox_enter();
    /* The place of one that has ended is taken as late as possible, so its log stays at hand. */
    struct actor *actor = NULL;
    for (size_t i = 0; i < LENGTH(cast) && (!actor || actor->pid); i++)
        actor = &cast[spawned++ % LENGTH(cast)];
    int ends[2];
    REQUIRE(!actor->pid && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    *actor = (struct actor){.socket = ends[0]};
    snprintf(actor->log, sizeof actor->log, "actor-%u.log", spawned);
    const int files[] = {ends[1], fcntl(ends[1], F_DUPFD_CLOEXEC, 0),
                         open(actor->log, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600)};
    actor->pid = sandbox_spawn(argv, files);
    return actor;
}

struct actor *actor_spawn(void) {
    return actor_spawn_by((const char *const[]){"tests/system/actor", NULL});
}

struct actor *tell(struct actor *actor, const char *format, ...) {
    char line[sizeof actor->command + 1];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(actor->command, sizeof actor->command, format, arguments);
    va_end(arguments);
    const int length = snprintf(line, sizeof line, "%s\n", actor->command);
    send(actor->socket, line, (size_t)length, MSG_NOSIGNAL); /* a failure shows as no answer */
    return actor;
}

static bool is_readable(const struct actor *actor, int timeout_ms) {
    return poll(&(struct pollfd){.fd = actor->socket, .events = POLLIN}, 1, timeout_ms) > 0;
}

bool has_answered(const struct actor *actor) {
    return is_readable(actor, 0);
}

static _Noreturn void abandon(const struct actor *actor, const char *what, const char *file,
                              unsigned line) {
    char text[sizeof actor->error + 256];
    snprintf(text, sizeof text, "pid %d, \"%s\": %s %s", actor->pid, actor->command, what,
             actor->error);
    test_abandon(text, file, line);
}

long long actor_answer(struct actor *actor, const char *file, unsigned line) {
    char text[sizeof actor->error] = "", *rest;
    actor->error[0] = '\0';
    for (size_t length = 0; !strchr(text, '\n');) {
        if (!is_readable(actor, PATIENCE_MS))
            abandon(actor, "no answer", file, line);
        const ssize_t count = recv(actor->socket, text + length, sizeof text - 1 - length, 0);
        if (count <= 0)
            abandon(actor, "it has died", file, line);
        length += (size_t)count;
    }
    const long long result = strtoll(text, &rest, 10);
    snprintf(actor->error, sizeof actor->error, "%.*s", (int)strcspn(rest + 1, "\n"), rest + 1);
    return result;
}

void actor_done(struct actor *actor, const char *file, unsigned line) {
    char text[48];
    const long long result = actor_answer(actor, file, line);
    snprintf(text, sizeof text, "it gives %lld", result);
    if (result != 0)
        abandon(actor, text, file, line);
}

static int reap(struct actor *actor) {
    const int status = sandbox_wait(actor->pid);
    close(actor->socket);
    actor->pid = 0;
    return status;
}

void actor_exit(struct actor *actor) {
    shutdown(actor->socket, SHUT_WR);
    /* Its end of the socket closes as it dies. */
    if (poll(&(struct pollfd){.fd = actor->socket}, 1, PATIENCE_MS) <= 0)
        abandon(actor, "it does not exit", __FILE__, __LINE__);
    const int exit_status = reap(actor);
    CHECK_EQ(exit_status, 0);
}

void actor_kill(struct actor *actor) {
    kill(actor->pid, SIGKILL);
    const int status_of_killed = reap(actor);
    CHECK_EQ(status_of_killed, 128 + SIGKILL);
}

void process_stop(pid_t pid) {
    int how;
    REQUIRE(kill(pid, SIGSTOP) == 0 && waitpid(pid, &how, WUNTRACED) == pid && WIFSTOPPED(how));
}

void cast_exit(void) {
    /* All at once: one may be waiting for another's memory. */
    for (const struct actor *actor = cast; actor < cast + LENGTH(cast); actor++)
        if (actor->pid)
            shutdown(actor->socket, SHUT_WR);
    for (struct actor *actor = cast; actor < cast + LENGTH(cast); actor++)
        if (actor->pid)
            actor_exit(actor);
}

void cast_show_logs(void) {
    for (const struct actor *actor = cast; actor < cast + LENGTH(cast); actor++)
        if (actor->log[0] && sandbox_read(actor->log)[0])
            printf("--- %s\n%s", actor->log, sandbox_read(actor->log));
}

void cast_dismiss(void) {
    for (struct actor *actor = cast; actor < cast + LENGTH(cast); actor++) {
        if (actor->pid) {
            kill(actor->pid, SIGKILL);
            reap(actor);
        }
    }
    memset(cast, 0, sizeof cast);
    spawned = 0;
}
