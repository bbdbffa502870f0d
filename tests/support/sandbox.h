/* A scratch folder, which is also the current one, and the processes that a test starts in it.
 * GPUCACHE_SOCKET names a socket there, so no test meets another daemon. */
#pragma once

#include "tests/support/role.h"

#define SANDBOX_SOCKET "./socket"
#define SANDBOX_DAEMON_LOG "daemon.log"

/* The other functions call this themselves. The folder is removed at exit. */
void sandbox_enter(void);
/* Removes all that is in the folder. */
void sandbox_empty(void);
/* Removes what daemons have left for their successors. */
void sandbox_forget_state(void);
void sandbox_write(const char *name, const char *text);
/* The file's first 256 KiB, or "" if there is none. Valid until the next read. */
const char *sandbox_read(const char *name);

/* The path of a program in the build folder, such as "daemon/gpucached". It is found from the
 * test's own place, so the tree can be moved. Valid until the next call; needs no sandbox. */
const char *built_program(const char *name);
/* Gives a role to the next process that is started, by any function. */
void sandbox_next_role(struct role role);
/* Starts argv[0], which is named so, and takes `files` for its standard input, output and error.
 * The process is killed if the test dies. */
pid_t sandbox_spawn(const char *const *argv, const int files[3]);
/* The same, with the file "stdin" as its input and new files for its output. */
pid_t sandbox_run(const char *const *argv, const char *out, const char *err);
/* The exit status, or 128 + N after signal N. */
int sandbox_wait(pid_t pid);

/* Starts a daemon on the socket, with a NULL-ended list of --set values and flags such as
 * --config=FILE, and does not wait. */
pid_t sandbox_daemon_spawn(const char *const *settings, const char *log);
/* Starts the sandbox's own daemon, and returns once it listens. One left at exit is stopped, and
 * fails the program unless it ends cleanly. */
pid_t sandbox_daemon_start(const char *const *settings);
/* Its pid, or 0. */
pid_t sandbox_daemon(void);
/* Returns its status, or 0 if there is none. Shows its log if SIGTERM does not end it cleanly. */
int sandbox_daemon_stop(int signal);
