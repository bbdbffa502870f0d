/* The processes at the other end: who they are, their sessions and their deaths. */
#pragma once

#include <uv.h>

#include "common/map.h"
#include "daemon/broker/broker.h"
#include "daemon/proc/credentials.h"

/* The second is for each user other than root and the daemon's, so that none can shut others out.
 */
enum { SESSIONS_MAX = 8192, USER_SESSIONS_MAX = 2048 };

struct peers {
    uv_loop_t *loop;
    struct broker *broker;
    const struct access *access;
    struct map processes;    /* by uid, pid and token */
    struct map users;        /* by uid */
    uint64_t quiet_until_ms; /* `logged` counts the lines about ended sessions until then */
    unsigned logged;
    struct list sessions;
    struct list greeting; /* the sessions that have not said hello, oldest first */
    unsigned session_count;
};

void peers_init(struct peers *peers, uv_loop_t *loop, struct broker *broker,
                const struct access *access);
/* Owns `socket`. */
void peers_accept(struct peers *peers, int socket);
/* Ends the sessions that stay silent. Returns when to call it again, or TIME_NEVER. */
uint64_t peers_expire(struct peers *peers);
void peers_end_sessions(struct peers *peers);

/* Has the session answered by the next call below. */
void peers_await_reload(void *session, uint64_t request_id);
void peers_answer_reloads(struct peers *peers, int result, const char *report);

/* For broker_host. */
void peers_send(void *session, const Wire__Message *message, int descriptor);
void peers_forget(void *process);
