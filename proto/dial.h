/* Finds the daemon, connects and exchanges HELLO and WELCOME. */
#pragma once

#include "common/error.h"
#include "common/paths.h"
#include "proto/wire.h"

enum { DIAL_TIMEOUT_MS = 3000 }; /* for the welcome, and for each later send */

struct dial {
    int socket; /* blocking and close-on-exec, or -1 */
    struct wire_reader reader;
    Wire__Message *welcome;
    int page_descriptor; /* or -1 */
    int connect_result;  /* at the last path tried: 0 or a negative errno value */
    const char *path;    /* the one that answered */
};

/* Tries each path in turn. Returns 0, or -ENODEV with the reason and the fix in `error`. The caller
 * fills in hello's control, token and name. */
int dial_open(struct dial *dial, const struct socket_paths *paths, Wire__Hello *hello,
              struct error *error);
void dial_close(struct dial *dial);
