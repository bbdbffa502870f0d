/* Where the daemon's socket and its settings are. */
#pragma once

#include <stdbool.h>
#include <sys/un.h>

#include "common/error.h"

/* Of the daemon for all users. Only root can make its folder. */
#define NODE_SOCKET "/run/gpucached/gpucached.sock"
#define DEFAULT_CONFIG "/etc/gpucache/gpucached.conf"

struct socket_paths {
    struct sockaddr_un addresses[4];
    unsigned count;
    bool is_chosen; /* by the user, who so vouches for whoever listens there */
};

/* `chosen` alone if it is not NULL; else GPUCACHE_SOCKET alone if that is set; else the user's own
 * daemon, or under Slurm the job's, and then the node's. A user's daemon listens on the first, and
 * the node's on the last. Returns 0 or -EINVAL. */
int socket_paths_find(struct socket_paths *paths, const char *chosen, struct error *error);
/* Whether it is the place of a daemon that the system runs, for all users or for one. */
bool socket_is_of_service(const char *path);
/* Makes the socket's folder if need be, and checks that no other user owns it. Returns 0 or a
 * negative errno value. */
int socket_make_folder(struct sockaddr_un address, bool is_for_all, struct error *error);
/* Returns 0 or -ENAMETOOLONG. */
int socket_make_absolute(struct sockaddr_un *address, struct error *error);
