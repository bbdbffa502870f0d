/* The listening socket and its file. */
#pragma once

#include <stdbool.h>
#include <sys/un.h>

#include "common/error.h"
#include "daemon/systemd/handover.h"

struct listener {
    struct sockaddr_un address;
    char lock_path[sizeof(struct sockaddr_un) + 8];
    int socket, lock;
    unsigned
        inherited;  /* how many sockets the daemon was started with; their files are not its own */
    bool was_stale; /* a daemon that did not stop cleanly had left the socket */
};
#define LISTENER_INIT                                                                              \
    { .socket = -1, .lock = -1 }

/* Owns a descriptor that this process was started with, if it is a socket or its lock. */
bool listener_take(struct listener *listener, const char *name, int descriptor);
/* In place of listener_open(), if a socket was inherited. */
int listener_adopt(struct listener *listener, struct error *error);

/* Takes over a stale socket, but not a live one (-EADDRINUSE), and never removes another kind of
 * file. Unless it `is_for_all`, only the daemon's own user can connect. It keeps the socket
 * of the daemon's last image, with the clients that wait there, if that has the address. */
int listener_open(struct listener *listener, const struct sockaddr_un *address, int type,
                  bool is_for_all, struct error *error);
void listener_bequeath(struct listener *listener, struct handover *handover);
void listener_close(struct listener *listener);
