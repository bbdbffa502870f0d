/* Getting a session in which the daemon serves a memory. */
#pragma once

#include "client/src/backing/memory.h"
#include "client/src/base/deadline.h"
#include "common/options.h"

/* What a request needs to know of the session and a memory, read at one instant. */
struct terms {
    uint64_t session, timeout_ms;
    uint32_t index, transports, failed_transports;
    char transport_note[512];
};

/* How hard to try for a session. */
enum effort {
    EFFORT_INSIST = 1, /* waits even for a daemon that was slow before */
    EFFORT_SPAWN = 2,
    EFFORT_AT_EXIT = 4, /* an exit handler may use the session, if there is one */
};

static inline unsigned effort_of(enum daemon_mode mode) {
    return mode == DAEMON_REQUIRE ? EFFORT_INSIST : mode == DAEMON_SPAWN ? EFFORT_SPAWN : 0;
}

/* Returns 0 or -ENOTCONN. */
int session_connect(unsigned effort, struct error *error);
/* The same, and -ENOTCONN too if the daemon does not serve the memory. */
int session_reach(const struct memory *memory, unsigned effort, struct terms *terms,
                  struct error *error);
/* After a loss, waits at most `limit_ms` for a new session. Returns 0, -ENOTCONN or -EINTR. */
int session_await(unsigned effort, struct deadline *deadline, uint64_t limit_ms,
                  struct error *error);
