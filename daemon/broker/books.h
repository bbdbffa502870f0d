/* The broker's state, and the calls between its parts.
 *
 *                 lease            release + event           event complete
 *    cached ───────────► leased ─────────────────► pending ─────────────────► cached
 *       │ evict             │ holder died             │ holder died
 *       └─────────────► retiring ◄────────────────────┘
 *                           └── no mark left ──► freeing ──► gone
 *
 * A local segment is only a grant of bytes, and is gone when its holder says so. buffer.h has the
 * life of a published one.
 */
#pragma once

#include "common/bytes.h"
#include "common/clock.h"
#include "common/map.h"
#include "common/text.h"
#include "daemon/broker/admission.h"
#include "daemon/broker/broker.h"
#include "daemon/broker/buffer.h"
#include "daemon/broker/event.h"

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

enum { CLIENT_NAME_BYTES = 64 };

/* Why a client is asked for idle memory; for a request, whose it is. */
struct occasion {
    enum cause cause;
    uint32_t pid, principal;
    char name[CLIENT_NAME_BYTES];
};

/* A client's dealings in one memory. */
struct account {
    struct client *client;
    struct memory *memory;
    struct list memory_link; /* in memory->accounts, once it has asked for something */
    uint64_t leased, pending, orphaned, segment_count;
    Wire__Transport transport; /* of its last lease */
    struct list leases, marks;
    unsigned give_backs; /* that wait for their answer */
    bool has_ended;      /* its process has, and the events say so */
    struct list left;    /* the segments that it was the last to hold */
    struct slot *slots[WIRE_SLOTS_MAX];
    struct admission admission;

    uint64_t unmaps_owed;
    uint64_t unmap_progress_ms;
    bool unmap_overdue;

    uint64_t reclaim_id; /* 0 unless one is open */
    uint64_t reclaim_bytes, reclaim_yield, reclaim_since_ms;
    uint64_t coming; /* of its idle bytes: given up at its last reclaim, and held up by kernels */
    bool reclaim_overdue;
    struct occasion reclaim_occasion;
    uint64_t dry_round;     /* it gave nothing when asked in this round, so is not asked again */
    uint64_t emptied_round; /* the last in which it was asked for all that it has idle */

    /* Room for the rest of a block's pages. It counts as promised, ahead of all requests. */
    uint64_t earmark, earmark_ms;
    uint64_t earmark_allowed; /* scratch of earmarks_sum() */
    struct list earmark_link;

    struct list owing_link;  /* in memory->owing while an answer is owed and not overdue */
    uint64_t quiet_until_ms; /* refusals are not logged before then */
};

/* A segment that a client keeps from an earlier daemon, or allocated while it had none. */
struct orphan {
    struct map_entry key;
    struct account *account;
    uint64_t size;
    uint64_t credible; /* the part that counts against the capacity */
};

struct client {
    struct broker *broker;
    struct list link;
    struct list detached_link; /* in broker->detached while it has no session */
    uint32_t pid;
    char name[CLIENT_NAME_BYTES];
    struct clean_text cgroup; /* as it is shown */
    struct payer payer;
    struct quota *quota; /* its own */
    struct quota *job;   /* that it has started, while connected */
    void *process, *session;
    const struct page *page;
    uint64_t session_serial;
    bool listing;     /* the session's KEPT messages are not all in */
    uint64_t died_ms; /* when its page was first seen flagged, or 0 */
    unsigned waiter_count;
    bool is_stuck; /* scratch of the search for a deadlock */
    struct trim *trim;
    struct {
        uint64_t id, overdue_ms; /* of the one that it must answer; the id is 0 if there is none */
        struct labels *labels;   /* its last answer, or NULL */
        struct list asker_link;  /* in broker->surveyors, while it waits for others' answers */
        uint64_t request_id, deadline_ms;
    } survey;
    struct map orphans, openings;
    struct account accounts[]; /* one per memory */
};

/* A request for memory that has no answer yet: a lease, a buffer's segment or a job's reservation.
 */
struct waiter {
    struct list link;
    struct account *account;
    struct payer *payer;
    struct buffer *buffer; /* or NULL */
    struct quota *job;     /* or NULL */
    Wire__Transport transport;
    uint64_t request_id;
    uint64_t size, min_size, max_size;
    uint64_t following; /* of the same block, in later leases */
    bool only_if_spare, from_others, may_wait, is_page, is_continued;
    uint64_t arrival_ms;
    uint64_t patience_ms; /* until then it waits for memory that is live */
    uint64_t deadline_ms; /* and until then for memory that is on its way */
    uint64_t round, round_ms;
    struct segment *allocating;
    uint64_t gathering_since_ms;
    uint64_t promised_ahead; /* to those before it, in the last pass */
    uint64_t driver_limit;   /* like the memory's, but by the client's word, so for it alone */
    bool has_driver_limit;
    bool has_had_turn; /* until then it has only arrived, and is not shown as waiting */
    bool has_waited;   /* for live memory, and the events say so */
    bool is_hopeless;  /* no process could free enough for it, so it holds nobody back */
    bool is_stuck;     /* scratch of the search for a deadlock */
};

enum { CACHE_BINS = 8 * 27 };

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
    uint64_t local;    /* the part of `reserved` that clients allocate by themselves */
    uint64_t withheld; /* reserved for somebody, and not in use */
    uint64_t default_limits[QUOTA_KINDS];
    uint64_t limits_round; /* clients over a limit that has changed are asked in it; or 0 */
    bool default_outranks_file[QUOTA_KINDS]; /* as in struct allowance */
    bool has_had_strangers;                  /* it has served a domain other than the daemon's */
    struct list bins[CACHE_BINS];
    bool keeps_warm;
    struct list unwanted, give_backs; /* see giveback.c */

    struct list accounts, owing, earmarks, unused_marks, busy_slots, idle_slots;
    struct list waiters; /* oldest first */
    uint64_t awaited;    /* by them, and so kept from clients that hold nothing */
    bool gathering;      /* one of them is about to be served, and counts on what is idle */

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
    struct job measure_job;

    bool has_context, making_context, dropping_context;
    uint64_t context_idle_since_ms; /* or 0 while it is needed */
    struct job drop_job;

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
    unsigned memory_count;
    struct memory memories[];
};

/* NOLINTBEGIN(bugprone-macro-parentheses): a declarator takes none */
#define FOR_EACH_MEMORY(item, broker)                                                              \
    for (struct memory *item = (broker)->memories;                                                 \
         item < (broker)->memories + (broker)->memory_count; item++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* All that somebody is charged for. */
static inline uint64_t memory_held(const struct memory *memory) {
    const uint64_t *bytes = memory->bytes;
    return bytes[SEGMENT_ALLOCATING] + bytes[SEGMENT_LEASED] + bytes[SEGMENT_PENDING] +
           bytes[SEGMENT_PUBLISHED] + memory->orphaned;
}

static inline uint64_t account_held(const struct account *account) {
    return account->leased + account->pending + account->orphaned;
}

static inline Wire__Transport buffer_transport(const struct device *device) {
    return device->kind == WIRE__KIND__KIND_CUDA ? WIRE__TRANSPORT__TRANSPORT_VMM
                                                 : WIRE__TRANSPORT__TRANSPORT_MEMFD;
}

static inline uint64_t waiter_least(const struct waiter *waiter) {
    return waiter->min_size + waiter->following;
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
void client_confirm(const struct client *client, uint64_t request_id);
/* If it is not, refuses the request to do `what`. */
bool client_is_admin(const struct client *client, uint64_t request_id, const char *what);
/* Whether its page is flagged, and its burial not overdue: a client can flag its page and live on.
 */
bool client_is_dying(struct client *client);
void memory_submit(struct memory *memory, struct job *job, enum job_kind kind,
                   struct resource *resource, uint64_t size);
/* By its name or a GPU's UUID. */
bool memory_is_named(const struct memory *memory, const char *name);
int memory_say_unknown(const struct broker *broker, const char *name, struct error *error);

/* client.c */
unsigned client_transports(const struct client *client, const struct device *device);

/* request.c */
struct account *account_in(struct client *client, uint32_t memory, struct error *error);

/* kept.c: what a client has from before its session */
int kept_receive(struct client *client, const Wire__Kept *kept, struct error *error);
void orphan_close(struct client *client, uint64_t instance, uint64_t id);
void orphans_forget(struct client *client);

/* segment.c: a segment's life, and its marks */
/* A local one needs no job: the caller goes on to lease_allocated(). */
struct segment *segment_allocate(const struct waiter *waiter);
/* Makes a segment of a descriptor that an earlier daemon has left. */
struct segment *segment_adopt(struct memory *memory, uint64_t size, int descriptor);
void segment_publish(struct segment *segment);
struct segment *segment_by_id(struct broker *broker, uint64_t id);
void segment_delete(struct segment *segment);
int segment_lease(struct segment *segment, struct account *account);
void segment_await(struct segment *segment, struct slot *slot);
void segment_cache(struct segment *segment);
void segment_retire(struct segment *segment);
void segment_abandon(struct segment *segment);
/* Whether a client that cannot be reached has it open. It can be leased, but not freed. */
bool segment_is_pinned(const struct segment *segment);
struct mark *mark_find(const struct segment *segment, const struct account *account);
struct mark *mark_by_id(struct client *client, uint64_t id);
void mark_close(struct mark *mark);
void mark_clear(struct mark *mark);

/* cache.c: the idle segments */
void cache_insert(struct segment *segment);
struct segment *cache_find(const struct waiter *waiter, uint64_t max_size);
uint64_t cache_evictable(const struct memory *memory);
void cache_evict(struct memory *memory, uint64_t bytes);
void cache_decay(struct memory *memory);

/* giveback.c: cached segments leave with their last holder */
/* The segment is leaving its holder, or with NULL has never had one. */
void segment_note_left(struct segment *segment, struct account *holder, bool for_driver);
int give_back_request(struct account *account, uint64_t request_id, const Wire__GiveBack *request);
/* The session has ended. */
void give_back_cancel(const struct account *account);
/* Its process has ended, or is about to. */
void account_abandon(struct account *account);
void give_backs_advance(struct memory *memory);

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
bool account_is_unresponsive(const struct account *account);
const char *account_state(const struct account *account);
bool account_cannot_unmap(const struct account *account);
void account_set_earmark(struct account *account, uint64_t bytes);
/* Drops those that were not taken up in time, and counts the rest as far as limits allow them. */
uint64_t earmarks_sum(struct memory *memory);
void account_update_owing(struct account *account);
void accounts_check_overdue(struct memory *memory);

/* reclaim.c: asking clients for idle segments */
struct prospects {
    uint64_t soon;    /* on its way to the cache or the driver */
    uint64_t late;    /* pending behind work that has already taken long */
    uint64_t askable; /* idle in clients that have not been asked in this round */
};
/* Who is asked. */
struct appeal {
    uint64_t round;
    const struct payer *asker;    /* or NULL, which spares no reservation */
    const struct quota *within;   /* only its members; or NULL */
    const struct account *spared; /* or NULL */
    bool is_for_headroom;         /* if it has no asker; or else for a lowered limit or capacity */
};
struct prospects reclaim_prospects(const struct memory *memory, struct appeal appeal);
void reclaim_ask(struct memory *memory, uint64_t bytes, uint64_t wanted_size, struct appeal appeal);
void reclaim_everything(struct memory *memory, uint64_t round);
/* Asks those that have no live memory for all that they hold. */
void reclaim_from_sleepers(struct memory *memory, struct appeal appeal);
/* The client has handed over these bytes, asked or not. */
void reclaim_count(struct account *account, uint64_t bytes);
void reclaim_finish(struct account *account, uint64_t coming);
uint64_t retiring_soon(const struct memory *memory);

/* upkeep.c: what a GPU needs without any request */
void headroom_keep(struct memory *memory);
void context_keep(struct memory *memory);
void context_make(struct memory *memory);

/* waiter.c: how requests for memory begin and end. Each that adds one returns 0 or -ENOMEM. */
int waiter_add_lease(struct account *account, uint64_t request_id, const Wire__Lease *lease);
int waiter_add_buffer(struct account *account, uint64_t request_id, struct buffer *buffer,
                      uint64_t wait_ms);
int waiter_add_job(struct account *account, uint64_t request_id, struct quota *job, uint64_t size,
                   uint64_t wait_ms);
/* The charge that it asks for. */
uint64_t waiter_bytes(const struct waiter *waiter, uint64_t size);
/* For anything but a shortage. */
void waiter_refuse(struct waiter *waiter, int code, const char *report);
void waiter_refuse_for_shortage(struct waiter *waiter);
void waiter_refuse_for_deadlock(struct waiter *waiter);
/* It is blocked by live memory, and goes on waiting. */
void waiter_note_blocked(struct waiter *waiter);
void waiter_grant(struct waiter *waiter, struct segment *segment);
void waiter_admit_job(struct waiter *waiter);
void waiter_allocate(struct waiter *waiter);
void lease_allocated(struct segment *segment);
/* Refuses that request with EINTR; or with 0, drops all the client's. */
void waiters_cancel(struct client *client, uint64_t request_id);

/* queue.c */
void queue_serve(struct memory *memory);

/* deadlock.c */
void deadlock_check(struct broker *broker);

/* limit.c: the requests about limits and jobs. Each returns 0, or an error that ends the session.
 */
int limit_set(struct client *client, uint64_t request_id, const Wire__SetLimit *rule);
int limit_list(struct client *client, uint64_t request_id);
int limit_start_job(struct client *client, uint64_t request_id, const Wire__StartJob *request,
                    struct error *error);
void limit_end_job(struct client *client);
void limits_enforce(struct memory *memory);
enum { CGROUP_PATH_BYTES_MAX = 1024 };
/* Writes it as identity_in_cgroup() wants it. Returns 0 or -EINVAL. */
int cgroup_read_path(const char *text, char path[CGROUP_PATH_BYTES_MAX + 1], struct error *error);
/* "user 1000", "cgroup /a/b". */
void quota_name(const struct quota *quota, struct error *text);

/* reconfigure.c */
void memory_configure(struct memory *memory, const struct options *options);
void capacity_enforce(struct memory *memory);

/* trim.c */
int trim_request(struct client *client, uint64_t request_id, const Wire__Trim *request);
void trims_advance(struct broker *broker);
void trim_cancel(struct client *client);

/* survey.c */
void survey_request(struct client *asker, uint64_t request_id);
int survey_receive(struct client *client, uint64_t id, const Wire__Surveyed *answer,
                   struct error *error);
void survey_end_session(struct client *client);
void surveys_advance(struct broker *broker);

/* report.c. With `names_all` a report is for an administrator. Each returns a refusal's cause. */
typedef enum cause reporter(const struct waiter *waiter, bool names_all, struct error *report);
reporter report_shortage, report_deadlock;
/* The same without advice, for a request that waits. */
reporter report_obstacle;

/* stats.c */
int stats_send(const struct client *asker, uint64_t request_id);
void stats_send_room(struct account *account, uint64_t request_id, bool with_context);
