/* After a sticky error CUDA is useless until the process ends, so the daemon replaces itself. */
#pragma once

#include "daemon/server/listener.h"
#include "daemon/systemd/store.h"

/* Keeps the pid, the published buffers and a socket of systemd's. Exits if it cannot, which leaves
 * it to systemd. */
_Noreturn void restart_daemon(char **argv, struct store *store, struct listener *listener,
                              uint64_t uptime_ms);
