/* Where the daemon's socket is. */
#pragma once

#include <sys/un.h>

#include "common/error.h"

struct socket_paths {
    struct sockaddr_un addresses[4];
    unsigned count;
};

/* `chosen` alone if it is not NULL; else GPUCACHE_SOCKET alone if that is set; else the user's own
 * daemon, and then the node's. A daemon listens on the first. Returns 0 or -EINVAL. */
int socket_paths_find(struct socket_paths *paths, const char *chosen, struct error *error);
