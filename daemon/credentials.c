#include "daemon/credentials.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/accounts.h"

#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77 /* Linux 6.5 */
#endif

enum { PROC_PATH_BYTES = 48 };

/* What stands for a PID namespace. Real ones are inode numbers, which lie between the two. */
#define NAMESPACE_OURS 0
#define NAMESPACE_UNKNOWN_FIRST ((uint64_t)1 << 63)

int access_init(struct access *access, const struct options *options, struct error *error) {
    *access = (struct access){.serves_all_users = options->users == USERS_AUTO
                                                      ? geteuid() == 0
                                                      : options->users == USERS_ALL,
                              .has_admin_group = options->admin_group[0] != '\0'};
    const int r =
        access->has_admin_group ? group_find(options->admin_group, &access->admin_group, error) : 0;
    return r < 0 ? error_prefix(error, r, "admin_group: ") : 0;
}

bool uid_is_superuser(uid_t uid) {
    return uid == 0 || uid == geteuid();
}

static int open_pidfd(int socket, pid_t pid, int *pidfd) {
    /* The socket's own pidfd cannot name another process that has since been given the pid. */
    socklen_t size = sizeof *pidfd;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERPIDFD, pidfd, &size) == 0)
        return 0;
    *pidfd = errno == ENOPROTOOPT && pid ? (int)syscall(SYS_pidfd_open, pid, 0) : -1;
    return *pidfd >= 0 || !pid || errno == ENOSYS || errno == EPERM ? 0 : -errno;
}

/* The rest of the first line of /proc/PID/`file` that `choose` accepts, for free(); or NULL. */
static char *read_proc_line(pid_t pid, const char *file, const char *(*choose)(const char *line)) {
    char path[PROC_PATH_BYTES], *line = NULL;
    snprintf(path, sizeof path, "/proc/%d/%s", pid, file);
    FILE *stream = fopen(path, "re");
    const char *rest = NULL;
    for (size_t size = 0; stream && !rest && getline(&line, &size, stream) > 0;)
        rest = choose(line);
    if (stream)
        fclose(stream);
    if (!rest) {
        free(line);
        return NULL;
    }
    memmove(line, rest, strlen(rest) + 1);
    line[strcspn(line, "\n")] = '\0';
    return line;
}

static const char *after(const char *line, const char *prefix) {
    return strncmp(line, prefix, strlen(prefix)) == 0 ? line + strlen(prefix) : NULL;
}

static const char *choose_pids(const char *line) {
    return after(line, "NSpid:\t");
}

/* Version 1's memory controller comes first where it is mounted; otherwise the unified tree. */
static const char *choose_cgroup(const char *line) {
    const char *controllers = line + strspn(line, "0123456789"), *path = after(line, "0::");
    return path ? path : after(controllers, ":memory:");
}

static bool is_in_our_proc(pid_t pid) {
    char *pids = read_proc_line(pid, "status", choose_pids);
    const bool has_one_pid = pids && !strchr(pids, '\t');
    free(pids);
    return has_one_pid;
}

/* Only those who may trace a process can see which namespace it is in, but all can see whether it
 * is in a nested one. One that cannot be told apart is a trust domain by itself. */
static uint64_t find_pid_namespace(pid_t pid) {
    static uint64_t unknown = NAMESPACE_UNKNOWN_FIRST;
    char path[PROC_PATH_BYTES];
    struct stat ours, theirs;
    snprintf(path, sizeof path, "/proc/%d/ns/pid", pid);
    if (stat(path, &theirs) == 0 && stat("/proc/self/ns/pid", &ours) == 0)
        return theirs.st_ino == ours.st_ino ? NAMESPACE_OURS : theirs.st_ino;
    return is_in_our_proc(pid) ? NAMESPACE_OURS : unknown++;
}

static int read_groups(int socket, gid_t **groups, size_t *count) {
    socklen_t size = 0;
    *groups = NULL;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) < 0 && errno == ERANGE) {
        if (!(*groups = malloc(size)))
            return -ENOMEM;
        if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, *groups, &size) < 0)
            return -errno;
    }
    *count = size / sizeof **groups;
    return 0;
}

static int describe(int socket, const struct ucred *peer, struct identity **identity) {
    gid_t *groups;
    size_t group_count = 0;
    const int r = read_groups(socket, &groups, &group_count);
    errno = 0;
    char *cgroup = read_proc_line(peer->pid, "cgroup", choose_cgroup);
    /* For want of memory or descriptors, no process may pass as being in no cgroup. */
    const bool is_short = !cgroup && (errno == ENOMEM || errno == EMFILE || errno == ENFILE);
    *identity = r < 0 || is_short
                    ? NULL
                    : identity_new(peer->uid, peer->gid, groups, group_count, cgroup ? cgroup : "");
    free(cgroup);
    free(groups);
    return r < 0 ? r : *identity ? 0 : -ENOMEM;
}

int credentials_read(int socket, const struct access *access, struct identity **found, int *pidfd) {
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
        return -errno;
    struct identity *identity = NULL;
    int r = open_pidfd(socket, peer.pid, pidfd);
    if (r == 0 && (r = describe(socket, &peer, &identity)) == 0) {
        identity->pid = (uint32_t)peer.pid;
        identity->pid_namespace = find_pid_namespace(peer.pid);
        identity->is_like_daemon =
            peer.uid == geteuid() && identity->pid_namespace == NAMESPACE_OURS;
        identity->is_superuser = uid_is_superuser(peer.uid);
        identity->is_admin =
            identity->is_superuser ||
            (access->has_admin_group && identity_in_group(identity, access->admin_group));
        /* If it has died meanwhile, what we read may be about another that was given its pid. */
        if (poll(&(struct pollfd){.fd = *pidfd, .events = POLLIN}, 1, 0) > 0)
            r = -ESRCH;
    }
    if (r == 0) {
        *found = identity;
        return 0;
    }
    identity_drop(identity);
    if (*pidfd >= 0)
        close(*pidfd);
    return r;
}
