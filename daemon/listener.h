/* The listening socket and its file. */
#pragma once

#include <stdbool.h>
#include <sys/un.h>

#include "common/error.h"

struct listener {
    struct sockaddr_un address;
    char lock_path[sizeof(struct sockaddr_un) + 8];
    int socket, lock;
};

/* Takes over a stale socket, but not a live one (-EADDRINUSE), and never removes another kind of
 * file. Unless it `is_for_all`, only the daemon's own user can connect. */
int listener_open(struct listener *listener, const struct sockaddr_un *address, bool is_for_all,
                  struct error *error);
void listener_close(struct listener *listener);
