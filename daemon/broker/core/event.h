/* What has happened lately, kept so that an operator can ask why a job failed. */
#pragma once

#include <stdint.h>

#include "daemon/broker/core/identity.h"
#include "daemon/state.pb-c.h"

struct account;
struct broker;
struct client;

enum event_kind {
    EVENT_REFUSAL,
    EVENT_WAIT,
    EVENT_RECLAIM,
    EVENT_STALL,
    EVENT_EVICTION,
    EVENT_DEATH,
    EVENT_SLEEP,
    EVENT_KINDS,
};

/* A kind and a reason. event.c has their names, and docs/gpucachectl.md their meanings. */
enum cause {
    REFUSAL_FULL,
    REFUSAL_RESERVED,
    REFUSAL_DRIVER_FULL,
    REFUSAL_LIMIT,
    REFUSAL_TOO_LARGE,
    REFUSAL_TIMEOUT,
    REFUSAL_DEADLOCK,
    REFUSAL_TOO_MANY,
    REFUSAL_ERROR,
    WAIT_BEGAN,
    WAIT_GRANTED,
    WAIT_CANCELLED,
    RECLAIM_REQUEST,
    RECLAIM_HEADROOM,
    RECLAIM_LIMIT,
    RECLAIM_TRIM,
    STALL_RECLAIM,
    STALL_UNMAP,
    EVICTION_FULL,
    DEATH_EXIT,
    DEATH_ABRUPT,
    SLEEP_IDLE,
    SLEEP_TURN,
    SLEEP_COMMAND,
    SLEEP_REFUSED,
    SLEEP_WOKE,
    MEMORY_CAUSES,
    REFUSAL_SESSION = MEMORY_CAUSES, /* it is about no memory */
    CAUSES,
};

enum { EVENTS_MAX = 256 }; /* of each kind, so that a frequent kind pushes out no rare one */

/* Apart from its event, so that choosing one to drop reads little. */
struct event_place {
    uint32_t uid, principal, pid;
    uint16_t of_user, of_process; /* how many events of the ring they have */
    struct recorded_event *event;
};

struct event_log {
    uint64_t id; /* the instance of the daemon that began it */
    uint64_t sequence, refused_sessions;
    struct event_ring {
        uint64_t total;
        unsigned count;
        struct event_place places[EVENTS_MAX]; /* oldest first */
    } rings[EVENT_KINDS];
};

/* The texts are copied. */
struct event_details {
    enum cause cause;
    uint64_t size, duration_ms;
    const char *detail;       /* for its user: it names no process of another */
    const char *admin_detail; /* NULL if it is the same */
};

/* Without host memory an event counts as dropped. `memory` may be NULL for REFUSAL_SESSION. */
struct memory;
void event_add(struct broker *broker, struct memory *memory, const struct identity *who,
               const char *name, struct event_details what);
void event_of_account(const struct account *account, struct event_details what);
/* In the order of their recording. One of a kind that this release does not know is left out. */
int event_recall(struct broker *broker, const State__Event *event);
int events_send(const struct client *asker, uint64_t request_id, const Wire__GetEvents *request);
void events_forget(struct event_log *log);
