#include "common/paths.h"

#include <errno.h>
#include <pwd.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/text.h"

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

    const char *runtime_dir = nonempty_variable("XDG_RUNTIME_DIR");
    if (runtime_dir)
        add_path(paths, "%s/gpucache/gpucached.sock", runtime_dir);
    add_path(paths, "/tmp/gpucache-%u/gpucached.sock", geteuid());

    struct passwd account, *found = NULL;
    char strings[4096];
    getpwuid_r(geteuid(), &account, strings, sizeof strings, &found);
    if (found)
        add_path(paths, "/run/gpucache/%s/gpucached.sock", found->pw_name);
    add_path(paths, NODE_SOCKET);
    return 0;
}
