/* The driver: physical memory, IPC events, and the broker's jobs. */
#include <stdlib.h>
#include <string.h>

#include "tests/simulation/tally.h"

uint64_t driver_free_bytes(unsigned memory) {
    return memory >= HOST
               ? FREE_BYTES_UNKNOWN
               : excess(DEVICE_BYTES, world.physical_bytes[memory] + world.outsiders[memory]);
}

struct chunk *chunk_new(unsigned memory, uint64_t size, struct process *owner) {
    if (size > driver_free_bytes(memory)) {
        if (owner)
            owner->refusals++;
        ++*(owner ? &seen.refusal_of_local_memory : &seen.driver_full);
        return NULL;
    }
    struct chunk *chunk = world_new(sizeof *chunk);
    chunk->memory = memory;
    chunk->size = size;
    chunk->last_user = owner;
    chunk->is_shared = !owner;
    list_init(&chunk->uses);
    map_insert(&world.chunks, &chunk->number, ++world.serial);
    world.physical_bytes[memory] += size;
    return chunk;
}

static uint64_t number_in(const uint8_t *handle) {
    uint64_t number;
    memcpy(&number, handle, sizeof number);
    return number;
}

static bool is_outdated(uint64_t number) {
    return !world.broker || number < world.first_serial;
}

struct chunk *chunk_by_handle(const uint8_t *handle) {
    if (is_outdated(number_in(handle)))
        return NULL;
    struct chunk *chunk = MAP_FIND(&world.chunks, number_in(handle), struct chunk, number);
    EXPECT(chunk && chunk->is_daemons);
    return chunk;
}

struct chunk *chunk_in(const Wire__Message *message, int descriptor) {
    const bool has_handle =
        message->body_case == WIRE__MESSAGE__BODY_GRANT && message->grant->handle.len;
    EXPECT(message->has_fd == (descriptor >= 0));
    if (!has_handle && descriptor < 0)
        return NULL;
    const uint64_t number =
        has_handle ? number_in(message->grant->handle.data) : (uint64_t)descriptor;
    struct chunk *chunk = MAP_FIND(&world.chunks, number, struct chunk, number);
    EXPECT(chunk && chunk->is_daemons);
    return chunk;
}

static struct event *event_by_number(uint64_t number) {
    struct event *event = MAP_FIND(&world.events, number, struct event, number);
    EXPECT(event || is_outdated(number));
    return event;
}

struct event *event_by_handle(const uint8_t *handle) {
    return event_by_number(number_in(handle));
}

void event_record(uint64_t number, uint64_t end_ms) {
    struct event *event = event_by_number(number);
    if (event)
        event->end_ms = end_ms;
}

void chunk_tidy(struct chunk *chunk) {
    if (chunk->references || chunk->is_daemons || chunk->is_stored)
        return;
    LIST_FOR_EACH (struct use, use, &chunk->uses, link)
        free(use);
    world.physical_bytes[chunk->memory] -= chunk->size;
    map_remove(&world.chunks, &chunk->number);
    free(chunk);
}

void chunk_drop(struct chunk *chunk) {
    if (chunk) {
        chunk->references--;
        chunk_tidy(chunk);
    }
}

/* ---- Jobs ---- */

static void note_refusal(unsigned memory, uint64_t size) {
    world.ceilings[memory].bytes =
        shares_ceiling(memory, size, memory < HOST ? driver_free_bytes(memory) : 0);
    world.ceilings[memory].since_ms = world.now_ms;
}

static int allocate(unsigned memory, struct work_item *job) {
    struct resource *resource = job->resource;
    struct chunk *chunk = world.driver_error ? NULL : chunk_new(memory, job->size, NULL);
    if (!chunk) {
        world.daemon_bytes[memory] -= job->size;
        if (world.driver_error != -EIO)
            note_refusal(memory, job->size);
        seen.driver_error += world.driver_error != 0;
        return world.driver_error ? world.driver_error : -ENOMEM;
    }
    chunk->is_daemons = true;
    chunk->is_for_buffer = resource->is_for_buffer;
    chunk->is_zeroed = job->must_zero || memory >= HOST;
    if (resource->transport == WIRE__TRANSPORT__TRANSPORT_IPC)
        memcpy(resource->handle, &chunk->number.key, sizeof chunk->number.key);
    else
        resource->descriptor = (int)chunk->number.key;
    return 0;
}

/* The daemon need not wait for these: unlike an import, a mapping keeps the memory. */
static unsigned mappings_of_leavers(const struct chunk *chunk) {
    unsigned count = 0;
    FOR_EACH_PROCESS (process)
        LIST_FOR_EACH (struct view, view, &process->space.views, link)
            count += view->chunk == chunk && view->kind == VIEW_MAPPED &&
                     process->left & BIT(chunk->memory);
    return count;
}

static int free_chunk(const struct work_item *job) {
    const struct resource *resource = job->resource;
    uint64_t number = (uint64_t)resource->descriptor;
    if (resource->descriptor < 0)
        memcpy(&number, resource->handle, sizeof number);
    struct chunk *chunk = MAP_FIND(&world.chunks, number, struct chunk, number);
    EXPECT(chunk && chunk->is_daemons && !chunk->is_stored && chunk->size == job->size);
    EXPECT(chunk->references == mappings_of_leavers(chunk) || chunk->is_for_buffer);
    LIST_FOR_EACH (struct record, record, &world.records, link)
        EXPECT(record->chunk != chunk);
    world.daemon_bytes[chunk->memory] -= chunk->size;
    chunk->is_daemons = false;
    chunk_tidy(chunk);
    return 0;
}

static int create_event(struct resource *resource) {
    if (world.driver_error)
        return world.driver_error;
    struct event *event = resource->object = world_new(sizeof *event);
    map_insert(&world.events, &event->number, ++world.serial);
    memcpy(resource->handle, &event->number.key, sizeof event->number.key);
    return 0;
}

static int query_event(const struct event *event, unsigned memory) {
    if (world.driver_error && below(2000) == 0) /* rarely, as the broker logs each as an error */
        return -EIO;
    if (!event->owner->is_alive) {
        seen.event_of_the_dead++;
        return 0; /* though its kernels run on */
    }
    if (event->end_ms > world.now_ms) {
        seen.late_event++;
        return -EAGAIN;
    }
    ledger_complete(event, memory);
    return 0;
}

static int destroy_event(struct event *event) {
    EXPECT(!world.broker || !event->owner || !event->owner->is_alive || event->owner->left);
    map_remove(&world.events, &event->number);
    free(event);
    return 0;
}

static int drop_context(unsigned memory) {
    MAP_FOR_EACH (struct chunk, chunk, &world.chunks, number)
        EXPECT(chunk->memory != memory || !chunk->is_daemons || chunk->is_for_buffer);
    seen.context_dropped++;
    return 0;
}

uint64_t driver_allocating(unsigned memory) {
    uint64_t bytes = 0;
    LIST_FOR_EACH (struct work_item, job, &world.jobs[memory], link)
        bytes += job->kind == WORK_ALLOCATE ? job->size : 0;
    return bytes;
}

/* The most that the broker can have in its books. */
static uint64_t counted_bytes(void) {
    uint64_t bytes = world.daemon_bytes[0] + tally_now(0).orphaned;
    FOR_EACH_PROCESS (process)
        bytes += process->holdings[0].local;
    return bytes;
}

/* Outsiders show only as far as the device's own figure bears them out. */
static void list_processes(struct process_list *list) {
    enum { CONTEXT_BYTES = DEVICE_BYTES / 16 };
    const uint64_t used = DEVICE_BYTES - driver_free_bytes(0), counted = counted_bytes(),
                   uncounted = excess(used, max_u64(world.outside.counted, counted));
    list->count = world.outsiders[0] > 0;
    list->entries[0] = (struct device_process){.pid = UINT32_MAX, .bytes = world.outsiders[0]};
    world.outside.least =
        world.outsiders[0] <= uncounted ? world.outsiders[0] : excess(uncounted, CONTEXT_BYTES);
    world.outside.most = excess(used, counted - tally_now(0).orphaned);
    world.outside.serial = world.outside.begun_serial;
}

static int call_driver(unsigned memory, struct work_item *job) {
    switch (job->kind) {
    case WORK_ALLOCATE:
        return allocate(memory, job);
    case WORK_FREE:
        return free_chunk(job);
    case WORK_CREATE_EVENT:
        return create_event(job->resource);
    case WORK_QUERY_EVENT:
        return query_event(job->resource->object, memory);
    case WORK_DESTROY_EVENT:
        return destroy_event(job->resource->object);
    case WORK_DROP_CONTEXT:
        return drop_context(memory);
    case WORK_LIST_PROCESSES:
        list_processes(job->processes);
        break;
    case WORK_MEASURE:
        break;
    }
    return 0;
}

void driver_submit(void *context, unsigned memory, struct work_item *job) {
    (void)context;
    if (job->kind != WORK_QUERY_EVENT && job->kind != WORK_MEASURE)
        TRACE("%s gets job %d, of %s", devices[memory].name, job->kind, BYTES(job->size));
    if (job->kind == WORK_LIST_PROCESSES) {
        world.outside.begun_serial = ++world.serial;
        world.outside.counted = counted_bytes();
    }
    world.utterances += job->kind != WORK_QUERY_EVENT;
    world.daemon_bytes[memory] += job->kind == WORK_ALLOCATE ? job->size : 0;
    EXPECT(job->kind != WORK_ALLOCATE || world.daemon_bytes[memory] <= capacity_of(memory));
    list_append(&world.jobs[memory], &job->link);
}

bool driver_run(unsigned memory) {
    struct work_item *job =
        world.is_driver_stalled ? NULL : LIST_POP(&world.jobs[memory], struct work_item, link);
    if (!job)
        return false;
    job->result = call_driver(memory, job);
    job->reason = "the paper GPU says no";
    job->free_bytes = driver_free_bytes(memory);
    world.has_news = true;
    broker_work_done(world.broker, memory, job);
    return true;
}

void driver_lose_daemon(void) {
    for (unsigned memory = 0; memory < MEMORIES; memory++) {
        list_init(&world.jobs[memory]);
        world.daemon_bytes[memory] = 0;
    }
    MAP_FOR_EACH (struct event, event, &world.events, number)
        destroy_event(event);
    MAP_FOR_EACH (struct chunk, chunk, &world.chunks, number) {
        chunk->is_daemons = false;
        chunk_tidy(chunk);
    }
}
