/* The broker's state.
 *
 *                 lease            release + event           event complete
 *    cached ───────────► leased ─────────────────► pending ─────────────────► cached
 *       │ evict             │ holder died             │ holder died
 *       └─────────────► retiring ◄────────────────────┘
 *                           └── no import left ──► freeing ──► gone
 *
 * A local segment is only a grant of bytes, and is gone when its holder says so. buffer.h has the
 * life of a published one.
 */
#pragma once

#include "common/bytes.h"
#include "common/clock.h"
#include "common/text.h"
#include "daemon/broker/broker.h"
#include "daemon/broker/core/admission.h"
#include "daemon/broker/core/event.h"
#include "daemon/broker/core/payer.h"

#define BROKER_NO_MEMORY "the daemon is out of host memory"
#define BROKER_TOO_MANY_REQUESTS "this process has too many requests open at once"
#define BROKER_INTERRUPTED "the wait was interrupted"

enum segment_state {
    SEGMENT_ALLOCATING, /* charged as soon as the worker is asked; reported as pending */
    SEGMENT_LEASED,
    SEGMENT_PENDING,
    SEGMENT_CACHED,
    SEGMENT_PUBLISHED, /* a buffer's, in any of its states */
    SEGMENT_RETIRING,
    SEGMENT_FREEING, /* reported as retiring */
    SEGMENT_STATES,
};

struct segment {
    struct map_entry id; /* never reused */
    struct memory *memory;
    uint64_t size;
    struct domain domain;
    enum segment_state state;
    uint64_t since_ms;      /* in this state */
    struct list state_link; /* in memory->segments[state], oldest first */
    /* Leased: in holder->leases. Pending: in its slot's list. Cached: in a bin of the cache. */
    struct list place_link;
    struct account *holder; /* while leased or pending */
    struct waiter *waiter;  /* while allocating, if somebody still waits */
    bool tainted;           /* its holder left without a fence, so it must never be leased again */
    /* From a release until the next lease: in its last holder's `left`, or in memory->unwanted. */
    struct list left_link;
    struct account *giver; /* of an unwanted one, while it may wait for that; or NULL */
    struct list imports;
    struct resource resource;
    struct work_item work;
};

/* The note that a client may have a segment open. The driver frees no segment that has one. */
struct import {
    struct segment *segment;
    struct account *account;
    bool closing; /* the client owes UNMAPPED */
    bool kept;    /* listed by the session that is starting */
    uint64_t unused_since_ms;
    struct list segment_link, account_link;
    struct list unused_link; /* in memory->unused_imports, unless held or closing */
};

/* One of a client's IPC events. It is busy from a release until RELEASED is sent. */
struct slot {
    struct account *account; /* NULL once the client is dead */
    unsigned number;
    bool created, busy, is_working, failed;
    bool asked; /* the current session waits for the handle */
    uint64_t request_id;
    uint64_t session_serial; /* of the release */
    uint64_t busy_since_ms, query_ms;
    uint64_t bytes;
    struct list segments;
    struct list link; /* in memory->busy_slots or memory->idle_slots */
    struct resource resource;
    struct work_item work;
};

enum { CLIENT_NAME_BYTES = 64 };

/* Why a client is asked for idle memory; for a request, whose it is. */
struct reclaim_reason {
    enum cause cause;
    uint32_t pid, principal;
    char name[CLIENT_NAME_BYTES];
};

/* A segment that a client keeps from an earlier daemon, or allocated while it had none. */
struct orphan {
    struct map_entry key;
    struct account *account;
    uint64_t size;
    uint64_t credible; /* the part that counts against the capacity */
};

/* What a client has said of its sleep in one memory, and what it has been asked. */
struct sleeper {
    struct list link; /* in memory->sleep.sleepers, once it has said anything */
    bool is_gated;
    uint64_t consented, resident;
    uint64_t copied_out, copied_in;
    char reason[160]; /* why some cannot move */
    char excuse[160]; /* why it gave less than it was last asked for */

    uint64_t ask_id; /* 0 unless one is open */
    enum cause cause;
    uint64_t asked, given, asked_ms;
    uint64_t quiet_until_ms; /* it is not asked before then */
    /* The first and the last of the asks in a row for which it gave nothing; or 0. */
    uint64_t refusing_since_ms, refused_ms;

    uint64_t wake_began_ms; /* or 0 */
    uint64_t woken, wake_ms;
    uint64_t kept, kept_until_ms; /* for the rest of a wake, between two of its leases */
};

/* What a program has said of its own allocators' caches in one memory, and what it is asked. */
struct shrinker {
    uint64_t ask_id; /* 0 unless one is open */
    uint64_t asked, asked_ms;
    struct reclaim_reason reason;

    uint64_t answered_id, answered_ms;
    uint64_t cached, certain;
    uint64_t busy; /* its bytes that were not idle when those were last right */

    uint64_t dry_id; /* of the last ask, if it gave too little; or 0 */
    uint64_t dry_ms, rest_ms;
    uint64_t stuck; /* what it still counted then */
    uint64_t emptied_round;
};

/* A client's dealings in one memory. */
struct account {
    struct client *client;
    struct memory *memory;
    struct list memory_link; /* in memory->accounts, once it has asked for something */
    uint64_t leased, pending, orphaned, segment_count;
    Wire__Transport transport; /* of its last lease */
    struct list leases, imports;
    unsigned give_backs; /* that wait for their answer */
    bool has_ended;      /* its process has, and the events say so */
    struct list left;    /* the segments that it was the last to hold */
    struct slot *slots[WIRE_SLOTS_MAX];
    struct admission admission;
    struct sleeper sleep;
    struct shrinker shrink;
    struct orphan unlisted; /* stands for those that it has yet to list in this session */
    uint64_t recorded;      /* what the roster says that it holds */
    uint64_t credit;        /* as it was last told; LIMIT_NONE if no limit covers it */

    uint64_t unmaps_owed;
    uint64_t unmap_progress_ms;
    bool unmap_overdue;

    uint64_t reclaim_id; /* 0 unless one is open */
    uint64_t reclaim_bytes, reclaim_yield, reclaim_since_ms;
    uint64_t coming; /* of its idle bytes: given up at its last reclaim, and held up by kernels */
    bool reclaim_overdue;
    struct reclaim_reason reclaim_reason;
    uint64_t dry_round;     /* it gave nothing when asked in this round, so is not asked again */
    uint64_t emptied_round; /* the last in which it was asked for all that it has idle */

    struct {
        uint64_t session_serial, sent_ms;
        uint32_t reads;   /* of its page, until then */
        bool is_reported; /* as unread, in the events */
    } nudge;              /* the last message by which we tell whether it runs, while it owes */

    struct list owing_link;  /* in memory->owing while an answer is owed */
    uint64_t quiet_until_ms; /* refusals are not logged before then */
};

struct client {
    struct broker *broker;
    struct list link;
    uint64_t record_key;       /* in the roster, or 0 */
    struct list changed_link;  /* in broker->roster.changed, while its entry there is out of date */
    struct list absent_link;   /* in broker->recovery.absent, from its recall until it connects */
    bool is_awaited;           /* and until it has listed what it keeps */
    struct list detached_link; /* in broker->detached while it has no session */
    uint32_t pid;
    int32_t priority;
    char name[CLIENT_NAME_BYTES];
    struct clean_text cgroup; /* as it is shown */
    struct payer payer;
    struct quota *quota; /* its own */
    struct quota *job;   /* that it has started, while connected */
    void *process, *session;
    const struct page *page;
    uint64_t session_serial, session_began_ms;
    uint64_t asked_ms; /* when its program last had a request made, or 0 */
    bool listing;      /* the session's KEPT messages are not all in */
    bool can_shrink;   /* its program has a pressure callback */
    uint64_t died_ms;  /* when its page was first seen flagged, or 0 */
    unsigned waiter_count;
    bool is_stuck; /* scratch of the search for a deadlock */
    struct trim *trim;
    struct {
        uint64_t id, overdue_ms; /* of the one that it must answer; the id is 0 if there is none */
        struct labels *labels;   /* its last answer, or NULL */
        struct list asker_link;  /* in broker->surveyors, while it waits for others' answers */
        uint64_t request_id, deadline_ms;
    } survey;
    struct {
        struct list link; /* in broker->stats_askers */
        uint64_t request_id, ticket, deadline_ms;
    } stats;
    struct {
        uint64_t turn_until_ms; /* until then it sleeps only if it is idle */
        uint64_t heard_ms;      /* when it last showed that it is at work on it */
        uint64_t backup;
        struct {
            struct list link; /* in broker->sleep.backup_askers */
            uint64_t request_id, bytes, deadline_ms;
        } wanted;
        struct {
            struct list link; /* in broker->sleep.commanders */
            uint64_t request_id, since_ms;
            uint32_t pid;
            bool is_asleep;
        } command;
    } sleep;
    struct map orphans, openings;
    struct account accounts[]; /* one per memory */
};

/* What a blocked request has found that it could get, though not enough. */
struct look {
    const uint64_t *gauge; /* as in a rest */
    uint64_t barred_by;
    int32_t priority;
    bool is_for_space;
    uint64_t found, time_ms; /* the time is 0 if it says nothing of other requests */
};

enum { LOOKS_KEPT = 16 };

/* A request for memory that has no answer yet: a lease, a buffer's segment or a job's reservation.
 */
struct waiter {
    struct list link;
    /* All that a pass reads of one that is blocked: it is left alone until the time comes, the
     * rules change, or what is in its way falls to the level. */
    struct rest {
        uint64_t until_ms, rules_version, level;
        const uint64_t *gauge; /* what is used under a limit; or NULL for the memory itself */
        uint64_t barred_by;    /* the ticket of the first in line, if that is in its way; or 0 */
    } rest;
    bool is_hopeless; /* no process could free enough for it, so it holds nobody back */

    struct look look; /* at its last turn */
    struct account *account;
    struct payer *payer;
    struct buffer *buffer; /* or NULL */
    struct quota *job;     /* or NULL */
    /* For its buffer, which may be removed meanwhile. */
    void (*refuse)(struct waiter *waiter, int code, const char *report);
    Wire__Transport transport;
    uint64_t request_id;
    uint64_t size, min_size, max_size;
    uint64_t page_size;  /* of the segments that it is to be granted as, or 0 */
    uint64_t wake_bytes; /* of a wake: all that is still to come, with this; otherwise 0 */
    bool waits_for_sleep;
    bool only_if_spare, from_others, may_wait, is_exact;
    bool is_alternative; /* its client asks in other memories too, and wants only one */
    bool has_successor;  /* while it is being added: another alternative is still to come */

    int32_t priority;
    int64_t rank_ms; /* see order.h */
    uint64_t ticket; /* drawn when it arrived */
    uint64_t arrival_ms;
    uint64_t wait_until_ms; /* until then it waits for memory that is live */
    uint64_t deadline_ms;   /* and until then for memory that is on its way */
    uint64_t round, round_ms;
    struct segment *allocating;
    uint64_t gathering_since_ms;
    uint64_t promised_ahead; /* to those before it, at its last turn */
    uint64_t lasting_bytes;  /* of the memory, that it would not get even if all processes ended */
    uint64_t driver_limit;   /* like the memory's, but by the client's word, so for it alone */
    bool has_driver_limit;
    bool has_had_turn; /* until then it has only arrived, and is not shown as waiting */
    bool has_waited;   /* for live memory, and the events say so */
    bool may_pass;     /* the first in line, which would otherwise wait for it in a circle */
    bool is_stuck;     /* scratch of the search for a deadlock */
};

enum { CACHE_BINS = 8 * 27 };

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): there are few, so it goes by topic */
struct memory {
    struct broker *broker;
    unsigned index;
    const struct device *device;
    struct options options;
    uint64_t capacity, headroom, cache_limit;
    uint64_t overhang;       /* what is still reserved beyond a capacity that was lowered */
    uint64_t capacity_round; /* clients are asked for that in it; or 0 */

    struct list segments[SEGMENT_STATES];
    uint64_t bytes[SEGMENT_STATES];
    uint64_t reserved, orphaned, segment_count;
    uint64_t local;        /* the part of `reserved` that clients allocate by themselves */
    uint64_t withheld;     /* reserved for somebody, and not in use */
    uint64_t reservations; /* used or not */
    struct {
        uint64_t held, withheld;
    } forecast;
    bool shares_budget; /* it is the host's memory on a node where a GPU's is, too */
    uint64_t default_limits[QUOTA_KINDS];
    uint64_t limits_round; /* clients over a limit that has changed are asked in it; or 0 */
    bool default_outranks_file[QUOTA_KINDS]; /* as in struct allowance */
    bool has_had_strangers;                  /* it has served a domain other than the daemon's */
    struct list bins[CACHE_BINS];
    bool keeps_warm;
    struct list unwanted, give_backs; /* see giveback.c */

    struct list accounts, owing, unused_imports, busy_slots, idle_slots;
    struct list waiters;           /* in their order of service */
    uint64_t first_ticket;         /* of the first that waits for live memory, or 0 */
    struct look looks[LOOKS_KEPT]; /* the latest past each obstacle */
    bool gathering; /* one of them is about to be served, and counts on what is idle */

    struct {
        struct list sleepers;
        uint64_t asleep;
        uint64_t copied_out, copied_in, wakes, wake_ms;
    } sleep;

    bool names_changed;
    struct list buffers, seekers;
    uint64_t expiry_ms; /* no buffer expires before */

    /* After the driver has refused: the most that it seems to allow us, and why. The first is
     * lifted for each new try, the second when a try succeeds or none has been made for long. */
    uint64_t driver_limit, lasting_driver_limit, driver_limit_ms;
    const char *driver_reason;

    uint64_t free_bytes; /* on the device when last measured, or FREE_BYTES_UNKNOWN */
    uint64_t measure_ms, measure_round;
    bool measuring;
    struct work_item measure_work;

    struct {
        uint64_t bytes;                /* that programs outside gpucache hold */
        struct process_list processes; /* they, and clients that hold much that is not counted */
        uint64_t taken;                /* what no reservation can count on, with many contexts */
        /* Tickets: a measurement answers all who asked before it began. */
        uint64_t begun, finished;
        uint64_t begun_ms, counted; /* the second is what the books held then */
        struct work_item work;
        struct process_list found;
    } outside;

    bool has_context, making_context, dropping_context;
    uint64_t context_idle_since_ms; /* or 0 while it is needed */
    struct work_item drop_work;

    struct {
        uint64_t peak_reserved, leases, cache_hits, allocations, frees, freed_bytes, reclaims,
            refusals;
        uint64_t events[MEMORY_CAUSES];
    } counts;
};

struct broker {
    struct broker_host host;
    uint64_t instance, started_ms, now_ms;
    uint64_t wake_ms; /* gathered during broker_advance() */
    bool has_changed; /* a segment, a request or a reclaim has, in this pass */
    uint64_t serial;  /* the source of segment ids, request ids and rounds */
    const char *no_gpu_reason;
    struct map segments, buffers, users;
    struct list clients, detached, trims, surveyors;
    struct event_log events;
    struct list payers, quotas, open_quotas;
    struct {
        uint64_t checked_ms;
        uint64_t since_ms; /* the same bytes have been stuck since then; or 0 */
        uint64_t bytes;
    } deadlock;
    struct {
        struct list changed;
        uint64_t written_ms;
    } roster;
    struct {
        struct list absent;
        unsigned awaited;
        bool may_lack_some;
        uint64_t until_ms, looked_ms;
    } recovery;
    struct {
        uint64_t backups;
        struct list backup_askers, commanders;
    } sleep;
    uint64_t rules_version; /* rises with each change of a limit or a capacity */
    int32_t default_priority, default_max_priority; /* or PRIORITY_UNSET */
    struct list stats_askers;                       /* that wait for a measurement */
    unsigned memory_count;
    struct memory memories[]; /* and one more, for limits on all GPUs together */
};

/* NOLINTBEGIN(bugprone-macro-parentheses): a declarator takes none */
#define FOR_EACH_MEMORY(item, broker)                                                              \
    for (struct memory *item = (broker)->memories;                                                 \
         item < (broker)->memories + (broker)->memory_count; item++)
/* The memories, and then all GPUs together. */
#define FOR_EACH_LIMITED(item, broker)                                                             \
    for (struct memory *item = (broker)->memories; item <= broker_gpus(broker); item++)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline struct memory *broker_gpus(struct broker *broker) {
    return &broker->memories[broker->memory_count];
}

static inline bool memory_is_gpu(const struct memory *memory) {
    return memory->device->kind == WIRE__KIND__KIND_CUDA;
}

static inline bool memory_counts_in(const struct memory *memory, const struct memory *limited) {
    return memory == limited || (memory_is_gpu(memory) && limited == broker_gpus(memory->broker));
}

/* All that somebody is charged for. */
static inline uint64_t memory_held(const struct memory *memory) {
    const uint64_t *bytes = memory->bytes;
    return bytes[SEGMENT_ALLOCATING] + bytes[SEGMENT_LEASED] + bytes[SEGMENT_PENDING] +
           bytes[SEGMENT_PUBLISHED] + memory->orphaned;
}

/* What requests that no reservation covers cannot have. */
static inline uint64_t memory_committed(const struct memory *memory) {
    return memory_held(memory) + memory->withheld;
}

/* The capacity, as far as programs outside gpucache leave it. */
static inline uint64_t memory_usable(const struct memory *memory) {
    const uint64_t taken = memory->outside.taken;
    return taken ? min_u64(memory->capacity, excess(memory->device->total_bytes, taken))
                 : memory->capacity;
}

static inline uint64_t account_asleep(const struct account *account) {
    return account->client->payer.asleep[account->memory->index];
}

static inline uint64_t account_held(const struct account *account) {
    return account->leased + account->pending + account->orphaned;
}

static inline Wire__Transport buffer_transport(const struct device *device) {
    return device->kind == WIRE__KIND__KIND_CUDA ? WIRE__TRANSPORT__TRANSPORT_VMM
                                                 : WIRE__TRANSPORT__TRANSPORT_MEMFD;
}

/* The charge that it asks for. */
static inline uint64_t waiter_bytes(const struct waiter *waiter, uint64_t size) {
    if (!waiter->job)
        return size;
    /* A job that has outlived a daemon, or a session, has some of its reservation already. */
    const struct allowance *allowance = &waiter->job->allowances[waiter->account->memory->index];
    return excess(size, max_u64(allowance->used, allowance->reserve));
}

/* What must be there for it, which for a wake is more than this piece. */
static inline uint64_t waiter_whole(const struct waiter *waiter) {
    return max_u64(waiter_bytes(waiter, waiter->size), waiter->wake_bytes);
}

static inline bool is_segment_size(uint64_t size) {
    return size > 0 && size <= BYTES_MAX && size % SEGMENT_UNIT == 0;
}

static inline bool segment_is_local(const struct segment *segment) {
    return segment->resource.transport == WIRE__TRANSPORT__TRANSPORT_LOCAL;
}

static inline void client_send(const struct client *client, const Wire__Message *message,
                               int descriptor) {
    if (client->session)
        client->broker->host.send(client->session, message, descriptor);
}

/* It is known only from the last daemon's roster. */
static inline bool client_is_absent(const struct client *client) {
    return !list_is_empty(&client->absent_link);
}

static inline void client_note_change(struct client *client) {
    if (client->record_key && list_is_empty(&client->changed_link))
        list_append(&client->broker->roster.changed, &client->changed_link);
}

static inline void client_end_awaiting(struct client *client) {
    client->broker->recovery.awaited -= client->is_awaited;
    client->is_awaited = false;
}

static inline void broker_record(const struct broker *broker, enum journal_kind journal,
                                 const State__Entry *entry) {
    if (broker->host.record)
        broker->host.record(broker->host.context, journal, entry);
}

static inline void broker_erase(const struct broker *broker, enum journal_kind journal,
                                uint64_t key) {
    State__Entry entry = STATE__ENTRY__INIT;
    entry.key = key;
    if (key)
        broker_record(broker, journal, &entry);
}

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a designator takes none */
#define STATE_ENTRY(FIELD, field, key_, body)                                                      \
    ((State__Entry){.base = PROTOBUF_C_MESSAGE_INIT(&state__entry__descriptor),                    \
                    .key = (key_),                                                                 \
                    .body_case = STATE__ENTRY__BODY_##FIELD,                                       \
                    .field = (body)})

static inline void wake_by(struct broker *broker, uint64_t time_ms) {
    broker->wake_ms = min_u64(broker->wake_ms, time_ms);
}

/* Whether the time has come. If not, the broker is woken when it does. */
static inline bool is_due(struct broker *broker, uint64_t time_ms) {
    if (time_ms > broker->now_ms)
        wake_by(broker, time_ms);
    return time_ms <= broker->now_ms;
}

/* Whether its page is flagged, and its burial not overdue: a client can flag its page and live on.
 */
bool client_is_dying(struct client *client);
void memory_submit(struct memory *memory, struct work_item *work, enum work_kind kind,
                   struct resource *resource, uint64_t size);
/* A GPU's UUID, or else its name: what the next daemon knows it by. */
struct uuid_text memory_lasting_name(const struct memory *memory);
/* NULL if it is not served. */
struct memory *memory_by_lasting_name(struct broker *broker, const char *name);
/* By its name or a GPU's UUID. */
bool memory_is_named(const struct memory *memory, const char *name);
int memory_say_unknown(const struct broker *broker, const char *name, struct error *error);
