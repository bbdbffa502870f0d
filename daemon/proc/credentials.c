#include "daemon/proc/credentials.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/accounts.h"
#include "common/procfs.h"
#include "daemon/proc/namespaces.h"
#include "daemon/proc/presence.h"

#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77 /* Linux 6.5 */
#endif

enum { PROC_PATH_BYTES = 48 };

int access_init(struct access *access, const struct options *options, struct error *error) {
    *access = (struct access){.serves_all_users = options->users == USERS_AUTO
                                                      ? geteuid() == 0
                                                      : options->users == USERS_ALL};
    const int r = options->admin_group[0]
                      ? group_find(options->admin_group, &access->admin_group, error)
                      : -EINVAL;
    access->has_admin_group = r == 0;
    return r == -ENOMEM ? r : 0;
}

bool access_admits(const struct access *access, const struct identity *identity) {
    return access->serves_all_users || identity->is_superuser || identity->uid == geteuid();
}

static int open_pidfd(int socket, pid_t pid, int *pidfd) {
    /* The socket's own pidfd cannot name another process that has since been given the pid. */
    socklen_t size = sizeof *pidfd;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERPIDFD, pidfd, &size) == 0)
        return 0;
    *pidfd = errno == ENOPROTOOPT && pid ? (int)syscall(SYS_pidfd_open, pid, 0) : -1;
    return *pidfd >= 0 || !pid || errno == ENOSYS || errno == EPERM ? 0 : -errno;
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

static int describe(int socket, const struct ucred *peer, pid_t proc_pid,
                    struct identity **identity) {
    gid_t *groups;
    size_t group_count = 0;
    const int r = read_groups(socket, &groups, &group_count);
    char path[PROC_PATH_BYTES];
    snprintf(path, sizeof path, "/proc/%d/cgroup", proc_pid);
    char *cgroup = procfs_cgroup(path);
    /* For want of memory or descriptors, no process may pass as being in no cgroup. */
    *identity = r < 0 || (!cgroup && procfs_shortage())
                    ? NULL
                    : identity_new(peer->uid, peer->gid, groups, group_count, cgroup ? cgroup : "");
    free(cgroup);
    free(groups);
    return r < 0 ? r : *identity ? 0 : -ENOMEM;
}

/* Containers have the node's uids, and most images run as root or as a system account, whose number
 * may be the daemon's. So outside our namespace these two uids prove nothing, and are squashed. A
 * person's own daemon is different: there its uid is that person, in any namespace. */
static void assign_rights(struct identity *identity, const struct access *access) {
    const bool is_here = identity->pid_namespace == NAMESPACE_OURS;
    const bool is_root = identity->uid == 0, is_daemons = identity->uid == geteuid();
    identity->is_like_daemon = is_here && is_daemons;
    identity->is_superuser = is_here && (is_root || is_daemons);
    identity->is_admin =
        identity->is_superuser ||
        (access->has_admin_group && identity_in_group(identity, access->admin_group));
    if (!is_here && is_root)
        identity->principal = PRINCIPAL_SQUASHED_ROOT;
    else if (!is_here && is_daemons && access->serves_all_users)
        identity->principal = PRINCIPAL_SQUASHED_DAEMON;
}

int credentials_read(int socket, const struct access *access, struct identity **found, int *pidfd) {
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
        return -errno;
    struct identity *identity = NULL;
    int r = open_pidfd(socket, peer.pid, pidfd);
    const pid_t proc_pid = r < 0 ? r : namespace_proc_pid(peer.pid, *pidfd);
    r = proc_pid < 0 ? proc_pid : describe(socket, &peer, proc_pid, &identity);
    if (r == 0 && (r = namespace_find(identity, proc_pid, *pidfd)) == 0) {
        identity->pid = (uint32_t)peer.pid;
        identity->start_time = proc_pid == peer.pid ? presence_start_time(proc_pid) : 0;
        assign_rights(identity, access);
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
