/* Whether a process that an earlier daemon knew still runs. */
#pragma once

#include <sys/types.h>

#include "daemon/broker/broker.h"

/* In the kernel's ticks since the boot; 0 if it cannot be read. */
uint64_t presence_start_time(pid_t pid);
/* As broker_host.look_for. */
enum presence presence_of(void *unused, const struct identity *identity, bool is_holder);
