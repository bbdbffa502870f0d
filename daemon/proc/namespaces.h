/* Which PID namespace a client is in. */
#pragma once

#include <sys/types.h>

#include "daemon/broker/core/identity.h"

/* Where a process is in /proc, which need not be of the daemon's own namespace; 0 if it is not
 * there. `pid` is the socket's, and `pidfd` may be -1. Returns that, or -ENOMEM. */
pid_t namespace_proc_pid(pid_t pid, int pidfd);
/* Sets the identity's pid_namespace and its pin. Returns 0 or -ENOMEM. */
int namespace_find(struct identity *identity, pid_t proc_pid, int pidfd);
