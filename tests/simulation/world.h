/* A made-up node around the real broker and real heaps, in one thread.
 *
 * Processes (process.c, pool.c, pages.c, tasks.c) reach the daemon (daemon.c) through queues, and
 * the driver (driver.c) does its jobs whenever chance says. The ledger (ledger.c, names.c,
 * shares.c) sees only what crosses the broker's edge, keeps its own record of it, and judges each
 * answer (audit.c). */
#pragma once

#include "client/src/heap/hole.h"
#include "common/bytes.h"
#include "common/clock.h"
#include "daemon/broker/broker.h"
#include "tests/support/runner.h"

enum { MEMORIES = 3, HOST = 2, STREAMS = 2, SLOTS = 2, BLOCKS_MAX = 24, OPENED_MAX = 4 };
enum { CAPACITY = 128 << 20, DEVICE_BYTES = 160 << 20, LEASE_TIMEOUT_MS = 5000 };
enum { GROWTHS_MAX = 2, ANSWER_TIMEOUT_MS = 1000 };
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
};
#define BIT(index) (1U << (index))
#define JOB_BITS (BIT(JOBS) - 1)
#define NO_LIMIT UINT64_MAX

#define EXPECT(condition) (LIKELY(condition) ? (void)0 : world_fail(#condition, __FILE__, __LINE__))

/* Each must happen within a million steps. */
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
    X(reload) X(reload_below_use) X(block_unparked) X(grant_of_a_page) X(page_given_up) \
    X(page_left_behind_kernel) X(second_range) X(pages_abandoned) X(pages_cancelled) \
    X(pages_of_the_dead) X(pages_from_two_daemons) X(pages_across_reload)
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
    uint64_t size;
    bool is_daemons, is_stored, is_for_buffer, is_zeroed, is_filled;
    unsigned references;       /* mappings, and letters on their way */
    struct process *last_user; /* to whom it was last granted */
    struct list uses;
};

struct event {
    struct map_entry number;
    struct process *owner;
    unsigned slot;
    struct fence fences[STREAMS];
};

/* A message on its way. Without one it is the end of the socket. */
struct letter {
    struct list link;
    Wire__Message *message;
    struct chunk *chunk;
};

struct mapping {
    struct list link;
    struct chunk *chunk;
    uint64_t instance, id;
    Wire__Transport transport;
    struct segment *segment; /* NULL once it is released */
    bool is_old;             /* from an earlier session */
    uintptr_t page;          /* its place in the segment's range, or 0 */
    bool is_leaving;         /* it lies in a hole, until its fences are complete */
    struct fence fences[STREAMS];
};

/* A live block. */
struct held {
    uintptr_t address;
    uint64_t size;
    struct timeline *stream;
    struct use *uses; /* one for each chunk that it lies in */
};

/* A request whose answer the process has not read. */
struct wish {
    uint64_t id;
    Wire__Message__BodyCase kind;
    unsigned memory, stream;
    uint64_t size;
    struct growth *growth; /* if it is for a page */
};

/* A block that is getting its pages. */
struct growth {
    struct filling filling;
    struct wish wish;
    uintptr_t page; /* the next */
    uint64_t began_ms, patience_ms, instance, reloads;
    bool only_if_spare, is_continued, is_asking;
};

struct pool {
    struct process *process;
    unsigned memory;
    Wire__Transport transport;
    struct arena *arena;
    struct timeline streams[STREAMS];
    struct list mappings;
    struct held blocks[BLOCKS_MAX];
    unsigned block_count, growth_count;
    uint64_t usual_size;
    struct growth growths[GROWTHS_MAX];
    bool has_dawdled; /* for so long that the daemon need not have kept a block's room */
    struct {
        struct event *event;
        bool is_busy;
    } slots[SLOTS];
};

struct opened {
    uint64_t id;
    unsigned memory;
    struct chunk *chunk;
    bool is_draft;
};

struct process {
    struct page page;
    struct list link;
    unsigned place;
    uint32_t pid;
    const struct person *person;
    unsigned subjects;
    bool is_alive, is_stopped, is_stingy, is_answering, has_vanished;
    bool believes_connected, is_socket_whole;
    struct list inbox, outbox;
    struct pool pools[MEMORIES];
    struct wish wishes[3];
    struct opened opened[OPENED_MAX];
    unsigned next_job_memory;

    /* The daemon's side. */
    struct client *client;
    bool has_session;
    struct list asks, charges;
    struct holding {
        uint64_t leased, pending, orphaned;
    } holdings[MEMORIES];
};

/* A request that the broker has, and has not answered. */
struct ask {
    struct list link;
    struct process *process;
    Wire__Message *message;
    uint64_t arrival_ms, patience_ms, deadline_ms;
    uint64_t rules_version;
    bool is_cancelled, has_had_turn;
    /* Of a request for memory. */
    unsigned memory, subjects;
    uint64_t least, most;
    bool was_solvent;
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
    bool has_faults, has_rules, has_buffers, has_pages, is_tracing;
    uint64_t now_ms, wake_ms;
    struct process *places[PLACES];
    struct list processes; /* the dead too, whose kernels are remembered */

    struct broker *broker; /* NULL while the daemon is down */
    uint64_t instance;
    struct options options[MEMORIES];
    bool has_news;       /* something has changed since broker_advance() */
    uint64_t utterances; /* messages and jobs from the broker */

    struct map chunks, events;
    struct list jobs[MEMORIES];
    uint64_t physical_bytes[MEMORIES], outsiders[MEMORIES];
    uint64_t daemon_bytes[MEMORIES]; /* from a job's submission to that of freeing's end */
    int driver_error;
    bool is_driver_stalled, has_driver_refused;

    struct list records;
    struct rules rules[MEMORIES];
    uint64_t rules_version;
    struct {
        bool exists, is_owned;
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

/* world.c */
__attribute__((noreturn)) void world_fail(const char *what, const char *file, unsigned line);
void *world_new(size_t size);
void world_begin(uint64_t seed);
void world_step(void);
/* Mends all faults, and lets only those that wait hold on to anything. */
void world_drain(void);
void world_end(void);

/* driver.c */
struct chunk *chunk_new(unsigned memory, uint64_t size); /* NULL if the device is full */
struct chunk *chunk_in(const Wire__Message *message, int descriptor);
void chunk_drop(struct chunk *chunk);
void chunk_tidy(struct chunk *chunk);
struct event *event_in(const Wire__Slot *slot);
void driver_submit(void *context, unsigned memory, struct job *job);
bool driver_run(unsigned memory);
void driver_lose_daemon(void);

/* uses.c: who may touch which bytes of a chunk */
struct use {
    struct list link;
    struct use *next; /* of the same live block */
    uint64_t from, to;
    struct timeline *stream;
    uint64_t fence; /* UINT64_MAX while the block is live */
};
/* With `is_ordered` the new user runs on the stream, behind the kernels that are on it. */
void use_begin(struct held *held, struct chunk *chunk, uint64_t from, uint64_t to, bool is_ordered);
bool chunk_is_quiet(struct chunk *chunk);
void stream_finish(struct timeline *stream);

/* daemon.c */
void daemon_start(void);
void daemon_stop(void);
/* Takes world.options anew, and other rules in place of the file's. */
void daemon_reload(void);
void daemon_accept(struct process *process);
bool daemon_read(struct process *process);
void daemon_bury(struct process *process);
void daemon_advance(void);
/* Checks the books, and the statistics against the ledger. */
void daemon_check(void);
Wire__Message *message_copy(const Wire__Message *message);
void letter_post(struct list *box, const Wire__Message *message, struct chunk *chunk);
void letter_free(struct letter *letter);
void socket_break(struct process *process, bool loses_letters);

/* process.c */
void process_start(unsigned place);
void process_connect(struct process *process);
void process_send(struct process *process, const Wire__Message *message);
/* Sends it with an id of its own, unless too many are open. */
struct wish *process_ask(struct process *process, Wire__Message *message, unsigned memory);
bool process_wishes(const struct process *process, Wire__Message__BodyCase kind);
bool process_read(struct process *process);
void process_kill(struct process *process);
uint64_t any_wait_ms(void);

/* pool.c */
void pool_open(struct pool *pool, struct process *process, unsigned memory);
void pool_abandon(struct pool *pool);
void pool_check(struct pool *pool);
struct request pool_request(struct pool *pool, struct wish wish);
void pool_use_block(struct pool *pool, const struct block *block, struct wish wish);
/* Without a daemon it may allocate. Returns false if nothing will come. */
bool pool_lease(struct pool *pool, struct wish wish, Wire__Lease *body);
void pool_allocate(struct pool *pool);
void pool_free(struct pool *pool);
void pool_take_grant(struct pool *pool, struct wish wish, const Wire__Grant *grant,
                     struct chunk *chunk);
void pool_give_back(struct pool *pool, uint64_t bytes);
void pool_unmap(struct pool *pool, uint64_t id);
void pool_release_pages(struct pool *pool, bool waits);
void pool_close_old(struct pool *pool);
void pool_run_kernels(struct pool *pool);

/* pages.c */
void pages_use(struct held *held, const struct block *block, bool is_ordered);
void pages_grow(struct pool *pool, struct wish wish);
/* Goes on with a block that has paused between two pages, if there is one. */
bool pages_resume(struct pool *pool);
void pages_take(struct pool *pool, struct growth *growth, struct mapping *mapping);
/* The driver has refused a local page. */
void pages_retry(struct pool *pool, struct growth *growth);
void pages_take_refusal(struct pool *pool, struct growth *growth, uint32_t error);
void pages_lose_session(struct pool *pool);
void pages_vacate(struct mapping *mapping);
void pages_give_up(struct pool *pool, uint64_t bytes);
void pages_abandon_all(struct pool *pool);
void pages_remove_ranges(struct pool *pool);
void pages_check(struct pool *pool);

/* tasks.c */
void task_use_buffers(struct process *process);
void task_take_buffer(struct process *process, const Wire__Buffer *buffer, struct chunk *chunk);
/* Sets a rule by chance that a config file could hold. */
void task_configure(struct broker *model);
void task_operate(struct process *process);
void task_cancel(struct process *process, Wire__Message__BodyCase kind);
unsigned subject_named(const Wire__SetLimit *rule);

/* ledger.c */
void ledger_reset(void);
void ledger_forget_settings(void);
void ledger_note_rule(const Wire__SetLimit *rule, bool is_by_hand);
void ledger_note(struct process *process, const Wire__Message *message);
void ledger_grant(struct process *process, unsigned memory, const Wire__Grant *grant);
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
void names_clear(void);

/* shares.c: limits and reservations, worked out afresh each time */
bool shares_are_solvent(unsigned memory);
void shares_judge_grant(const struct ask *ask, uint64_t size);
void shares_judge_refusal(const struct ask *ask);
bool shares_are_deadlocked(const struct ask *ask);
bool shares_are_hopeless(const struct ask *ask);
uint64_t shares_withheld(unsigned memory);

/* audit.c */
void audit_request(struct process *process, const Wire__Message *message);
void audit_answer(struct process *process, const Wire__Message *message, struct chunk *chunk);
void audit_drop_asks(struct process *process);
void audit_waiting(void);
