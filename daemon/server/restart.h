/* After a sticky error or a failed start CUDA is useless until the process ends, so the daemon
 * replaces itself. */
#pragma once

#include "daemon/server/setup.h"

#define BEQUEATHED_SETTINGS                                                                        \
    "settings" /* the name of a descriptor with the file that was in force */

/* Keeps the pid, the socket, the published buffers and the settings. Exits if it cannot, which
 * leaves it to systemd. */
_Noreturn void restart_daemon(struct server_setup *setup, uint64_t pause_ms);
