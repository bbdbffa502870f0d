/* Which daemon a program would reach, and what is wrong with each place where it finds none. */
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/ctl/control.h"
#include "client/ctl/doctor/doctor.h"
#include "common/accounts.h"

#define START_ONE                                                                                  \
    "start gpucached (systemctl start gpucached, or gpucached &), or name its socket in "          \
    "GPUCACHE_SOCKET; in a container, mount the socket's folder"

#define ASK_THE_DAEMON "read the daemon's log; if ps shows it stopped, resume it (kill -CONT)"

static void explain_forbidden(struct examination *exam, const char *path) {
    struct stat status;
    if (stat(path, &status) < 0)
        fail(find(exam, "socket", path, "%s may not enter its folder", user_name(geteuid()).text),
             STATUS_NOT_PERMITTED,
             "start your own gpucached, or have the folders above it opened (chmod a+x)");
    else
        fail(find(exam, "socket", path, "it has mode %04o and belongs to %s, and this is %s",
                  status.st_mode & 0777, user_name(status.st_uid).text, user_name(geteuid()).text),
             STATUS_NOT_PERMITTED, "start your own gpucached, or have users=all set in that one");
}

static void explain(struct examination *exam, const char *path, int code, const struct error *why) {
    struct stat status;
    if (code == -EACCES)
        explain_forbidden(exam, path);
    else if (code == -ENOENT || code == -ENOTDIR)
        skip(find(exam, "socket", path, "there is none"));
    else if (code == -ECONNREFUSED && stat(path, &status) == 0 && !S_ISSOCK(status.st_mode))
        fail(find(exam, "socket", path, "it is not a socket"), STATUS_NO_DAEMON,
             "name the daemon's socket itself, such as " NODE_SOCKET);
    else if (code == -ECONNREFUSED)
        fail(find(exam, "socket", path, "nobody listens: its daemon has died"), STATUS_NO_DAEMON,
             "start gpucached again, which replaces it; its log says why it died");
    else if (code < 0)
        fail(find(exam, "socket", path, "cannot connect: %s", strerror(-code)), STATUS_NO_DAEMON,
             ASK_THE_DAEMON);
    else
        fail(find(exam, "socket", path, "%s", why->text), STATUS_NO_DAEMON, ASK_THE_DAEMON);
}

static void check_folder(struct examination *exam, struct sockaddr_un address) {
    const char *folder = dirname(address.sun_path);
    struct stat status;
    if (stat(folder, &status) == 0 && status.st_mode & S_IWOTH && !(status.st_mode & S_ISVTX))
        warn(find(exam, "permissions", folder,
                  "any user can replace the socket, and then read the memory of its clients"),
             "chmod o-w %s", folder);
}

bool check_sockets(struct examination *exam, const struct socket_paths *paths, struct dial *dial) {
    const size_t first = exam->count;
    for (unsigned i = 0; i < paths->count; i++) {
        const struct socket_paths one = {{paths->addresses[i]}, 1, paths->is_chosen};
        const char *path = paths->addresses[i].sun_path;
        struct error why;
        if (control_open(dial, &one, &why) != STATUS_OK) {
            explain(exam, path, dial->connect_result, &why);
            continue;
        }
        /* Programs get past the places before it too. */
        for (struct finding *f = exam->findings + first; f < exam->findings + exam->count; f++)
            f->verdict = f->verdict == VERDICT_FAILED ? VERDICT_WARNING : f->verdict;
        exam->socket = dial->path = path;
        exam->welcome = dial->welcome->welcome;
        find(exam, "socket", path, "a daemon answers");
        check_folder(exam, paths->addresses[i]);
        return true;
    }
    for (size_t i = first; i < exam->count; i++)
        if (exam->findings[i].verdict == VERDICT_FAILED)
            return false;
    fail(find(exam, "daemon", "", "none runs; under daemon=auto, programs share nothing"),
         STATUS_NO_DAEMON, START_ONE);
    return false;
}
