/* The broker's state, and the calls between its parts.
 *
 *                 lease            release + event           event complete
 *    cached ───────────► leased ─────────────────► pending ─────────────────► cached
 *       │ evict             │ holder died             │ holder died
 *       └─────────────► retiring ◄────────────────────┘
 *                           └── no mark left ──► freeing ──► gone
 */
#pragma once

#include "common/bytes.h"
#include "common/clock.h"
#include "common/map.h"
#include "daemon/broker/broker.h"

enum segment_state {
    SEGMENT_ALLOCATING, /* charged as soon as the worker is asked; reported as pending */
    SEGMENT_LEASED,
    SEGMENT_PENDING,
    SEGMENT_CACHED,
    SEGMENT_RETIRING,
    SEGMENT_FREEING, /* reported as retiring */
    SEGMENT_STATES,
};

struct segment {
    struct map_entry id; /* never reused */
    struct memory *memory;
    uint64_t size;
    enum segment_state state;
    uint64_t since_ms;      /* in this state */
    struct list state_link; /* in memory->segments[state], oldest first */
    /* Leased: in holder->leases. Pending: in its slot's list. Cached: in a bin of the cache. */
    struct list place_link;
    struct account *holder; /* while leased or pending */
    struct waiter *waiter;  /* while allocating, if somebody still waits */
    bool tainted;           /* its holder left without a fence, so it must never be leased again */
    struct list marks;
    struct resource resource;
    struct job job;
};

/* The note that a client may have a segment open. The driver frees no segment that has one. */
struct mark {
    struct segment *segment;
    struct account *account;
    bool closing; /* the client owes UNMAPPED */
    bool kept;    /* listed by the session that is starting */
    uint64_t unused_since_ms;
    struct list segment_link, account_link;
    struct list unused_link; /* in memory->unused_marks, unless held or closing */
};

/* One of a client's IPC events. It is busy from a release until RELEASED is sent. */
struct slot {
    struct account *account; /* NULL once the client is dead */
    unsigned number;
    bool created, busy, job_running, failed;
    bool asked; /* the current session waits for the handle */
    uint64_t request_id;
    uint64_t session_serial; /* of the release */
    uint64_t busy_since_ms, query_ms;
    uint64_t bytes;
    struct list segments;
    struct list link; /* in memory->busy_slots or memory->idle_slots */
    struct resource resource;
    struct job job;
};

/* A client's dealings in one memory. */
struct account {
    struct client *client;
    struct memory *memory;
    struct list memory_link; /* in memory->accounts, once it has asked for something */
    uint64_t leased, pending, orphaned, segment_count;
    struct list leases, marks;
    struct slot *slots[WIRE_SLOTS_MAX];

    uint64_t unmaps_owed;
    uint64_t unmap_progress_ms;
    bool unmap_overdue;

    uint64_t reclaim_id; /* 0 unless one is open */
    uint64_t reclaim_bytes, reclaim_yield, reclaim_since_ms;
    bool reclaim_overdue;
    uint64_t dry_round;     /* it gave nothing when asked in this round, so is not asked again */
    uint64_t emptied_round; /* the last in which it was asked for all that it has idle */

    struct list owing_link;  /* in memory->owing while an answer is owed and not overdue */
    uint64_t quiet_until_ms; /* refusals are not logged before then */
};

/* A segment that a client keeps from an earlier daemon. */
struct orphan {
    struct map_entry key;
    struct account *account;
    uint64_t size;
};

struct client {
    struct broker *broker;
    struct list link;
    struct list detached_link; /* in broker->detached while it has no session */
    uint32_t pid;
    char name[64];
    void *process, *session;
    const struct page *page;
    uint64_t session_serial;
    bool listing;     /* the session's KEPT messages are not all in */
    uint64_t died_ms; /* when its page was first seen flagged, or 0 */
    unsigned waiter_count;
    struct trim *trim;
    struct map orphans;
    struct account accounts[]; /* one per memory */
};

/* A lease that has no answer yet. */
struct waiter {
    struct list link;
    struct account *account;
    uint64_t request_id;
    uint64_t size, min_size, max_size;
    bool only_if_spare, may_wait;
    uint64_t arrival_ms;
    uint64_t patience_ms; /* until then it waits for memory that is live */
    uint64_t deadline_ms; /* and until then for memory that is on its way */
    uint64_t round, round_ms;
    struct segment *allocating;
};

enum { CACHE_BINS = 8 * 27 };

struct memory {
    struct broker *broker;
    unsigned index;
    const struct device *device;
    struct options options;
    uint64_t capacity, headroom, cache_limit;

    struct list segments[SEGMENT_STATES];
    uint64_t bytes[SEGMENT_STATES];
    uint64_t reserved, orphaned, segment_count;
    struct list bins[CACHE_BINS];

    struct list accounts, owing, unused_marks, busy_slots, idle_slots;
    struct list waiters; /* oldest first */
    bool gathering;      /* one of them is about to be served, and counts on what is idle */

    /* After the driver has refused: the most that it seems to allow us, and why. */
    uint64_t driver_limit, driver_limit_ms;
    const char *driver_reason;

    uint64_t free_bytes; /* on the device when last measured, or FREE_BYTES_UNKNOWN */
    uint64_t measure_ms, measure_round;
    bool measuring;
    struct job measure_job;

    struct {
        uint64_t peak_reserved, leases, cache_hits, allocations, frees, freed_bytes, reclaims,
            refusals;
    } counts;
};

struct broker {
    struct broker_host host;
    uint64_t instance, started_ms, now_ms;
    uint64_t wake_ms; /* gathered during broker_advance() */
    uint64_t serial;  /* the source of segment ids, request ids and rounds */
    const char *no_gpu_reason;
    struct map segments;
    struct list clients, detached, trims;
    unsigned memory_count;
    struct memory memories[];
};

static inline void client_send(const struct client *client, const Wire__Message *message,
                               int descriptor) {
    if (client->session)
        client->broker->host.send(client->session, message, descriptor);
}

static inline void wake_by(struct broker *broker, uint64_t time_ms) {
    broker->wake_ms = min_u64(broker->wake_ms, time_ms);
}

/* Whether the time has come. If not, the broker is woken when it does. */
static inline bool is_due(struct broker *broker, uint64_t time_ms) {
    if (time_ms > broker->now_ms)
        wake_by(broker, time_ms);
    return time_ms <= broker->now_ms;
}

/* broker.c */
void client_refuse(const struct client *client, uint64_t request_id, int code, const char *report);
void memory_submit(struct memory *memory, struct job *job, enum job_kind kind,
                   struct resource *resource, uint64_t size);

/* segment.c: a segment's life, and its marks */
struct segment *segment_allocate(struct memory *memory, uint64_t size);
void segment_delete(struct segment *segment);
int segment_lease(struct segment *segment, struct account *account);
void segment_await(struct segment *segment, struct slot *slot);
void segment_cache(struct segment *segment);
void segment_retire(struct segment *segment);
void segment_abandon(struct segment *segment);
/* Whether a client that cannot be reached has it open. It can be leased, but not freed. */
bool segment_is_pinned(const struct segment *segment);
struct mark *mark_find(const struct segment *segment, const struct account *account);
void mark_close(struct mark *mark);
void mark_clear(struct mark *mark);

/* cache.c: the idle segments */
void cache_insert(struct segment *segment);
struct segment *cache_find(struct memory *memory, const struct account *account, uint64_t min_size,
                           uint64_t max_size);
uint64_t cache_evictable(const struct memory *memory);
void cache_evict(struct memory *memory, uint64_t bytes);
void cache_decay(struct memory *memory);

/* slot.c: releases that wait for an IPC event */
void slot_open(struct account *account, unsigned number, uint64_t request_id);
void slot_start(struct slot *slot);
void slot_job_done(struct memory *memory, struct job *job);
void slot_disown(struct memory *memory, struct slot *slot);
void slots_poll(struct memory *memory);

/* account.c: what a client uses, and the answers that it owes */
struct usage {
    uint64_t live, requested, idle;
};
struct usage account_usage(const struct account *account);
void account_activate(struct account *account);
bool account_cannot_unmap(const struct account *account);
void account_update_owing(struct account *account);
void accounts_check_overdue(struct memory *memory);

/* reclaim.c: asking clients for idle segments */
struct prospects {
    uint64_t soon;    /* on its way to the cache or the driver */
    uint64_t late;    /* pending behind work that has already taken long */
    uint64_t askable; /* idle in clients that have not been asked in this round */
};
struct prospects reclaim_prospects(const struct memory *memory, uint64_t round);
void reclaim_ask(struct memory *memory, uint64_t bytes, uint64_t wanted_size, uint64_t round);
void reclaim_everything(struct memory *memory, uint64_t round);
void reclaim_finish(struct account *account);
uint64_t retiring_soon(const struct memory *memory);
void headroom_keep(struct memory *memory);

/* lease.c: the queue of requests */
int lease_request(struct account *account, uint64_t request_id, const Wire__Lease *lease);
void lease_allocated(struct segment *segment);
void leases_serve(struct memory *memory);
void leases_cancel(struct client *client);

/* trim.c */
int trim_request(struct client *client, uint64_t request_id, const Wire__Trim *request);
void trims_advance(struct broker *broker);
void trim_cancel(struct client *client);

/* report.c */
void report_shortage(const struct waiter *waiter, struct error *report);
int report_stats(const struct client *asker, uint64_t request_id);
