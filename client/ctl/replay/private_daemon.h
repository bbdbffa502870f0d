/* A gpucached that serves host memory to one replay, and knows nothing of the node's settings. Its
 * segments are never touched, so they take no RAM. Those that return an int give an exit_status. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "common/error.h"

struct private_daemon {
    const char *socket;
    pid_t pid;
};

/* `max_cached_bytes` may be 0. Whatever it returns, private_daemon_stop() must follow. The daemon
 * also dies with the calling thread. */
int private_daemon_start(struct private_daemon *daemon, const char *socket, uint64_t capacity,
                         uint64_t max_cached_bytes, struct error *error);
/* Sets what its clients may hold together. */
int private_daemon_limit(const struct private_daemon *daemon, uint64_t bytes, struct error *error);
void private_daemon_stop(struct private_daemon *daemon);
