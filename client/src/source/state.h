/* The state that the source's parts and the keeper share.
 *
 * Locks are taken in this order: flush_lock, close_lock, send_lock, lock. `lock` is never held
 * across a CUDA call or a send, so the thread that reads the socket never waits for either. */
#pragma once

#include "client/src/source/source.h"
#include "proto/dial.h"

enum { MEMORIES_MAX = 2 + 2 * GPU_DEVICES_MAX };

/* A message that waits for its answer. */
struct call {
    struct list link;
    uint64_t id;
    struct memory *memory; /* of a lease */
    pthread_cond_t answered;
    bool done;
    Wire__Message *answer;   /* NULL if the session has ended */
    struct mapping *mapping; /* of a grant */
};

struct source {
    pthread_mutex_t flush_lock, close_lock, send_lock, lock;

    struct memory *memories[MEMORIES_MAX];
    unsigned memory_count;
    struct list mappings;
    struct map current; /* the mappings of this session, by id */
    struct list closing;

    /* The session. Its number changes when it ends, which outdates all that belonged to it. */
    bool connected, dial_was_slow;
    uint64_t session, instance, last_call_id;
    uint64_t dials_wanted, dials_started, dials_finished;
    struct socket_paths paths;
    struct dial dial;
    struct error why_not; /* of the last failure to connect */
    struct list calls;

    struct page *page; /* at one address for good; each session's page is moved there */
    bool counters_taken[PAGE_COUNTERS_MAX];

    bool has_reader, has_closer, has_keeper;
    pthread_cond_t dial_wanted, dial_done, closer_wanted, keeper_wanted, keeper_parked;
    bool keeper_has_work, keeper_is_ticking, page_is_new, keeper_is_parked;
    atomic_bool exiting;
};

extern struct source source;

static inline void source_lock(void) {
    pthread_mutex_lock(&source.lock);
}

static inline void source_unlock(void) {
    pthread_mutex_unlock(&source.lock);
}

/* state.c */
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

/* mapping.c. The first four need the lock. */
struct mapping *mapping_new(struct memory *memory, uint64_t size);
void mapping_delete(struct mapping *mapping);
void mapping_queue_outgoing(struct mapping *mapping);
void mapping_queue_closing(struct mapping *mapping);
/* Each returns 0, -ENOMEM or -EIO. */
int mapping_open_granted(struct mapping *mapping, const Wire__Grant *grant, struct error *error);
int mapping_open_local(struct mapping *mapping, struct error *error);
/* Closes what is queued. Returns false if a capture holds some of it back. */
bool mappings_close_queued(void);
void *closer_run(void *unused);

static inline bool mapping_is_current(const struct mapping *mapping) {
    return !mapping->is_local && mapping->session == source.session;
}

/* session.c */
/* Returns 0 or -ENOTCONN. Unless `insist`, it does not wait for a daemon that was slow before. */
int session_connect(bool insist, struct error *error);
/* Sends in that session or not at all. A failure ends the session. */
void session_send(uint64_t session, const Wire__Message *message);
/* The same, for whoever holds send_lock. */
void session_send_locked(uint64_t session, const Wire__Message *message);
/* Sends and waits. No answer in time ends the session. The caller frees call->answer. */
void session_call(uint64_t session, Wire__Message *message, struct call *call, uint64_t timeout_ms);

/* reader.c */
void *reader_run(void *unused);
