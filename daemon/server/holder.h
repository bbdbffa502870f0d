/* gpucached --hold: keeps a daemon's named buffers where systemd does not, as between two pods.
 *
 * It serves one daemon at a time. It first sends what it has, then READY=1, and from then on obeys
 * FDSTORE and FDSTOREREMOVE. What a dead daemon had sent is read before the next one is served. */
#pragma once

#include "common/error.h"

/* Returns only if it cannot start. SIGTERM and SIGINT end the process, and so free the buffers. */
int holder_run(const char *path, struct error *error);
