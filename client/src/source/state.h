/* The state that the source's parts and the keeper share.
 *
 * Locks are taken in this order: flush_lock, close_lock, peer_lock, send_lock, lock. `lock` is
 * never held across a CUDA call or a send, so the thread that reads the socket never waits for
 * either. */
#pragma once

#include "client/src/jobs.h"
#include "client/src/source/name.h"
#include "client/src/source/source.h"
#include "proto/dial.h"

enum { MEMORIES_MAX = 2 + 2 * GPU_DEVICES_MAX };

/* A message that waits for its answer. */
struct call {
    struct list link;
    uint64_t id;
    struct memory *memory;     /* of a lease, or of a buffer to open */
    Wire__Transport transport; /* of a lease */
    bool is_page;              /* it needs the descriptor even of a segment that is open */
    const char *name;          /* of a buffer to open */
    struct patience *patience; /* NULL if it cannot be cancelled */
    bool done;
    Wire__Message *answer;   /* NULL if the session has ended */
    struct mapping *mapping; /* of a grant */
    int *descriptor;         /* NULL, or where the answer's goes */
    struct buffer *buffer;   /* that it is about, or that it has opened */
};

/* What a request needs to know of the session and a memory, read at one instant. */
struct terms {
    uint64_t session, timeout_ms;
    uint32_t index, transports, failed_transports;
    char transport_note[512];
};

struct spawning {
    uint64_t not_before_ms, pause_ms;
    bool has_failed;
    struct error why_not;
};

struct source {
    pthread_mutex_t spawn_lock; /* for `spawning`; only `lock` is taken under it */
    struct spawning spawning;

    pthread_mutex_t flush_lock, close_lock, peer_lock, send_lock, lock;

    struct memory *memories[MEMORIES_MAX];
    unsigned memory_count;
    struct list mappings;
    struct map current; /* the mappings of this session, by id */
    struct list closing;
    uint64_t last_own_id;
    uint64_t peers_tried; /* the devices that were last given the imported segments */
    struct list buffers, closing_buffers;

    /* The session. Its number changes when it ends, which outdates all that belonged to it. */
    bool connected, dial_was_slow, had_service;
    uint64_t session, instance, last_call_id;
    uint64_t dials_wanted, dials_started, dials_finished;
    struct socket_paths paths;
    struct jobs jobs;
    struct process_name name;
    uint64_t survey_id; /* that the keeper is to answer, or 0 */
    struct dial dial;
    uint64_t admitted_in[GPU_DEVICES_MAX]; /* the last session that was shown each GPU's nodes */
    struct error why_not;                  /* of the last failure to connect */
    struct list calls;

    struct page *page; /* at one address for good; each session's page is moved there */
    bool counters_taken[PAGE_COUNTERS_MAX];

    bool has_reader, has_closer, has_keeper;
    pthread_cond_t dial_wanted, dial_done, answered, closer_wanted, keeper_wanted, keeper_parked;
    unsigned wakes; /* that are due when the lock is released */
    bool keeper_has_work, page_is_new, keeper_is_parked;
    uint64_t tick_ms; /* of the keeper's next sweep */
    atomic_bool exiting;
};

extern struct source source;

static inline void source_lock(void) {
    pthread_mutex_lock(&source.lock);
}

enum wake { WAKE_CALLERS = 1, WAKE_CLOSER = 2, WAKE_KEEPER = 4 };

/* With the lock held. It takes effect at the unlock: a thread woken sooner would only find the lock
 * taken, and sleep again. */
static inline void source_wake(enum wake whom) {
    source.wakes |= whom;
}

/* state.c */
void source_unlock(void);
void source_init(void);
/* Waits with the lock held. Returns false at the deadline. */
bool source_wait(pthread_cond_t *condition, uint64_t deadline_ms);
/* With the lock held: starts a thread of ours, on which no signal is delivered, unless it runs. */
int source_start_thread(bool *is_running, void *(*run)(void *), const char *name,
                        struct error *error);
_Noreturn void park_thread(void);
/* With the lock held. */
void keeper_wake(void);

/* memory.c, with the lock held: finds the memory in the daemon's list. */
void memory_match(struct memory *memory);
/* Why a daemon that has the memory does not serve it to this process, or "". */
const char *memory_denial(const struct memory *memory);

/* mapping.c. The first five need the lock. */
struct mapping *mapping_at(const struct list *mappings, const void *address);
struct mapping *mapping_new(struct memory *memory, uint64_t size);
void mapping_delete(struct mapping *mapping);
void mapping_queue_outgoing(struct mapping *mapping);
void mapping_queue_closing(struct mapping *mapping);
/* `grant` is NULL for a local segment. Returns 0, -ENOMEM or -EIO. */
int mapping_open(struct mapping *mapping, const Wire__Grant *grant, const struct page_order *page,
                 struct error *error);
/* Takes the lock, and closes the descriptor. */
void mapping_set_address(struct mapping *mapping, void *address);
int gpu_call_failed(const char *call, uint64_t size, int status, struct error *error);
/* Forgets one of the local transport that could not be opened, and tells the daemon. */
void mapping_discard(struct mapping *mapping);
/* Maps the allocation behind a vmm descriptor, which stays open. Returns as mapping_open() does. */
int descriptor_map_on_device(void **address, int descriptor, uint64_t size, int device,
                             struct error *error);
/* A writable mapping that a forked child does not get, as it could write to a segment since leased
 * to another process. It needs the lock, so that no fork comes before the advice. NULL sets errno.
 */
void *map_unforked(void *address, uint64_t size, int flags, int descriptor);
/* For an mmap() that has failed with `cause`, or EBADF for a descriptor that did not arrive. */
int descriptor_cannot_be_mapped(uint64_t size, int cause, struct error *error);
/* With the lock held, so that a fork sees it open or gone. It may be -1. */
void descriptor_close(int *descriptor);
/* Counts a failure to close. Its cause may pass, as an unannounced capture does, or last. */
bool close_may_be_retried(unsigned *failures, uint64_t size);
/* Closes what is queued. Returns false if a capture or a failure holds some of it back. */
bool mappings_close_queued(void);
void *closer_run(void *unused);

static inline bool mapping_is_current(const struct mapping *mapping) {
    return !mapping->is_local && mapping->session == source.session;
}

/* What the process allocated itself is freed, never released. */
static inline bool mapping_is_releasable(const struct mapping *mapping) {
    return mapping_is_current(mapping) && mapping->transport != WIRE__TRANSPORT__TRANSPORT_LOCAL;
}

/* range.c. The first returns as mapping_open() does, and the second is nonzero if the page stays.
 */
int range_place(struct mapping *mapping, struct range *range, uintptr_t address,
                struct error *error);
int range_vacate(struct mapping *mapping);

/* peers.c. The first needs no lock, and the second returns 0 or a CUDA error. */
void mapping_open_on_peers(struct mapping *mapping);
int mapping_close_on_peers(struct mapping *mapping);

/* lease.c */
/* Returns 0 or -ENODEV. */
int transport_choose(const struct memory *memory, enum transport option, bool is_paged,
                     const struct terms *terms, Wire__Transport *chosen, struct error *error);
/* Also returns -ENOTCONN if no daemon serves the memory, and -ECONNRESET if it was lost meanwhile.
 */
int lease_segment(const struct order *order, struct mapping **mapping, struct error *error);

/* admission.c. The first needs the lock, and the last send_lock. */
bool admission_is_needed(const struct memory *memory);
void admission_seek(uint64_t session, const struct memory *memory);
void admission_seek_locked(uint64_t session, const struct memory *memory);

/* giveback.c: sends a GiveBack, and waits for its answer. */
void give_back_cached(const struct memory *memory, uint64_t wait_ms, bool is_last);

/* kept.c, with send_lock held, which keeps what it lists from being deleted. */
void kept_send(uint64_t session);

/* room.c */
/* Returns -ENOTCONN if no daemon serves the memory. `with_context` has the daemon make its context
 * first, so that the driver no longer counts that memory as free. */
int source_ask_for_room(const struct memory *memory, enum daemon_mode mode, bool with_context,
                        Wire__Room *room, struct error *error);
/* The part of it that a GPU's driver could supply too. */
uint64_t room_on_device(const struct memory *memory, const Wire__Room *room);

/* session.c */
/* How hard to try for a session. */
enum effort {
    EFFORT_INSIST = 1, /* waits even for a daemon that was slow before */
    EFFORT_SPAWN = 2,
};

static inline unsigned effort_of(enum daemon_mode mode) {
    return mode == DAEMON_REQUIRE ? EFFORT_INSIST : mode == DAEMON_SPAWN ? EFFORT_SPAWN : 0;
}

/* One try, which starts no daemon. Returns 0 or -ENOTCONN. */
int session_dial(bool insist, struct error *error);
/* Returns 0 or -ENOTCONN. */
int session_connect(unsigned effort, struct error *error);
/* The same, and -ENOTCONN too if the daemon does not serve the memory. */
int session_reach(const struct memory *memory, unsigned effort, struct terms *terms,
                  struct error *error);
/* After a loss, waits at most `limit_ms` for a new session. Returns 0, -ENOTCONN or -EINTR. */
int session_await(unsigned effort, struct patience *patience, uint64_t limit_ms,
                  struct error *error);
/* Returns -ECONNRESET. */
int session_lost(struct error *error);
/* Sends in that session or not at all. A failure ends the session. */
void session_send(uint64_t session, const Wire__Message *message);
/* The same, for whoever holds send_lock. */
void session_send_locked(uint64_t session, const Wire__Message *message);
/* Sends and waits. No answer in time ends the session. The caller frees call->answer. */
void session_call(uint64_t session, Wire__Message *message, struct call *call, uint64_t timeout_ms);
/* Returns 0 for the expected answer, a refusal's code and text, -EINTR, or -ECONNRESET. */
int call_result(const struct call *call, Wire__Message__BodyCase expected, struct error *error);

/* spawn.c, after a dial has failed with `error`. Returns 0 once connected, or -ENOTCONN. */
int session_spawn(struct error *error);

/* reader.c */
void *reader_run(void *unused);
