/* The broker as a whole: its memories, its clock and its self-check. */
#include <assert.h>
#include <stdlib.h>

#include "common/log.h"
#include "daemon/broker/books.h"

enum {
    DETACHED_POLL_MS = 250,
    DEATH_GRACE_MS = 1000, /* from a flagged page to a death that no pidfd has announced */
};

static void memory_init(struct memory *memory, const struct device *device,
                        const struct options *options) {
    const uint64_t total = device->total_bytes;
    const bool is_gpu = device->backend->kind == WIRE__KIND__KIND_CUDA;
    memory->device = device;
    memory->options = *options;
    memory->headroom = is_gpu ? amount_bytes(options->headroom, total, min_u64(GIB, total / 4)) : 0;
    memory->capacity = amount_bytes(options->capacity, total,
                                    is_gpu ? excess(total, memory->headroom) : total / 2);
    memory->cache_limit = options_cache_limit(options, is_gpu ? total : memory->capacity,
                                              device->backend->kind == WIRE__KIND__KIND_HOST);
    memory->driver_limit = UINT64_MAX;
    memory->free_bytes = FREE_BYTES_UNKNOWN;
    memory->measure_round = ++memory->broker->serial;
    for (size_t i = 0; i < SEGMENT_STATES; i++)
        list_init(&memory->segments[i]);
    for (size_t i = 0; i < CACHE_BINS; i++)
        list_init(&memory->bins[i]);
    list_init(&memory->accounts);
    list_init(&memory->owing);
    list_init(&memory->unused_marks);
    list_init(&memory->busy_slots);
    list_init(&memory->idle_slots);
    list_init(&memory->waiters);
}

struct broker *broker_new(const struct broker_host *host, uint64_t instance,
                          const struct device *devices, const struct options *options,
                          unsigned count, const char *no_gpu_reason, uint64_t now_ms) {
    assert(count <= DEVICES_MAX);
    struct broker *broker = calloc(1, sizeof *broker + count * sizeof broker->memories[0]);
    if (!broker)
        return NULL;
    broker->host = *host;
    broker->instance = instance;
    broker->started_ms = broker->now_ms = now_ms;
    broker->no_gpu_reason = no_gpu_reason;
    broker->memory_count = count;
    list_init(&broker->clients);
    list_init(&broker->detached);
    list_init(&broker->trims);
    for (unsigned i = 0; i < count; i++) {
        broker->memories[i].broker = broker;
        broker->memories[i].index = i;
        memory_init(&broker->memories[i], &devices[i], &options[i]);
    }
    return broker;
}

static void submit_nothing(void *context, unsigned memory, struct job *job) {
    (void)context;
    (void)memory;
    (void)job;
}

void broker_free(struct broker *broker) {
    broker->host.submit = submit_nothing;
    LIST_FOR_EACH (struct client, client, &broker->clients, link)
        broker_end_session(client);
    LIST_FOR_EACH (struct client, client, &broker->clients, link)
        broker_bury(client);
    MAP_FOR_EACH (struct segment, segment, &broker->segments, id)
        segment_delete(segment);
    map_clear(&broker->segments);
    for (unsigned i = 0; i < broker->memory_count; i++)
        LIST_FOR_EACH (struct slot, slot, &broker->memories[i].idle_slots, link)
            free(slot);
    free(broker);
}

uint64_t broker_capacity(const struct broker *broker, unsigned memory) {
    return broker->memories[memory].capacity;
}

void client_refuse(const struct client *client, uint64_t request_id, int code, const char *report) {
    Wire__Refuse refuse = WIRE__REFUSE__INIT;
    refuse.error = (uint32_t)-code;
    refuse.report = (char *)report;
    client_send(client, &WIRE_MESSAGE(REFUSE, refuse, request_id, &refuse), -1);
}

void memory_submit(struct memory *memory, struct job *job, enum job_kind kind,
                   struct resource *resource, uint64_t size) {
    *job = (struct job){
        .kind = kind, .size = size, .resource = resource, .free_bytes = FREE_BYTES_UNKNOWN};
    memory->broker->host.submit(memory->broker->host.context, memory->index, job);
}

static void finish_free(struct segment *segment) {
    struct memory *memory = segment->memory;
    if (segment->job.result < 0)
        log_error("%s: freeing %s failed: %s", memory->device->name, BYTES(segment->size),
                  segment->job.reason);
    memory->counts.frees++;
    memory->counts.freed_bytes += segment->size;
    segment_delete(segment);
}

void broker_job_done(struct broker *broker, unsigned index, struct job *job) {
    struct memory *memory = &broker->memories[index];
    switch (job->kind) {
    case JOB_ALLOCATE:
        memory->free_bytes = job->free_bytes;
        lease_allocated(CONTAINER_OF(job, struct segment, job));
        break;
    case JOB_FREE:
        memory->free_bytes = job->free_bytes;
        finish_free(CONTAINER_OF(job, struct segment, job));
        break;
    case JOB_MEASURE:
        memory->free_bytes = job->free_bytes;
        memory->measuring = false;
        break;
    case JOB_CREATE_EVENT:
    case JOB_QUERY_EVENT:
    case JOB_DESTROY_EVENT:
        slot_job_done(memory, job);
        break;
    }
}

void broker_set_time(struct broker *broker, uint64_t now_ms) {
    broker->now_ms = now_ms;
}

/* exec() ends a client and flags its page, but never signals its pidfd. */
static void bury_the_vanished(struct broker *broker) {
    LIST_FOR_EACH (struct client, client, &broker->detached, detached_link) {
        if (!client->died_ms && page_owner_died(client->page))
            client->died_ms = broker->now_ms;
        if (!client->died_ms)
            wake_by(broker, broker->now_ms + DETACHED_POLL_MS);
        else if (is_due(broker, client->died_ms + DEATH_GRACE_MS))
            broker_bury(client);
    }
}

uint64_t broker_advance(struct broker *broker) {
    broker->wake_ms = TIME_NEVER;
    bury_the_vanished(broker);
    for (unsigned i = 0; i < broker->memory_count; i++) {
        struct memory *memory = &broker->memories[i];
        accounts_check_overdue(memory);
        leases_serve(memory);
        headroom_keep(memory);
        cache_decay(memory);
        slots_poll(memory);
    }
    trims_advance(broker);
    /* The steps above may have asked clients for answers, whose timeouts must be set. */
    for (unsigned i = 0; i < broker->memory_count; i++)
        accounts_check_overdue(&broker->memories[i]);
    return broker->wake_ms;
}

/* ---- Self-check ---- */

#define VERIFY(condition)                                                                          \
    ((condition) ? (void)0 : (log_error("the books are wrong: %s", #condition), abort()))

static void check_account(const struct account *account) {
    uint64_t leased = 0, pending = 0, count = 0, closing = 0;
    LIST_FOR_EACH (struct segment, segment, &account->leases, place_link) {
        const struct mark *mark = mark_find(segment, account);
        VERIFY(segment->state == SEGMENT_LEASED && segment->holder == account && mark &&
               !mark->closing);
        leased += segment->size;
        count++;
    }
    for (unsigned s = 0; s < WIRE_SLOTS_MAX; s++) {
        if (!account->slots[s])
            continue;
        LIST_FOR_EACH (struct segment, segment, &account->slots[s]->segments, place_link) {
            VERIFY(segment->state == SEGMENT_PENDING && account->slots[s]->busy);
            pending += segment->size;
            count++;
        }
    }
    LIST_FOR_EACH (struct mark, mark, &account->marks, account_link)
        closing += mark->closing;
    VERIFY(leased == account->leased && pending == account->pending);
    VERIFY(count == account->segment_count && closing == account->unmaps_owed);
}

static void check_memory(const struct memory *memory) {
    uint64_t reserved = 0, leased = 0, pending = 0, orphaned = 0;
    for (unsigned state = 0; state < SEGMENT_STATES; state++) {
        uint64_t bytes = 0;
        LIST_FOR_EACH (struct segment, segment, &memory->segments[state], state_link) {
            VERIFY(segment->state == state && (!segment->tainted || state >= SEGMENT_RETIRING));
            VERIFY(state != SEGMENT_FREEING || list_is_empty(&segment->marks));
            VERIFY(state != SEGMENT_RETIRING || !list_is_empty(&segment->marks));
            bytes += segment->size;
        }
        VERIFY(bytes == memory->bytes[state]);
        reserved += bytes;
    }
    LIST_FOR_EACH (struct account, account, &memory->accounts, memory_link) {
        check_account(account);
        leased += account->leased;
        pending += account->pending;
        orphaned += account->orphaned;
    }
    VERIFY(reserved == memory->reserved && reserved <= memory->capacity);
    VERIFY(leased == memory->bytes[SEGMENT_LEASED] && pending == memory->bytes[SEGMENT_PENDING]);
    VERIFY(orphaned == memory->orphaned);
}

void broker_check(struct broker *broker) {
    for (unsigned i = 0; i < broker->memory_count; i++)
        check_memory(&broker->memories[i]);
}
