/* After a sticky error CUDA is useless until the process ends, so the daemon replaces itself. */
#pragma once

#include "daemon/store.h"

/* Keeps the pid and the published buffers. Exits if it cannot, which leaves it to systemd. */
_Noreturn void restart_daemon(char **argv, struct store *store, uint64_t uptime_ms);
