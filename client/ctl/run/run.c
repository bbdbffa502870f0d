/* gpucachectl run: starts a command once its memory is free, and stands in for it until it ends. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/ctl/run/adopt.h"
#include "client/ctl/run/reservation.h"
#include "client/ctl/run/uncounted.h"
#include "common/clock.h"
#include "proto/jobs.h"

/* As in a shell. */
enum { STATUS_CANNOT_RUN = 126, STATUS_NOT_FOUND = 127, STATUS_SIGNALLED = 128 };

static sigset_t watched_signals(void) {
    static const int numbers[] = {SIGCHLD, SIGHUP,  SIGINT,  SIGQUIT,
                                  SIGTERM, SIGUSR1, SIGUSR2, SIGALRM};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < LENGTH(numbers); i++)
        sigaddset(&set, numbers[i]);
    return set;
}

/* Tells the command its job and its daemon. */
static int set_environment(const struct reservation *reservation, struct error *error) {
    if (placement_export(&reservation->placement, reservation->dial.welcome->welcome, error))
        return STATUS_FAILED;
    struct jobs jobs = jobs_from_environment();
    jobs.numbers[jobs.count++] = reservation->job;
    char list[WIRE_JOBS_MAX * sizeof ",0123456789abcdef"] = "";
    for (size_t i = 0; i < jobs.count; i++)
        snprintf(list + strlen(list), sizeof list - strlen(list), "%s%016" PRIx64, i ? "," : "",
                 jobs.numbers[i]);
    if (environment_set(JOBS_VARIABLE, list, error))
        return STATUS_FAILED;
    return library_use_socket(reservation->paths.addresses[0].sun_path, error);
}

static int cannot_run(const char *command, int cause, struct error *error) {
    return error_set(error, cause == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN,
                     "cannot run %s: %s", command, strerror(cause));
}

static int spawn(pid_t *child, char *const *argv, const sigset_t *mask, struct error *error) {
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, mask);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    const int cause = posix_spawnp(child, argv[0], NULL, &attributes, argv, environ);
    posix_spawnattr_destroy(&attributes);
    return cause == 0 ? STATUS_OK : cannot_run(argv[0], cause, error);
}

/* With no job to keep there is nothing to stand in for, and the command's first allocation finds or
 * starts a daemon. */
static int become_command(const struct arguments *arguments, struct error *error) {
    struct socket_paths paths;
    if (socket_paths_find(&paths, arguments->socket, error) < 0)
        return STATUS_USAGE;
    /* The command may change its folder. */
    if (paths.is_chosen && (socket_make_absolute(&paths.addresses[0], error) < 0 ||
                            library_use_socket(paths.addresses[0].sun_path, error)))
        return STATUS_FAILED;
    execvp(arguments->operands[0], arguments->operands);
    return cannot_run(arguments->operands[0], errno, error);
}

/* The terminal's keys signal the whole process group, so the command has had those already. */
static bool must_pass_on(const struct signalfd_siginfo *info) {
    const bool is_key =
        info->ssi_code == SI_KERNEL && (info->ssi_signo == SIGINT || info->ssi_signo == SIGQUIT);
    return info->ssi_signo != SIGCHLD && !is_key;
}

/* A container's first process also inherits the orphans, which would stay as zombies. */
static bool has_ended(pid_t child, int *how) {
    pid_t ended;
    do
        ended = waitpid(getpid() == 1 ? -1 : child, how, WNOHANG);
    while (ended > 0 && ended != child);
    return ended != 0;
}

/* Returns how the child ended, as waitpid() tells it. */
static int supervise(struct reservation *reservation, pid_t child, int signals) {
    int how = 0;
    while (!has_ended(child, &how)) {
        reservation_keep_until(reservation, signals);
        struct signalfd_siginfo info;
        if (read(signals, &info, sizeof info) == sizeof info && must_pass_on(&info))
            kill(child, (int)info.ssi_signo);
    }
    return how;
}

/* A shell stops a script at an interrupt only if its child dies of the signal. */
static int end_like(int how) {
    if (WIFEXITED(how))
        return WEXITSTATUS(how);
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, WTERMSIG(how));
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}); /* ours could overwrite the command's */
    signal(WTERMSIG(how), SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &set, NULL);
    raise(WTERMSIG(how));
    return STATUS_SIGNALLED + WTERMSIG(how);
}

static int run_command(struct reservation *reservation, char *const *argv, struct error *error) {
    const sigset_t watched = watched_signals();
    sigset_t before;
    sigprocmask(SIG_BLOCK, &watched, &before);
    signal(SIGCHLD, SIG_DFL); /* if it were ignored, the status would be lost */
    const int signals = signalfd(-1, &watched, SFD_CLOEXEC);
    if (signals < 0)
        return error_set(error, STATUS_FAILED, "cannot watch for signals: %s", strerror(errno));
    pid_t child;
    int status = spawn(&child, argv, &before, error);
    if (status == STATUS_OK) {
        uncounted_watch();
        status = end_like(supervise(reservation, child, signals));
        error->text[0] = '\0'; /* the command has spoken for itself */
    }
    close(signals);
    return status;
}

/* CUDA's threads inherit the mask, and so leave the signals to this one. */
static int open_unsignalled(struct reservation *reservation, const struct arguments *arguments,
                            struct error *error) {
    const sigset_t watched = watched_signals();
    sigset_t before;
    sigprocmask(SIG_BLOCK, &watched, &before);
    const int status = reservation_open(reservation, arguments, error);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return status;
}

int command_run(const struct arguments *arguments, struct error *error) {
    uint64_t wait_ms = TIME_NEVER;
    if (time_parse("wait", arguments->wait, &wait_ms, error))
        return STATUS_USAGE;
    if (jobs_from_environment().count == WIRE_JOBS_MAX)
        return error_set(error, STATUS_USAGE,
                         "jobs nest at most %d deep, and " JOBS_VARIABLE " names as many already",
                         WIRE_JOBS_MAX);
    int status = adopt_command(arguments, error);
    if (status != STATUS_OK)
        return status;
    if (arguments->preload || arguments->swap || arguments->torch) {
        if (!arguments->limit && !arguments->reserve && !arguments->memory && !arguments->priority)
            return become_command(arguments, error);
        if ((status = adopt_start_daemon(arguments, error)) != STATUS_OK)
            return status;
    }
    struct reservation reservation;
    status = open_unsignalled(&reservation, arguments, error);
    if (status != STATUS_OK)
        return status;
    if ((status = reservation_wait(&reservation, wait_ms, error)) == STATUS_OK &&
        (status = set_environment(&reservation, error)) == STATUS_OK)
        status = run_command(&reservation, arguments->operands, error);
    reservation_close(&reservation);
    return status;
}
