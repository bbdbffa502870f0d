/* What the process knows of its daemon, and sending to it. */
#pragma once

#include <pthread.h>

#include "client/src/backing/mapping.h"
#include "client/src/base/deadline.h"
#include "client/src/base/name.h"
#include "proto/dial.h"
#include "proto/jobs.h"
#include "proto/page.h"

/* A message that waits for its answer. */
struct call {
    struct list link;
    uint64_t id;
    struct memory *memory;     /* of a lease, or of a buffer to open */
    Wire__Transport transport; /* of a lease */
    uint64_t page_count;       /* that a lease asks for, or 0 */
    const char *name;          /* of a buffer to open */
    bool has_own_mapping;      /* likewise */
    struct deadline *deadline; /* NULL if it cannot be cancelled */
    bool done;
    Wire__Message *answer;   /* NULL if the session has ended */
    struct mapping *mapping; /* of a grant; further pages hang on its queue_link */
    int *descriptor;         /* NULL, or where the answer's goes */
    /* For the reader, with the lock held: takes what it needs of a buffer's description, and
     * returns false if the session must end. */
    bool (*on_buffer)(struct call *call, const Wire__Buffer *answer, int *descriptor);
    struct buffer *buffer; /* that it is about, or that it has opened */
};

/* The memories in which a limit covers the process, as a daemon last said. */
struct credits {
    bool are_known;
    unsigned count;
    struct credit {
        Wire__Kind kind;
        uint8_t uuid[WIRE_UUID_BYTES];
        uint64_t bytes;
    } entries[MEMORIES_MAX];
};

struct spawning {
    uint64_t not_before_ms, pause_ms;
    bool has_failed;
    struct error why_not;
};

/* With send_lock held, which keeps what it lists from being deleted: tells a new session what the
 * process still has open. */
typedef void (*session_greeter)(uint64_t session);

struct connection {
    session_greeter greet;
    pthread_mutex_t spawn_lock; /* for `spawning`; only the lock is taken under it */
    struct spawning spawning;
    pthread_mutex_t send_lock;

    /* The rest is under the lock. */
    struct memory *memories[MEMORIES_MAX];
    unsigned memory_count;
    bool has_reader;
    pthread_cond_t dial_wanted, dial_done;

    /* The session. Its number changes when it ends, which outdates all that belonged to it. */
    bool connected, dial_was_slow, had_service;
    uint64_t session, instance, last_call_id;
    uint64_t dials_wanted, dials_started, dials_finished;
    struct socket_paths paths;
    struct jobs jobs;
    struct process_name name;
    struct dial dial;
    uint64_t admitted_in[GPU_DEVICES_MAX]; /* the last session that was shown each GPU's nodes */
    struct error why_not;                  /* of the last failure to connect */
    struct list calls;
    struct credits credits; /* they outlast the session */

    struct page *page; /* at one address for good; each session's page is moved there */
    const struct memory *counted[PAGE_COUNTERS_MAX]; /* what each is about, or NULL */
    bool has_summary;
    struct page_figures summaries[MEMORIES_MAX]; /* in the order of `memories` */
    uint64_t hello_ms;                           /* of the page's session */
    _Atomic uint64_t used_ms; /* see activity.h; or 0. It may be read without the lock. */
};

extern struct connection connection;

/* Also for a forked child, which keeps the memories. */
void connection_init(session_greeter greet);
/* With the lock held: the socket of that session, or -1. It stays open while send_lock or the lock
 * is held. */
int connection_socket(uint64_t session);
/* Sends in that session or not at all. A failure ends the session. */
void session_send(uint64_t session, const Wire__Message *message);
/* The same, for whoever holds send_lock. */
void session_send_locked(uint64_t session, const Wire__Message *message);

static inline bool mapping_is_current(const struct mapping *mapping) {
    return !mapping->is_local && mapping->session == connection.session;
}

/* What the process allocated itself is freed, never released. */
static inline bool mapping_is_releasable(const struct mapping *mapping) {
    return mapping_is_current(mapping) && mapping->transport != WIRE__TRANSPORT__TRANSPORT_LOCAL;
}

/* Whether a daemon would now serve this memory, and this segment is not from its session. */
bool mapping_is_outdated(const struct mapping *mapping);
