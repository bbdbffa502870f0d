/* The broker as a whole: its memories and its clock. */
#include <assert.h>
#include <stdlib.h>
#include <strings.h>

#include "common/log.h"
#include "common/text.h"
#include "daemon/broker/books.h"

enum {
    DETACHED_POLL_MS = 250,
    DEATH_GRACE_MS = 1000, /* from a flagged page to a death that no pidfd has announced */
    DYING_MS_MAX = 3000,
};

static void memory_init(struct memory *memory, const struct device *device,
                        const struct options *options) {
    memory->device = device;
    memory_configure(memory, options);
    memory->driver_limit = memory->lasting_driver_limit = UINT64_MAX;
    memory->expiry_ms = TIME_NEVER;
    for (size_t i = 0; i < QUOTA_KINDS; i++)
        memory->default_limits[i] = LIMIT_NONE;
    memory->free_bytes = FREE_BYTES_UNKNOWN;
    memory->measure_round = ++memory->broker->serial;
    for (size_t i = 0; i < SEGMENT_STATES; i++)
        list_init(&memory->segments[i]);
    for (size_t i = 0; i < CACHE_BINS; i++)
        list_init(&memory->bins[i]);
    list_init(&memory->unwanted);
    list_init(&memory->give_backs);
    list_init(&memory->accounts);
    list_init(&memory->owing);
    list_init(&memory->earmarks);
    list_init(&memory->unused_marks);
    list_init(&memory->busy_slots);
    list_init(&memory->idle_slots);
    list_init(&memory->waiters);
    list_init(&memory->buffers);
    list_init(&memory->seekers);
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
    list_init(&broker->surveyors);
    list_init(&broker->payers);
    list_init(&broker->quotas);
    list_init(&broker->open_quotas);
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
    FOR_EACH_MEMORY (memory, broker) {
        buffers_forget_all(memory);
        LIST_FOR_EACH (struct slot, slot, &memory->idle_slots, link)
            free(slot);
    }
    map_clear(&broker->buffers);
    MAP_FOR_EACH (struct segment, segment, &broker->segments, id)
        segment_delete(segment);
    map_clear(&broker->segments);
    quotas_delete_all(broker);
    events_forget(&broker->events);
    free(broker);
}

bool broker_has_buffers(const struct broker *broker) {
    return broker->buffers.count > 0;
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

void client_confirm(const struct client *client, uint64_t request_id) {
    Wire__Empty empty = WIRE__EMPTY__INIT;
    client_send(client, &WIRE_MESSAGE(DONE, done, request_id, &empty), -1);
}

bool client_is_admin(const struct client *client, uint64_t request_id, const char *what) {
    if (client->payer.identity->is_admin)
        return true;
    struct error report;
    error_set(&report, 0,
              "only its admin_group, and root and the daemon's user in its own PID namespace, may "
              "%s; this is uid %u%s",
              what, client->payer.identity->uid,
              client->payer.identity->pid_namespace == NAMESPACE_OURS ? ""
                                                                      : ", in another namespace");
    client_refuse(client, request_id, -EPERM, report.text);
    return false;
}

bool client_is_dying(struct client *client) {
    if (!page_owner_died(client->page))
        return false;
    if (!client->died_ms)
        client->died_ms = client->broker->now_ms;
    return !is_due(client->broker, client->died_ms + DYING_MS_MAX);
}

bool memory_is_named(const struct memory *memory, const char *name) {
    const struct device *device = memory->device;
    return strcasecmp(name, device->name) == 0 ||
           (device->kind == WIRE__KIND__KIND_CUDA && strcasecmp(name, "cuda") == 0) ||
           (device->product[0] && strcasecmp(name, uuid_format(device->uuid).text) == 0);
}

int memory_say_unknown(const struct broker *broker, const char *name, struct error *error) {
    error_set(error, 0, "the daemon has no memory \"%s\"; it serves", CLEAN(name));
    for (unsigned i = 0; i < broker->memory_count; i++)
        error_append(error, " %s", broker->memories[i].device->name);
    return -ENODEV;
}

void memory_submit(struct memory *memory, struct job *job, enum job_kind kind,
                   struct resource *resource, uint64_t size) {
    *job = (struct job){
        .kind = kind, .size = size, .resource = resource, .free_bytes = FREE_BYTES_UNKNOWN};
    if (kind == JOB_ALLOCATE)
        job->must_zero =
            resource->transport == WIRE__TRANSPORT__TRANSPORT_VMM || memory->has_had_strangers;
    if (kind == JOB_ALLOCATE || kind == JOB_CREATE_EVENT || kind == JOB_MEASURE)
        memory->has_context = memory->device->kind == WIRE__KIND__KIND_CUDA;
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
        memory->measuring = memory->making_context = false;
        break;
    case JOB_CREATE_EVENT:
    case JOB_QUERY_EVENT:
    case JOB_DESTROY_EVENT:
        slot_job_done(memory, job);
        break;
    case JOB_DROP_CONTEXT:
        memory->free_bytes = FREE_BYTES_UNKNOWN;
        memory->dropping_context = false;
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

static void make_pass(struct broker *broker) {
    broker->wake_ms = TIME_NEVER;
    bury_the_vanished(broker);
    deadlock_check(broker);
    FOR_EACH_MEMORY (memory, broker) {
        accounts_check_overdue(memory);
        buffers_expire(memory);
        capacity_enforce(memory);
        limits_enforce(memory);
        queue_serve(memory);
        naming_serve(memory);
        give_backs_advance(memory);
        headroom_keep(memory);
        cache_decay(memory);
        slots_poll(memory);
        context_keep(memory);
    }
    trims_advance(broker);
    surveys_advance(broker);
    /* The steps above may have asked clients for answers, whose timeouts must be set. */
    FOR_EACH_MEMORY (memory, broker)
        accounts_check_overdue(memory);
}

/* What a later step of a pass changes may be what an earlier one waits for, and nothing else would
 * wake the broker for that. */
uint64_t broker_advance(struct broker *broker) {
    do {
        broker->has_changed = false;
        make_pass(broker);
    } while (broker->has_changed);
    return broker->wake_ms;
}
