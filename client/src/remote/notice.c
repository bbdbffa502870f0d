#include "client/src/remote/notice.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/descriptor.h"
#include "common/notice.h"
#include "common/procfs.h"
#include "common/text.h"

static bool is_in_cgroup(const char *path) {
    char *own = procfs_cgroup("/proc/self/cgroup");
    const char *rest = own ? procfs_after(own, path[1] ? path : "") : NULL;
    const bool is_in = rest && (!*rest || *rest == '/');
    free(own);
    return is_in;
}

static bool is_this_process(const char *who) {
    const char *subject;
    if ((subject = procfs_after(who, "user ")))
        return strtoull(subject, NULL, 10) == geteuid();
    if ((subject = procfs_after(who, "group "))) {
        const gid_t gid = (gid_t)strtoull(subject, NULL, 10);
        return gid == getegid() || group_member(gid);
    }
    if ((subject = procfs_after(who, "cgroup ")))
        return *subject && is_in_cgroup(subject);
    return strcmp(who, "all") == 0;
}

static bool is_that_memory(const char *name, const struct memory *memory) {
    if (memory->kind == MEMORY_CUDA)
        return strcmp(name, "gpus") == 0 || strcmp(name, uuid_format(memory->gpu.uuid).text) == 0;
    return strcmp(name, memory->name) == 0;
}

/* Not one from before the boot, or one that another user has put in the place of a user's own. */
static bool is_believed(FILE *file, bool is_vouched_for) {
    struct stat status;
    struct timespec uptime;
    return fstat(fileno(file), &status) == 0 && S_ISREG(status.st_mode) &&
           (is_vouched_for || status.st_uid == 0 || status.st_uid == geteuid()) &&
           clock_gettime(CLOCK_BOOTTIME, &uptime) == 0 &&
           status.st_mtime >= (time_t)(unix_time_ms() / 1000) - uptime.tv_sec - 1;
}

static bool has_line(FILE *file, const struct memory *memory) {
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        const char *until = procfs_after(line, NOTICE_UNTIL);
        if (until && unix_time_ms() >= strtoull(until, NULL, 10))
            return false;
        char *who = line;
        line[strcspn(line, "\n")] = '\0';
        if (is_that_memory(strsep(&who, " "), memory) && who && is_this_process(who))
            return true;
    }
    return false;
}

/* It is opened without waiting, as another user could put a pipe there. */
static bool file_covers(const char *path, bool is_vouched_for, const struct memory *memory) {
    const unsigned filled = descriptors_fill_standard();
    const int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
    FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "r");
    const bool covers = file && is_believed(file, is_vouched_for) && has_line(file, memory);
    if (file)
        fclose(file);
    else if (descriptor >= 0)
        close(descriptor);
    descriptors_clear_standard(filled);
    return covers;
}

bool notice_covers(const struct socket_paths *paths, const struct memory *memory) {
    for (unsigned i = 0; i < paths->count; i++) {
        const char *socket = paths->addresses[i].sun_path;
        const bool is_nodes = strcmp(socket, NODE_SOCKET) == 0;
        char path[sizeof paths->addresses[i].sun_path + sizeof NOTICE_ENDING];
        snprintf(path, sizeof path, "%s" NOTICE_ENDING, socket);
        if (file_covers(path, paths->is_chosen || is_nodes, memory) ||
            (is_nodes && file_covers(NODE_NOTICE, true, memory)))
            return true;
    }
    return false;
}
