/* The broker as a whole: its memories and its clock. */
#include "daemon/broker/broker.h"

#include <assert.h>
#include <stdlib.h>
#include <strings.h>

#include "common/log.h"
#include "daemon/broker/memory/account.h"
#include "daemon/broker/memory/backup.h"
#include "daemon/broker/memory/budget.h"
#include "daemon/broker/memory/cache.h"
#include "daemon/broker/memory/giveback.h"
#include "daemon/broker/memory/outside.h"
#include "daemon/broker/memory/roster.h"
#include "daemon/broker/memory/segment.h"
#include "daemon/broker/memory/slot.h"
#include "daemon/broker/quota/quota.h"
#include "daemon/broker/requests/fresh_stats.h"
#include "daemon/broker/requests/recall.h"
#include "daemon/broker/requests/reconfigure.h"
#include "daemon/broker/requests/sleep_command.h"
#include "daemon/broker/requests/survey.h"
#include "daemon/broker/requests/trim.h"
#include "daemon/broker/schedule/deadlock.h"
#include "daemon/broker/schedule/naming.h"
#include "daemon/broker/schedule/queue.h"
#include "daemon/broker/schedule/upkeep.h"
#include "daemon/broker/schedule/waiter.h"

enum {
    DETACHED_POLL_MS = 250,
    DEATH_GRACE_MS = 1000, /* from a flagged page to a death that no pidfd has announced */
};

static void memory_init(struct broker *broker, unsigned index, const struct device *device) {
    struct memory *memory = &broker->memories[index];
    memory->broker = broker;
    memory->index = index;
    memory->device = device;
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
    list_init(&memory->unused_imports);
    list_init(&memory->busy_slots);
    list_init(&memory->idle_slots);
    list_init(&memory->waiters);
    list_init(&memory->buffers);
    list_init(&memory->seekers);
    list_init(&memory->sleep.sleepers);
}

struct broker *broker_new(const struct broker_host *host, uint64_t instance,
                          const struct device *devices, const struct options *options,
                          unsigned count, const char *no_gpu_reason, uint64_t now_ms) {
    assert(count <= DEVICES_MAX);
    struct broker *broker = calloc(1, sizeof *broker + (count + 1) * sizeof broker->memories[0]);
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
    list_init(&broker->stats_askers);
    list_init(&broker->sleep.backup_askers);
    list_init(&broker->sleep.commanders);
    list_init(&broker->roster.changed);
    list_init(&broker->recovery.absent);
    broker->events.id = instance;
    broker->default_priority = broker->default_max_priority = PRIORITY_UNSET;
    static const struct device all_gpus = {.name = "gpus"};
    memory_init(broker, count, &all_gpus);
    for (unsigned i = 0; i < count; i++) {
        struct memory *memory = &broker->memories[i];
        memory_init(broker, i, &devices[i]);
        memory_configure(memory, &options[i]);
        broker_gpus(broker)->capacity += memory_is_gpu(memory) ? memory->capacity : 0;
    }
    budget_find(broker);
    return broker;
}

static void submit_nothing(void *context, unsigned memory, struct work_item *work) {
    (void)context;
    (void)memory;
    (void)work;
}

void broker_free(struct broker *broker) {
    broker->host.submit = submit_nothing;
    broker->host.record = NULL;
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

void broker_drop_descriptors(struct broker *broker) {
    FOR_EACH_MEMORY (memory, broker)
        LIST_FOR_EACH (struct segment, segment, &memory->segments[SEGMENT_CACHED], state_link)
            if (segment->resource.descriptor >= 0 && !segment_is_pinned(segment))
                segment_retire(segment);
}

static void finish_free(struct segment *segment) {
    struct memory *memory = segment->memory;
    if (segment->work.result < 0)
        log_error("%s: freeing %s failed: %s", memory->device->name, BYTES(segment->size),
                  segment->work.reason);
    memory->counts.frees++;
    memory->counts.freed_bytes += segment->size;
    segment_delete(segment);
}

void broker_work_done(struct broker *broker, unsigned index, struct work_item *work) {
    struct memory *memory = &broker->memories[index];
    switch (work->kind) {
    case WORK_ALLOCATE:
        memory->free_bytes = work->free_bytes;
        lease_allocated(CONTAINER_OF(work, struct segment, work));
        break;
    case WORK_FREE:
        memory->free_bytes = work->free_bytes;
        finish_free(CONTAINER_OF(work, struct segment, work));
        break;
    case WORK_MEASURE:
        memory->free_bytes = work->free_bytes;
        memory->measuring = memory->making_context = false;
        break;
    case WORK_LIST_PROCESSES:
        outside_measured(memory);
        break;
    case WORK_CREATE_EVENT:
    case WORK_QUERY_EVENT:
    case WORK_DESTROY_EVENT:
        slot_work_done(memory, work);
        break;
    case WORK_DROP_CONTEXT:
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
    recall_look_for_absent(broker);
    deadlock_check(broker);
    limits_enforce(broker_gpus(broker));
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
    fresh_stats_advance(broker);
    backups_advance(broker);
    sleep_commands_advance(broker);
    roster_keep_up(broker);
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
