/* Follows what the daemon has reserved in the memory of a replay, for all its clients. */
#pragma once

#include <sys/types.h>

#include "client/ctl/replay/player.h"

/* All sizes are 0 for a replay without a daemon. */
struct gauge {
    const char *socket;
    bool is_local;
    uint64_t capacity;
    uint64_t peak;                    /* since the start */
    uint64_t recent_peak;             /* between the last two calls */
    uint64_t reserved, lifetime_peak; /* as last read */
    char memory[32];                  /* the daemon's name for it */
};

/* `pid` is a process of the replay, and the totals are its own. */
void gauge_start(struct gauge *gauge, const char *socket, pid_t pid,
                 const struct player_totals *totals);
/* After that process has run. It asks the daemon only if the process's segments have changed. */
void gauge_follow(struct gauge *gauge, pid_t pid, const struct player_totals *before,
                  const struct player_totals *after);
