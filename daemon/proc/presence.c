#include "daemon/proc/presence.h"

#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/procfs.h"

enum { START_TIME_FIELD = 22, STATE_FIELD = 3 };

/* The name before it may have spaces and brackets. */
static const char *choose_state(const char *line, const void *unused) {
    (void)unused;
    const char *end = strrchr(line, ')');
    return end && end[1] == ' ' ? end + 2 : NULL;
}

static uint64_t read_stat(pid_t pid, char *state) {
    char path[48];
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    char *fields = procfs_choose(path, choose_state, NULL);
    const char *field = fields;
    for (int i = STATE_FIELD; field && i < START_TIME_FIELD; i++)
        field = strchr(field + 1, ' ');
    const uint64_t start_time = field ? strtoull(field, NULL, 10) : 0;
    *state = *(fields ? fields : "");
    free(fields);
    return start_time;
}

uint64_t presence_start_time(pid_t pid) {
    char state;
    return read_stat(pid, &state);
}

/* It ends at an exec(), and anybody may read threads' names. */
static enum presence presence_of_reader(pid_t pid) {
    char path[48 + NAME_MAX];
    snprintf(path, sizeof path, "/proc/%d/task", pid);
    DIR *threads = opendir(path);
    enum presence presence = threads ? PRESENCE_GONE : PRESENCE_UNKNOWN;
    for (struct dirent *thread; presence == PRESENCE_GONE && (thread = readdir(threads));) {
        snprintf(path, sizeof path, "/proc/%d/task/%s/comm", pid, thread->d_name);
        char *rest = procfs_find(path, WIRE_READER_THREAD);
        presence = rest ? PRESENCE_RUNNING : procfs_shortage() ? PRESENCE_UNKNOWN : PRESENCE_GONE;
        free(rest);
    }
    if (threads)
        closedir(threads);
    return presence;
}

enum presence presence_of(void *unused, const struct identity *identity, bool is_holder) {
    (void)unused;
    const pid_t pid = (pid_t)identity->pid;
    if (pid > 0 && kill(pid, 0) < 0 && errno == ESRCH)
        return PRESENCE_GONE;
    char state;
    const uint64_t start_time = identity->start_time ? read_stat(pid, &state) : 0;
    if (!start_time)
        return PRESENCE_UNKNOWN;
    if (start_time != identity->start_time)
        return PRESENCE_GONE;
    return is_holder ? presence_of_reader(pid) : state == 'Z' ? PRESENCE_GONE : PRESENCE_RUNNING;
}
