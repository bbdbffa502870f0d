/* A made-up node around the real broker and the real library, in one thread.
 *
 * Each worker (process.c) runs a copy of the library (module.c) under a program, a GPU and a libc
 * that are made up (guest/). Its threads are coroutines (fiber.c). Workers and gpucachectl
 * (operator.c) reach the daemon (daemon.c) through queues (socket.c), and the driver (driver.c)
 * does its jobs whenever chance says (world.c). The ledger (ledger.c, names.c, shares.c) sees only
 * what crosses the broker's edge, keeps its own record of it, and judges each answer (audit.c).
 * uses.c judges each block, turns.c who is served first, and holdings.c what processes really hold,
 * through the restarts that journals.c bridges. */
#pragma once

#include "common/bytes.h"
#include "common/clock.h"
#include "common/map.h"
#include "daemon/broker/broker.h"
#include "tests/simulation/space.h"
#include "tests/support/runner.h"

/* The memories before HOST are GPUs. */
enum { HOST = 2, PINNED, MEMORIES, GPUS = MEMORIES /* together, for limits */ };
enum { CAPACITY = 128 << 20, DEVICE_BYTES = 160 << 20, LEASE_TIMEOUT_MS = 5000 };
enum { STREAMS = 8 }; /* on which a process runs kernels */
/* The places of processes: workers, then the gpucachectl of each job, then the administrator's. */
enum { WORKERS = 6, JOBS = 3, ADMIN = WORKERS + JOBS, PLACES };

/* Each subject of a limit, from narrow to wide. A set of them is a word of bits. */
enum {
    JOB_0,
    CLIENT_0 = JOB_0 + JOBS,
    USER_0 = CLIENT_0 + WORKERS,
    CGROUP_INNER = USER_0 + 3,
    CGROUP_OUTER,
    GROUP_0,
    SUBJECTS = GROUP_0 + 2,
    EACH_CLIENT = SUBJECTS,
    EACH_USER,
};
#define BIT(index) (1U << (index))
#define JOB_BITS (BIT(JOBS) - 1)
#define NO_LIMIT UINT64_MAX
enum { UNSET = INT32_MIN }; /* a priority */
enum { RECOVERY_MS = 1500 };

#define EXPECT(condition) (LIKELY(condition) ? (void)0 : world_fail(#condition, __FILE__, __LINE__))
#define TRACE(...) (world.is_tracing ? world_trace(__VA_ARGS__) : (void)0)

/* Each must happen in a test of full length. */
/* clang-format off */
#define HAPPENINGS(X) \
    X(block_reused) X(block_reused_behind_kernel) X(block_after_waiting) X(block_without_daemon) \
    X(grant_ipc) X(grant_vmm) X(grant_memfd) X(grant_local) X(grant_from_another_process) \
    X(grant_after_waiting) X(grant_under_limit) X(grant_beside_reservation) \
    X(grant_within_reservation) X(refusal_for_shortage) X(refusal_for_limit) X(deadlock) \
    X(hopeless_wait) X(cancellation) X(reclaim) X(unmap) X(release_behind_event) X(late_event) \
    X(event_of_the_dead) X(rule_set) X(rule_refused) X(job_admitted) X(job_nested) X(trim) \
    X(draft) X(draft_withdrawn) X(draft_taken_over) X(buffer_published) X(buffer_opened) \
    X(buffer_denied) X(buffer_removed) X(buffer_expired) X(buffer_evicted) X(buffer_restored) \
    X(buffer_orphaned) X(segment_orphaned) X(kill) X(exec) X(stop) X(broken_socket) X(restart) \
    X(driver_full) X(driver_error) X(driver_stall) X(context_dropped) X(early_wake) \
    X(reload) X(reload_below_use) X(grant_of_a_page) X(page_given_up) X(block_across_pages) \
    X(pages_cancelled) X(pages_of_the_dead) X(pages_from_two_daemons) X(pages_across_reload) \
    X(decay_checked) X(trim_checked) X(exit_checked) X(stats_checked) X(pool_closed) X(exit) X(last_give_back) \
    X(context_recorded) X(use_known_to_context) X(session_given_up) X(opening_failed) \
    X(deadlock_by_outsiders) X(refusal_by_outsiders) X(refusal_of_local_memory) \
    X(device_reset) X(call_in_old_context) X(crash) X(rule_recalled) X(job_recalled) \
    X(stopped_holder_recalled) X(absentee_gone) X(growth_under_limit_without_daemon) \
    X(grant_beside_absentee) X(grant_under_gpus_limit) X(grant_by_priority) X(grant_in_passing) \
    X(barred) X(barred_by_priority) X(barred_by_age) X(priority_capped) X(priority_refused) \
    X(job_placed) X(job_beside_outsiders) X(page_asleep) X(page_woken) X(wake_failed) \
    X(wake_without_daemon) X(free_asleep) X(sleeper_listed)
/* clang-format on */
#define AS_FIELD(name) unsigned long name;

struct person {
    uint32_t uid, pid_namespace;
    const char *cgroup;
    unsigned subjects; /* beyond its user */
};

/* A piece of physical memory. It lasts while anybody has it. */
struct chunk {
    struct map_entry number; /* its handle, or its descriptor */
    unsigned memory;
    unsigned pool_memory; /* of its last block: a process pins host memory of its own */
    uint64_t size;
    bool is_shared; /* a daemon has allocated it */
    bool is_daemons, is_stored, is_for_buffer, is_zeroed, is_filled;
    bool is_copy;    /* of a chunk that may sleep */
    bool is_overdue; /* a trim that was disturbed has given it up, and later ones need not wait */
    unsigned references;       /* mappings, descriptors, and letters on their way */
    struct process *last_user; /* to whom it was last granted */
    struct list uses;
    uint64_t mark; /* scratch of holdings.c */
};

struct event {
    struct map_entry number;
    struct process *owner;
    unsigned slot;
    uint64_t end_ms; /* of the work that was last recorded in it */
};

/* A message on its way. Without one it is the end of the socket. */
struct letter {
    struct list link;
    Wire__Message *message;
    struct chunk *chunk;
};

/* What some work is ordered after: the last kernel of each stream, and when all will have ended. */
struct frontier {
    uint64_t kernels[STREAMS], end_ms;
};

struct kernel {
    unsigned stream;
    unsigned unordered_on; /* the streams that may reuse its bytes without waiting for it */
    uint64_t number, end_ms;
};

struct range_of_bytes {
    uintptr_t address;
    uint64_t size;
};

/* A part of a chunk that a kernel touches, or with no kernel that a live block has. */
struct use {
    struct list link;
    struct process *process;
    uintptr_t base; /* where that has the chunk */
    uint64_t from, to;
    struct kernel kernel;
    bool is_saved; /* a copy has it as it is, so the chunk may go */
};

struct process {
    struct list link;
    unsigned place;
    uint32_t pid;
    const struct person *person;
    unsigned subjects;
    uint64_t death_ms;
    bool is_alive, is_stopped, is_stingy, is_interrupted, is_exiting, has_vanished;
    bool has_socket, is_socket_whole;
    bool is_unheard; /* the daemon leaves its letters unread */
    struct list inbox, outbox;

    /* A worker's. */
    const struct module *module;
    struct list fibers;
    struct space space;
    unsigned calls;  /* threads that have a turn; the others wait on this field */
    bool must_leave; /* at its next turn */
    unsigned long turns, grants, refusals;

    /* An operator's. */
    unsigned next_job_memory, open_requests;

    /* The daemon's side. */
    struct client *client;
    bool has_session, has_listed;
    bool is_absent;   /* the last daemon knew it, and it has not come back */
    bool is_informed; /* it has heard all that a daemon had to say of its limits */
    uint64_t held_at_stop[MEMORIES];
    struct page *page;
    int page_descriptor;
    unsigned left;                /* the memories in which it has said its last */
    uint64_t kept_until_ms[HOST]; /* the room for the rest of a wake */
    struct list asks, charges;
    struct holding {
        uint64_t leased, pending, orphaned;
        uint64_t local;  /* a part of the first */
        uint64_t asleep; /* it counts only against limits */
    } holdings[MEMORIES];
};

/* A request that the broker has, and has not answered. */
struct ask {
    struct list link;
    struct process *process;
    Wire__Message *message;
    uint64_t arrival_ms, patience_ms, deadline_ms;
    uint64_t rules_version;
    uint64_t undecided_version; /* of the rules, when it surely was not yet with the driver */
    bool is_cancelled, has_had_turn, is_wake;
    /* Of a request for memory. */
    unsigned memory, subjects;
    uint64_t least, most;
    uint64_t ceiling; /* see shares_ceiling() */
    bool was_solvent;
    /* See turns.c. */
    uint64_t serial;
    int32_t priority;
    unsigned emptied; /* the processes and jobs that have held nothing since it arrived */
    bool is_doubtful, has_been_behind, is_passing, is_barred, may_pass, continues_wake;
};

/* The ledger's note of a named buffer. */
struct record {
    struct list link;
    uint64_t id, charged, ttl_ms, expiry_ms;
    unsigned memory, subjects, mode;
    const struct person *owner;
    char name;
    struct process *writer;
    struct chunk *chunk;
    State__Buffer *stored; /* while it is published */
    bool is_evictable, is_being_removed;
    unsigned users, listers; /* sets of places */
};

struct rules {
    uint64_t limits[SUBJECTS], reserves[SUBJECTS];
    uint64_t client_limit, user_limit;
    unsigned by_hand; /* the subjects whose rules a reload leaves; then the two defaults */
};

struct world {
    uint64_t seed, random, step, serial;
    uint64_t digest; /* of all messages and their times */
    uint64_t slice;  /* a thread is preempted at one in so many chances */
    bool has_faults, has_outsiders, has_rules, has_buffers, has_pages, has_sleep, is_tracing;
    bool is_crowded; /* short of memory, with many newcomers, and no standing rule but priorities */
    uint64_t now_ms, wake_ms;
    struct process *places[PLACES];
    struct process *running; /* or NULL */
    struct list processes;   /* the dead too, whose kernels are remembered */

    struct broker *broker; /* NULL while the daemon is down */
    uint64_t instance, first_serial;
    struct options options[MEMORIES];
    bool has_news;       /* something has changed since broker_advance() */
    uint64_t utterances; /* messages and jobs from the broker */

    struct map chunks, events;
    struct list jobs[MEMORIES];
    uint64_t physical_bytes[MEMORIES], outsiders[MEMORIES];
    uint64_t daemon_bytes[MEMORIES]; /* from a job's submission to that of freeing's end */
    int driver_error;
    bool is_driver_stalled;
    struct {
        uint64_t bytes, since_ms;
    } ceilings[MEMORIES];  /* see shares_ceiling() */
    uint64_t disturbances; /* see returns.c */

    struct list records;
    struct list journals[JOURNAL_KINDS];
    struct list settings; /* the config file's rules, as letters */
    uint64_t started_ms;  /* of the daemon */
    struct {
        uint64_t least, most; /* that the last measurement shows outsiders to have */
        uint64_t serial, begun_serial, counted;
    } outside; /* of the first GPU */
    int32_t priorities[EACH_USER + 1], max_priorities[EACH_USER + 1];
    int64_t step_ms;
    struct kept_limit {
        uint64_t bytes;
        bool is_kept;
    } kept_limits[MEMORIES + 1][SUBJECTS];
    struct rules rules[MEMORIES + 1];
    uint64_t rules_version;
    struct {
        bool exists, is_owned;
        uint32_t founder; /* a pid, which keeps the job going after a restart */
        bool awaits_founder;
        unsigned subjects;
    } job_notes[JOBS];
};
extern struct world world;
extern struct happenings { HAPPENINGS(AS_FIELD) } seen;
extern const struct device devices[MEMORIES];

/* NOLINTBEGIN(bugprone-macro-parentheses): a declarator takes none */
#define FOR_EACH_PROCESS(item)                                                                     \
    for (struct process **item##_place = world.places, *item;                                      \
         item##_place < world.places + PLACES; item##_place++)                                     \
        if ((item = *item##_place))
/* NOLINTEND(bugprone-macro-parentheses) */

static inline uint64_t below(uint64_t bound) {
    return test_random(&world.random, bound);
}
#define ANY_OF(array) ((array)[below(LENGTH(array))])

/* CAPACITY is the most. */
static inline uint64_t capacity_of(unsigned memory) {
    return world.options[memory].capacity;
}

static inline bool is_worker(const struct process *process) {
    return process->place < WORKERS;
}

static inline bool asks_for_pages(const struct ask *ask) {
    return ask->message->body_case == WIRE__MESSAGE__BODY_LEASE && ask->message->lease->page_size;
}

static inline bool is_job(const struct ask *ask) {
    return ask->message->body_case == WIRE__MESSAGE__BODY_START_JOB;
}

/* It asks for either GPU. */
static inline bool is_alternative(const struct ask *ask) {
    return is_job(ask) && ask->message->start_job->n_alternatives > 0;
}

static inline bool asks_in(const struct ask *ask, unsigned memory) {
    return ask->least && (is_alternative(ask) ? memory < HOST : memory == ask->memory);
}

/* Its first turn may wait until the last daemon's clients are back, or for a measurement. */
static inline bool may_be_held_back(const struct ask *ask) {
    return (ask->arrival_ms < world.started_ms + RECOVERY_MS && world.started_ms) ||
           (is_job(ask) && asks_in(ask, 0));
}

static inline uint64_t held_by(const struct process *process, unsigned memory) {
    const struct holding *holding = &process->holdings[memory];
    return holding->leased + holding->pending + holding->orphaned;
}

/* world.c */
__attribute__((noreturn)) void world_fail(const char *what, const char *file, unsigned line);
void world_print_seed(void);
PRINTF_LIKE(1) void world_trace(const char *format, ...);
void *world_new(size_t size);
void world_begin(uint64_t seed);
void world_step(void);
/* Mends all faults, and lets only those that wait hold on to anything. */
void world_drain(void);
void world_end(void);
uint64_t any_wait_ms(void);

/* driver.c */
uint64_t driver_free_bytes(unsigned memory);
/* For a process, or with NULL for the daemon. Returns NULL if the device is full. */
struct chunk *chunk_new(unsigned memory, uint64_t size, struct process *owner);
struct chunk *chunk_in(const Wire__Message *message, int descriptor);
void chunk_drop(struct chunk *chunk);
void chunk_tidy(struct chunk *chunk);
/* These two give NULL if the daemon that made the handle has gone. */
struct chunk *chunk_by_handle(const uint8_t *handle);
struct event *event_by_handle(const uint8_t *handle);
void event_record(uint64_t number, uint64_t end_ms);
void driver_submit(void *context, unsigned memory, struct work_item *job);
uint64_t driver_allocating(unsigned memory);
bool driver_run(unsigned memory);
void driver_lose_daemon(void);

/* uses.c. Addresses are those of the process that runs. */
bool chunk_is_quiet(struct chunk *chunk);
bool chunk_has_block(const struct chunk *chunk);
/* A new block, for work on that stream. Without a frontier it is ordered after nothing. Returns
 * the streams that the program itself must have it wait for. */
unsigned uses_claim(struct range_of_bytes block, unsigned memory, unsigned stream,
                    const struct frontier *behind);
void uses_drop(struct range_of_bytes block);
void uses_launch(struct range_of_bytes bytes, struct kernel kernel);
/* Of a whole chunk, to the host or back. Its blocks then have their contents in both. */
void uses_copy(uintptr_t to, uintptr_t from, uint64_t size, struct kernel copy);
/* It is where it was, with what it last held, and nothing still runs on it. */
void uses_expect_whole(struct range_of_bytes block);
void uses_expect_none(const struct view *view);

/* socket.c */
Wire__Message *message_copy(const Wire__Message *message);
/* protobuf-c's own functions, for the module, which has others of their names. */
ProtobufCMessage *message_unpack(const ProtobufCMessageDescriptor *descriptor,
                                 ProtobufCAllocator *allocator, size_t size, const uint8_t *bytes);
void message_free_unpacked(ProtobufCMessage *message, ProtobufCAllocator *allocator);
void letter_post(struct list *box, const Wire__Message *message, struct chunk *chunk);
/* Returns the frame's size. `frame` may be NULL. */
size_t letter_pack(const struct letter *letter, uint8_t *frame);
void letter_free(struct letter *letter);
void letters_lose(struct list *box);
bool socket_connect(struct process *process);
void socket_send_frame(struct process *process, const uint8_t *frame, size_t size, bool has_fd);
void socket_deliver(struct process *process, const Wire__Message *message, struct chunk *chunk);
void socket_break(struct process *process, bool loses_letters);
void socket_close(struct process *process);

/* daemon.c */
void daemon_start(void);
void daemon_stop(bool is_crash);
/* Takes world.options anew, and other rules in place of the file's. */
void daemon_reload(void);
bool daemon_read(struct process *process);
void daemon_bury(struct process *process);
void daemon_drop_page(struct process *process);
void daemon_advance(void);
/* Checks the books, and the statistics against the ledger. */
void daemon_check(void);

/* journals.c */
void journals_record(void *context, enum journal_kind kind, const State__Entry *body);
enum presence journals_look_for(void *context, const struct identity *identity, bool is_holder);
void journals_replay(void);
void journals_clear(void);

/* process.c */
void process_start(unsigned place);
/* Lets it go on with what it has begun, for a moment. Returns false if it has nothing to do. */
bool process_run(struct process *process);
/* Has it begin something. */
void process_give_turn(struct process *process);
void process_kill(struct process *process);

/* operator.c */
void operator_act(struct process *process);
bool operator_read(struct process *process);
/* Adds a rule by chance to the config file. */
void operator_configure(void);
/* By its name or its UUID. */
unsigned memory_named(const char *name);
unsigned subject_named(const Wire__SetLimit *rule);

/* ledger.c */
void ledger_reset(void);
void ledger_note_stop(void);
void ledger_recall(struct process *process, unsigned memory, uint64_t bytes, uint64_t asleep);
void ledger_forget_owner(uint32_t pid);
void ledger_forget_settings(void);
void ledger_note_rule(const Wire__SetLimit *rule, bool is_by_hand);
void ledger_note(struct process *process, const Wire__Message *message);
void ledger_grant(const struct ask *ask, const Wire__Grant *grant);
void ledger_complete(const struct event *event, unsigned memory);
void ledger_confirm(const struct ask *ask);
void ledger_begin_session(struct process *process);
void ledger_end_session(struct process *process);
void ledger_forget(struct process *process);
void ledger_compare(const Wire__Stats *stats);

/* names.c */
struct record *record_by_id(uint64_t id);
void names_note(struct process *process, const Wire__Message *message);
void names_judge(const struct ask *ask, const Wire__Message *answer, struct chunk *chunk);
void names_check_waiting(const struct ask *ask);
const struct process *names_awaited_writer(const struct ask *ask); /* or NULL */
void names_check_expiry(void);
void names_end_session(const struct process *process);
void names_forget(const struct process *process);
int names_keep(void *context, const State__Buffer *stored, int descriptor, struct error *error);
void names_discard(void *context, uint64_t id);
void names_restore(void);
void names_recall(const struct process *process, const State__Process__Opening *opening);
void names_clear(void);

/* shares.c: limits and reservations, worked out afresh each time */
/* How much of a device is left to gpucache, once its driver has refused `size`. */
uint64_t shares_ceiling(unsigned memory, uint64_t size, uint64_t free_bytes);
bool shares_are_solvent(unsigned memory);
void shares_judge_grant(const struct ask *ask, uint64_t size);
void shares_judge_refusal(const struct ask *ask);
bool shares_are_deadlocked(const struct ask *ask);
bool shares_are_hopeless(const struct ask *ask);
uint64_t shares_withheld(unsigned memory);

/* turns.c */
int32_t turns_ceiling(unsigned subjects);
void turns_rank(struct ask *ask);
void turns_compare(const Wire__Stats *stats);
/* Before the broker decides. */
void turns_review(void);
void turns_note_end(const struct ask *ended);
void turns_judge_grant(const struct ask *ask);

/* holdings.c */
void holdings_check(void);
void holdings_note_new_rules(void);

/* audit.c */
void audit_request(struct process *process, const Wire__Message *message);
void audit_answer(struct process *process, const Wire__Message *message, struct chunk *chunk);
void audit_drop_asks(struct process *process);
void audit_waiting(void);

/* returns.c: what a process must have given back */
struct calm {
    bool holds;
    uint64_t disturbances;
    unsigned long turns;
};
/* Before a trim, a close or an exit of the process that runs. Only one that nothing disturbs is
 * judged. */
struct calm returns_begin(void);
void returns_judge_trim(struct calm calm, unsigned memory);
void returns_judge_exit(struct calm calm);
/* For one that has made no call for longer than any pool's idle_ms. */
void returns_judge_decay(const struct process *process);
