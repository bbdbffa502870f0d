/* Keeps the daemon's last descriptors for what matters most. Any thread may call these. */
#pragma once

#include <stdbool.h>

#define NO_DESCRIPTORS                                                                             \
    "the daemon has no file descriptor left; raise its RLIMIT_NOFILE (LimitNOFILE= in its unit, "  \
    "or ulimit -Hn)"

/* Each stops before the next does. */
enum descriptor_use {
    FOR_CACHE,
    FOR_MEMORY,   /* segments and buffers */
    FOR_CLIENT,   /* a process that holds memory, or a job */
    FOR_OPERATOR, /* any other session */
    FOR_ADMIN,    /* what is left then is for moments, as when a file is read */
};

/* Raises the limit as far as it goes, and returns it. */
unsigned descriptors_raise_limit(void);
unsigned descriptors_limit(void);
bool descriptors_are_left(enum descriptor_use use);
/* Whether there are none for the cache. It is cheap unless the call above has lately seen that. */
bool descriptors_are_short(void);
