/* The real broker in a made-up world: a clock, a driver and clients that the test moves by hand.
 *
 * The world keeps its own record of who uses what, and fails the running test as soon as the broker
 * grants a segment that is in use, frees one that is open, or lets a lease pass its deadline. */
#pragma once

#include "common/bytes.h"
#include "common/clock.h"
#include "daemon/broker/broker.h"
#include "tests/support/runner.h"

enum { GPU, HOST, MEMORIES };
#define IPC WIRE__TRANSPORT__TRANSPORT_IPC
#define VMM WIRE__TRANSPORT__TRANSPORT_VMM
#define MEMFD WIRE__TRANSPORT__TRANSPORT_MEMFD
#define LOCAL WIRE__TRANSPORT__TRANSPORT_LOCAL
enum { CHUNKS_MAX = 128, PEERS_MAX = 8, ASKS_MAX = 8, PEER_SLOTS = 2, INBOX_MAX = 512 };
enum { RIG_INSTANCE = 7000000, ANSWER_MS = 1000, LEASE_MS = 5000, GPU_MIB = 1024 };
enum { USER_SEGMENTS_MAX = 20, OUTSIDER_PID = 4242, OUTSIDER_UID = 1009 };

/* One allocation of the driver. */
struct chunk {
    bool exists;
    unsigned memory;
    uint64_t size, id;
    bool is_zeroed;
    const struct chunk *original; /* that it was filled from */
    struct peer *user;            /* from the grant until it lets go */
    struct peer *kernel;          /* whose kernel still runs on it; that may outlive the process */
    struct event *event;          /* recorded behind that kernel */
};

struct event {
    bool exists;
    struct peer *owner;
};

enum use { CLOSED, LIVE, IDLE, SPARE };

struct view {
    enum use use;
    bool is_old; /* opened in an earlier session */
};

struct ask {
    bool open;
    uint64_t id, least, deadline_ms, answered_ms;
    struct chunk *chunk; /* if granted */
    uint32_t error;      /* if refused */
};

/* A message that the client has not read yet. */
struct letter {
    Wire__Message__BodyCase kind;
    uint64_t id, number;
    void *object;
};

struct peer {
    struct page page;
    struct client *client; /* NULL once the broker has forgotten it */
    uint32_t pid;
    unsigned memory;
    bool has_ipc, lacks_gpu;
    bool alive, connected;
    bool stopped; /* reads nothing */
    bool stingy;  /* answers a reclaim with nothing */
    struct view views[CHUNKS_MAX];
    struct ask asks[ASKS_MAX];
    struct {
        struct event *event;
        bool busy;
    } slots[PEER_SLOTS];
    struct letter inbox[INBOX_MAX];
    unsigned unread, reclaims, unmaps, releaseds;
    uint64_t reclaim_bytes;
    unsigned surveys; /* which the test answers itself */
    uint64_t survey_id;
    Wire__Sleep sleep; /* likewise */
    uint64_t sleep_id;
    Wire__Shrink shrink; /* likewise */
    uint64_t shrink_id;
    unsigned sheds, wakes;
};

/* Who a client is. Root is the daemon's user. */
struct who {
    uint32_t uid, group; /* a supplementary one; its gid is its uid */
    uint64_t pid_namespace, job, outer_job;
    const char *cgroup;
    bool lacks_gpu; /* it shows no device node */
};

/* A request other than a lease. */
struct call {
    uint64_t id;
    Wire__Message *answer; /* or NULL */
    uint32_t error;
    int descriptor;
};
enum { CALLS_MAX = 1024 };

struct rig {
    struct peer peers[PEERS_MAX];
    struct broker *broker;
    struct client *control;
    uint64_t now_ms, wake_ms, last_id;

    struct chunk chunks[CHUNKS_MAX];
    struct event events[CHUNKS_MAX];
    struct list jobs[MEMORIES];
    uint64_t outsiders; /* bytes of the GPU that other programs hold */
    bool driver_stalled;
    int allocation_error, event_error;
    unsigned allocations, frees, queries, context_drops;

    struct call calls[CALLS_MAX];
    unsigned call_count;
    State__Buffer *kept; /* the last record, until it is discarded */

    /* The latest of each kind that was sent to anybody. */
    struct error report;
    uint32_t refusal;
    Wire__Trimmed trimmed;
    unsigned trims, sent;
    Wire__Message *stats;
};
extern struct rig rig;

/* ---- rig.c: the clock, the driver and the operator ---- */

/* Ends the last test's world. Both memories have 100 MiB, no headroom and a context for good, but
 * for `options`. */
void rig_start(const char *options);
struct gpu_traits {
    bool lists_processes, is_integrated, is_host_node;
};
void rig_start_on(struct gpu_traits traits, const char *options);
void rig_stop(void);
/* A broker for broker_reconfigure(), with options as above. */
struct broker *rig_model(const char *options);
struct client *rig_add_client(uint32_t pid, struct who who, const char *name, void *process);
void rig_advance(void);
/* Finishes the memory's oldest job. Returns false if there is none. */
bool rig_run_job(unsigned memory);
/* Lets all happen that takes no time. */
void rig_settle(void);
/* Lets time pass, waking the broker only when it has asked to be woken. */
void rig_pass(uint64_t duration_ms);
uint64_t rig_driver_bytes(unsigned memory);
unsigned rig_event_count(void);
/* Valid until the next call. */
const Wire__Stats *rig_stats(void);
#define GPU_STATS (rig_stats()->memories[GPU])
/* Sends the message with an id of its own, and settles. */
struct call *rig_call(struct client *client, Wire__Message message);
#define RIG_CALL(client, FIELD, field, body) rig_call(client, WIRE_MESSAGE(FIELD, field, 0, body))
/* Opens a control session. */
struct client *rig_operator(struct who who);
void rig_show_gpu(struct client *client);
void rig_trim(const char *memory, bool cache_only);

/* ---- rig_peer.c: clients that keep to the protocol ---- */

struct peer *peer_join(unsigned memory);
struct peer *peer_join_as(unsigned memory, struct who who);
void peer_connect(struct peer *peer);
void peer_disconnect(struct peer *peer);
/* Flags its page. From then on its events read as complete, though its kernels run on. */
void peer_kill(struct peer *peer);
/* What the daemon does when the pidfd signals. */
void peer_bury(struct peer *peer);

void peer_send(struct peer *peer, const Wire__Message *message);
void peer_deliver(struct peer *peer, const Wire__Message *message, int descriptor);
/* Acts on its oldest unread message. Returns false if it cannot. */
bool peer_read(struct peer *peer);

/* NULL if it has too many open. The answer is good until the peer's next lease. */
struct ask *peer_lease(struct peer *peer, Wire__Lease lease);
/* These two also settle; the second requires a grant. */
struct ask *peer_ask(struct peer *peer, uint64_t mib, uint64_t wait_ms);
struct chunk *peer_take(struct peer *peer, uint64_t mib);

struct view *peer_view(struct peer *peer, const struct chunk *chunk);
void peer_set_use(struct peer *peer, struct chunk *chunk, enum use use);
/* Behind a slot if its kernel still runs. Returns false if no slot is free. */
bool peer_release(struct peer *peer, struct chunk *chunk);
void peer_close(struct peer *peer, struct chunk *chunk);
/* Takes a segment and releases it, so that it is cached and still mapped. */
struct chunk *peer_leave_cached(struct peer *peer, uint64_t mib);
/* Takes a segment and releases it under a running kernel. */
struct chunk *peer_leave_pending(struct peer *peer, uint64_t mib);
struct chunk *peer_hold_idle(struct peer *peer, uint64_t mib);

/* ---- rig_limits.c: limits and jobs, in cuda:0 ---- */

/* As in Wire__SetLimit. Returns the refusal's error, or 0. */
uint32_t rig_limit(const char *kind, const char *subject, const char *limit, const char *reserve);
/* The operator starts the job, or asks again for it. */
struct call *rig_job(struct client *starter, uint64_t job, const char *limit, const char *reserve,
                     uint64_t wait_ms);
