#include "common/paths.h"

#include <errno.h>
#include <libgen.h>
#include <pwd.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/text.h"

#define USER_SERVICES "/run/gpucache/"

enum { JOB_DIGITS_MAX = 20 };

PRINTF_LIKE(2) static bool add_path(struct socket_paths *paths, const char *format, ...) {
    struct sockaddr_un *address = &paths->addresses[paths->count];
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(address->sun_path, sizeof address->sun_path, format, arguments);
    va_end(arguments);
    const bool fits = length > 0 && (size_t)length < sizeof address->sun_path;
    paths->count += fits;
    return fits;
}

static const char *nonempty_variable(const char *name) {
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

/* A Slurm job has its own devices, and its processes are killed together, so it shares no daemon
 * with the user's other jobs. Its XDG_RUNTIME_DIR is that of a login, which may end at any time. */
static void add_own_paths(struct socket_paths *paths) {
    const char *job = nonempty_variable("SLURM_JOB_ID");
    if (job && !job[strspn(job, "0123456789")] && strlen(job) <= JOB_DIGITS_MAX) {
        add_path(paths, "/tmp/gpucache-%u/job-%s.sock", geteuid(), job);
        return;
    }
    const char *runtime_dir = nonempty_variable("XDG_RUNTIME_DIR");
    if (runtime_dir)
        add_path(paths, "%s/gpucache/gpucached.sock", runtime_dir);
    add_path(paths, "/tmp/gpucache-%u/gpucached.sock", geteuid());
}

int socket_paths_find(struct socket_paths *paths, const char *chosen, struct error *error) {
    paths->count = 0;
    if (!chosen)
        chosen = nonempty_variable("GPUCACHE_SOCKET");
    paths->is_chosen = chosen;
    if (chosen) {
        if (add_path(paths, "%s", chosen))
            return 0;
        return error_set(error, -EINVAL, "the socket path \"%s\" must have 1 to %zu bytes",
                         CLEAN(chosen), sizeof paths->addresses[0].sun_path - 1);
    }

    add_own_paths(paths);
    struct passwd account, *found = NULL;
    char strings[4096];
    getpwuid_r(geteuid(), &account, strings, sizeof strings, &found);
    if (found)
        add_path(paths, USER_SERVICES "%s/gpucached.sock", found->pw_name);
    add_path(paths, NODE_SOCKET);
    return 0;
}

bool socket_is_of_service(const char *path) {
    return strcmp(path, NODE_SOCKET) == 0 ||
           strncmp(path, USER_SERVICES, strlen(USER_SERVICES)) == 0;
}

int socket_make_folder(struct sockaddr_un address, bool is_for_all, struct error *error) {
    const char *folder = dirname(address.sun_path);
    struct stat status;
    const bool is_new = mkdir(folder, 0700) == 0;
    if ((!is_new && errno != EEXIST) || (is_new && is_for_all && chmod(folder, 0755) < 0) ||
        stat(folder, &status) < 0)
        return error_set(
            error, -errno,
            "cannot make the folder %s: %s; choose another place with --socket or GPUCACHE_SOCKET",
            folder, strerror(errno));
    /* A folder's owner could replace the socket. */
    if (status.st_uid != geteuid() && status.st_uid != 0)
        return error_set(
            error, -EPERM,
            "%s belongs to uid %u; choose a folder of your own with --socket or GPUCACHE_SOCKET",
            folder, status.st_uid);
    return 0;
}

int socket_make_absolute(struct sockaddr_un *address, struct error *error) {
    if (address->sun_path[0] == '/')
        return 0;
    struct socket_paths made = {0};
    char folder[sizeof address->sun_path];
    if (!getcwd(folder, sizeof folder) || !add_path(&made, "%s/%s", folder, address->sun_path))
        return error_set(error, -ENAMETOOLONG,
                         "the full path of %s is too long for a socket; choose a shorter one",
                         CLEAN(address->sun_path));
    *address = made.addresses[0];
    return 0;
}
