#include "client/src/remote/command.h"

#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/src/remote/detach.h"
#include "common/near.h"
#include "common/text.h"
#include "proto/jobs.h"

#define SETTINGS_VARIABLE "GPUCACHE_DAEMON_OPTIONS"

enum { SETTINGS_MAX = 32, SETTINGS_BYTES_MAX = 4096, OWN_WORDS_MAX = 14 };

/* ---- The program ---- */

static bool is_in(char program[PATH_MAX], const char *folder) {
    return find_near(program, folder, (const char *const[]){"gpucached"}, 1, X_OK);
}

static bool is_in_path(char program[PATH_MAX]) {
    char folder[PATH_MAX];
    for (const char *path = secure_getenv("PATH"); path && *path;) {
        const size_t length = strcspn(path, ":");
        if (snprintf(folder, sizeof folder, "%.*s", (int)length, path) < PATH_MAX &&
            is_in(program, folder))
            return true;
        path += length + (path[length] == ':');
    }
    return false;
}

/* The one that came with this library first: in a wheel, an installation or a build folder. */
static int find_program(char program[PATH_MAX], struct error *error) {
    static const char *const near[] = {"gpucached", "../bin/gpucached", "../daemon/gpucached"};
    char folder[PATH_MAX];
    folder_of(folder, near);
    if (find_near(program, folder, near, LENGTH(near), X_OK) || is_in(program, GPUCACHE_BINDIR) ||
        is_in_path(program))
        return 0;
    return error_set(error, -ENOENT,
                     "gpucached is not near the library in %s, in " GPUCACHE_BINDIR
                     " or in PATH; install it, or add its folder to PATH",
                     CLEAN(folder));
}

/* ---- The environment ---- */

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static bool is_passed_on(const char *entry) {
    /* Tools that were meant for the application, its job, and what systemd told it. */
    static const char *const dropped[] = {
        "LD_PRELOAD=",          "LD_AUDIT=",        "CUDA_INJECTION",
        (JOBS_VARIABLE "="),    "NOTIFY_SOCKET=",   "LISTEN_",
        (LIMITED_VARIABLE "="), "STATE_DIRECTORY=", "RUNTIME_DIRECTORY="};
    for (size_t i = 0; i < LENGTH(dropped); i++)
        if (starts_with(entry, dropped[i]))
            return false;
    /* The next client may be a rank with another GPU, and the daemon touches only those that it is
     * asked for. But CUDA shows a MIG instance only to those who name it. */
    return !starts_with(entry, "CUDA_VISIBLE_DEVICES=") || strstr(entry, "MIG-");
}

/* The caller frees the list, whose texts are the process's own. */
static char **copy_environment(void) {
    size_t count = 0, kept = 0;
    while (environ && environ[count])
        count++;
    char **copy = calloc(count + 1, sizeof *copy);
    for (size_t i = 0; copy && i < count; i++)
        if (is_passed_on(environ[i]))
            copy[kept++] = environ[i];
    return copy;
}

/* ---- The arguments ---- */

struct words {
    const char *list[OWN_WORDS_MAX + 2 * SETTINGS_MAX];
    size_t count;
    char settings[SETTINGS_BYTES_MAX + 1];
};

static void add_pair(struct words *words, const char *flag, const char *value) {
    words->list[words->count++] = flag;
    words->list[words->count++] = value;
}

/* The daemon checks them. */
static bool add_users_settings(struct words *words) {
    const char *given = secure_getenv(SETTINGS_VARIABLE);
    if (snprintf(words->settings, sizeof words->settings, "%s", given ? given : "") >
        SETTINGS_BYTES_MAX)
        return false;
    size_t added = 0;
    for (char *rest = words->settings; rest;) {
        const char *setting = text_trim(strsep(&rest, ",;\n"));
        if (*setting && ++added > SETTINGS_MAX)
            return false;
        if (*setting)
            add_pair(words, "--set", setting);
    }
    return true;
}

int daemon_command_run(const char *socket, int log, struct error *error) {
    char program[PATH_MAX];
    int r = find_program(program, error);
    if (r < 0)
        return r;
    struct words words = {.list = {program}, .count = 1};
    add_pair(&words, "--socket", socket);
    add_pair(&words, "--set", "exit_idle_ms=60s");
    add_pair(&words, "--set", "max_log_bytes=1MiB");
    /* Its starter is here now, and may want only host memory. */
    add_pair(&words, "--set", "wait_for_driver=off");
    if (!add_users_settings(&words))
        return error_set(error, -E2BIG, SETTINGS_VARIABLE " takes at most %d settings in %d bytes",
                         SETTINGS_MAX, SETTINGS_BYTES_MAX);
    add_pair(&words, "--set", "users=own");

    char **environment = copy_environment();
    if (!environment)
        return out_of_host_memory(error);
    r = start_detached((char *const *)words.list, environment, log);
    free(environment);
    return r < 0 ? error_set(error, r, "cannot run %s: %s", CLEAN(program), strerror(-r)) : 0;
}
