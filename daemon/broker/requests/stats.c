#include "daemon/broker/requests/stats.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/broker/core/activity.h"
#include "daemon/broker/memory/account.h"
#include "daemon/broker/memory/backup.h"
#include "daemon/broker/memory/budget.h"
#include "daemon/broker/memory/sleeper.h"
#include "daemon/broker/schedule/naming.h"

/* A row has under 1,100 bytes, so these, all buffers and all outsiders fit in one message. */
enum { LISTED_WAITERS_MAX = 4096, CLIENTS_PER_MESSAGE = 8192 };

struct listing {
    const struct identity *viewer;
    Wire__Stats stats;
    /* Of all users' buffers. One has its maker's very identity, for as long as that lasts. */
    size_t charge_count;
    struct charge {
        const struct identity *maker;
        unsigned memory;
        uint64_t bytes;
        Wire__BufferStats *row; /* or NULL, if it is hidden */
    } * charges;
    struct buffer_texts {
        struct clean_text name, cgroup;
    } * texts; /* for stats.buffers */
};

/* The best of a set. */
static char *transport_name(unsigned transports) {
    static const char *const names[] = {"ipc", "vmm", "memfd", "local"};
    return (char *)(transports ? names[__builtin_ctz(transports)] : "");
}

static void describe_memory(const struct memory *memory, Wire__MemoryStats *stats,
                            struct uuid_text *uuid) {
    const struct device *device = memory->device;
    *uuid = device->product[0] ? uuid_format(device->uuid) : (struct uuid_text){""};
    wire__memory_stats__init(stats);
    stats->name = (char *)device->name;
    stats->backend = transport_name(device->transports);
    stats->device = (char *)device->product;
    stats->uuid = uuid->text;
    stats->capacity = memory->capacity;
    stats->reserved = memory->reserved;
    stats->leased = memory->bytes[SEGMENT_LEASED];
    stats->pending = memory->bytes[SEGMENT_PENDING] + memory->bytes[SEGMENT_ALLOCATING];
    stats->cached = memory->bytes[SEGMENT_CACHED];
    stats->retiring = memory->bytes[SEGMENT_RETIRING] + memory->bytes[SEGMENT_FREEING];
    stats->published = memory->bytes[SEGMENT_PUBLISHED];
    stats->orphaned = memory->orphaned;
    stats->outside = memory->outside.bytes;
    stats->unusable =
        memory->capacity - min_u64(memory_usable(memory), budget_beside_allocated(memory));
    stats->asleep = memory->sleep.asleep;
    stats->copied_out = memory->sleep.copied_out;
    stats->copied_in = memory->sleep.copied_in;
    stats->wakes = memory->sleep.wakes;
    stats->wake_ms = memory->sleep.wake_ms;
    stats->total = device->total_bytes;
    stats->withheld = memory->withheld;
    stats->has_context = memory->has_context || memory->dropping_context;
    stats->peak_reserved = memory->counts.peak_reserved;
    stats->segments = memory->segment_count;
    stats->leases = memory->counts.leases;
    stats->cache_hits = memory->counts.cache_hits;
    stats->driver_allocations = memory->counts.allocations;
    stats->driver_frees = memory->counts.frees;
    stats->reclaims = memory->counts.reclaims;
    stats->refusals = memory->counts.refusals;
    LIST_FOR_EACH (struct buffer, buffer, &memory->buffers, link)
        stats->buffers += buffer->state == BUFFER_PUBLISHED;
}

static void list_outsiders(struct listing *listing, const struct memory *memory) {
    const struct process_list *list = &memory->outside.processes;
    for (const struct device_process *p = list->entries; p < list->entries + list->count; p++) {
        if (!identity_may_see(listing->viewer, p->uid)) {
            listing->stats.hidden_outsiders++;
            continue;
        }
        Wire__OutsiderStats *row = listing->stats.outsiders[listing->stats.n_outsiders++];
        wire__outsider_stats__init(row);
        row->pid = p->pid;
        row->uid = p->uid;
        row->name = (char *)p->name;
        row->memory = (char *)memory->device->name;
        row->bytes = p->bytes;
    }
}

/* ---- Buffers ---- */

static const char *buffer_name(const struct buffer *buffer) {
    return (buffer->original ? buffer->original : buffer)->name;
}

static const char *buffer_state_name(const struct buffer *buffer) {
    if (buffer->state != BUFFER_UNNAMED)
        return buffer->state == BUFFER_DRAFT ? "draft" : "published";
    return buffer->original ? "copy" : buffer->segment ? "removed" : "orphaned";
}

static Wire__BufferStats *add_buffer(struct listing *listing, const struct buffer *buffer) {
    struct buffer_texts *texts = &listing->texts[listing->stats.n_buffers];
    Wire__BufferStats *row = listing->stats.buffers[listing->stats.n_buffers++];
    *texts = (struct buffer_texts){text_cleaned(buffer_name(buffer)),
                                   text_cleaned(buffer->payer.identity->cgroup)};
    wire__buffer_stats__init(row);
    row->uid = buffer->payer.identity->uid;
    row->name = texts->name.text;
    row->memory = (char *)buffer->memory->device->name;
    row->state = (char *)buffer_state_name(buffer);
    row->bytes = buffer->charged;
    row->clients = buffer_users(buffer);
    row->cgroup = texts->cgroup.text;
    return row;
}

static void list_buffers(struct listing *listing, const struct memory *memory) {
    LIST_FOR_EACH (struct buffer, buffer, &memory->buffers, link) {
        const struct identity *owner = buffer->payer.identity;
        if (buffer->charged > 0)
            listing->charges[listing->charge_count++] = (struct charge){
                owner, memory->index, buffer->charged,
                identity_may_see(listing->viewer, owner->principal) ? add_buffer(listing, buffer)
                                                                    : NULL};
    }
}

/* ---- Clients ---- */

struct buffer_bytes {
    uint64_t published, opened;
};

static void find_buffers(struct listing *listing, struct client *client,
                         struct buffer_bytes *in_memory) {
    for (const struct charge *c = listing->charges; c < listing->charges + listing->charge_count;
         c++) {
        if (c->maker != client->payer.identity)
            continue;
        in_memory[c->memory].published += c->bytes;
        if (c->row) {
            c->row->pid = client->pid;
            c->row->has_maker = true;
        }
    }
    MAP_FOR_EACH (struct opening, opening, &client->openings, entry)
        in_memory[opening->buffer->memory->index].opened += opening->buffer->charged;
}

static void describe_account(struct account *account, struct buffer_bytes buffers,
                             Wire__ClientStats *stats, Wire__MemoryStats *totals) {
    const struct usage usage = account_usage(account);
    struct client *client = account->client;
    wire__client_stats__init(stats);
    stats->pid = client->pid;
    stats->uid = client->payer.identity->uid;
    stats->name = client->name;
    stats->cgroup = client->cgroup.text;
    stats->priority = client->priority;
    stats->idle_ms = client_idle_ms(client);
    stats->memory = totals->name;
    stats->transport = transport_name(account->transport);
    stats->state = (char *)account_state(account);
    stats->leased = account->leased;
    stats->pending = account->pending;
    stats->orphaned = account->orphaned;
    stats->published = buffers.published;
    stats->opened = buffers.opened;
    stats->segments = account->segment_count;
    stats->asleep = account_asleep(account);
    stats->may_sleep = sleeper_movable(account);
    stats->awake_reason = account->sleep.reason[0] ? account->sleep.reason : account->sleep.excuse;
    stats->copied_out = account->sleep.copied_out;
    stats->copied_in = account->sleep.copied_in;
    stats->wake_ms = account->sleep.wake_ms;
    totals->live += stats->live = usage.live;
    totals->requested += stats->requested = usage.requested;
    totals->idle += stats->idle = usage.idle;
    totals->clients += account_held(account) + buffers.published > 0;
    totals->unresponsive_clients += account_is_unresponsive(account);
    totals->delayed_clients += account_is_delayed(account);
}

static void list_client(struct listing *listing, struct client *client) {
    Wire__Stats *stats = &listing->stats;
    struct buffer_bytes buffers[DEVICES_MAX] = {0};
    find_buffers(listing, client, buffers);
    for (size_t i = 0; i < stats->n_memories; i++) {
        struct account *account = &client->accounts[i];
        if (list_is_empty(&account->memory_link) && buffers[i].published + buffers[i].opened == 0)
            continue;
        Wire__ClientStats row;
        describe_account(account, buffers[i], &row, stats->memories[i]);
        if (identity_may_see(listing->viewer, client->payer.identity->principal))
            *stats->clients[stats->n_clients++] = row;
        else
            stats->hidden_clients++;
    }
}

/* ---- Waiters ---- */

struct wait {
    const struct client *client;
    const char *request, *buffer;
    uint64_t size, arrival_ms;
};

static void add_waiter(struct listing *listing, const struct memory *memory, struct wait wait) {
    Wire__MemoryStats *totals = listing->stats.memories[memory->index];
    const struct client *client = wait.client;
    const uint64_t waited_ms = client->broker->now_ms - wait.arrival_ms;
    totals->waiters++;
    totals->longest_wait_ms = max_u64(totals->longest_wait_ms, waited_ms);
    if (!identity_may_see(listing->viewer, client->payer.identity->principal) ||
        listing->stats.n_waiters == LISTED_WAITERS_MAX)
        return;
    Wire__WaiterStats *row = listing->stats.waiters[listing->stats.n_waiters++];
    wire__waiter_stats__init(row);
    row->pid = client->pid;
    row->uid = client->payer.identity->uid;
    row->name = (char *)client->name;
    row->priority = client->priority;
    row->memory = totals->name;
    row->request = (char *)wait.request;
    row->buffer = (char *)wait.buffer;
    row->size = wait.size;
    row->waited_ms = waited_ms;
}

static void list_waiters(struct listing *listing, const struct memory *memory) {
    LIST_FOR_EACH (struct waiter, waiter, &memory->waiters, link)
        if (waiter->has_had_turn)
            add_waiter(listing, memory,
                       (struct wait){.client = waiter->account->client,
                                     .request = waiter->job          ? "reservation"
                                                : waiter->wake_bytes ? "wake"
                                                : waiter->buffer     ? "buffer"
                                                : waiter->page_size  ? "pages"
                                                                     : "segment",
                                     .buffer = waiter->buffer ? buffer_name(waiter->buffer) : "",
                                     .size = max_u64(waiter->min_size, waiter->wake_bytes),
                                     .arrival_ms = waiter->arrival_ms});
    LIST_FOR_EACH (struct seeker, seeker, &memory->seekers, link)
        add_waiter(listing, memory,
                   (struct wait){.client = seeker->client,
                                 .request = "open",
                                 .buffer = seeker->name,
                                 .arrival_ms = seeker->arrival_ms});
}

/* ---- The answer ---- */

static bool make_room(struct listing *listing, struct broker *broker) {
    size_t rows = 0, waiters = 0, outsiders = 0;
    LIST_FOR_EACH (struct client, client, &broker->clients, link) {
        waiters += client->waiter_count;
        rows += identity_may_see(listing->viewer, client->payer.identity->principal)
                    ? broker->memory_count
                    : 0;
    }
    FOR_EACH_MEMORY (memory, broker)
        outsiders += memory->outside.processes.count;
    Wire__Stats *stats = &listing->stats;
    stats->clients = wire_array_new(rows, sizeof **stats->clients);
    stats->waiters = wire_array_new(min_u64(waiters, LISTED_WAITERS_MAX), sizeof **stats->waiters);
    stats->outsiders = wire_array_new(outsiders, sizeof **stats->outsiders);
    stats->buffers = wire_array_new(broker->buffers.count, sizeof **stats->buffers);
    listing->charges = calloc(broker->buffers.count + 1, sizeof *listing->charges);
    listing->texts = calloc(broker->buffers.count + 1, sizeof *listing->texts);
    return stats->clients && stats->waiters && stats->outsiders && stats->buffers &&
           listing->charges && listing->texts;
}

static void send_in_parts(const struct client *asker, uint64_t request_id, Wire__Stats part) {
    Wire__ClientStats **next = part.clients, **end = next + part.n_clients;
    do {
        part.clients = next;
        part.n_clients = min_u64((size_t)(end - next), CLIENTS_PER_MESSAGE);
        next += part.n_clients;
        part.more = next < end;
        client_send(asker, &WIRE_MESSAGE(STATS, stats, request_id, &part), -1);
        wire__stats__init(&part);
    } while (next < end);
}

static void list_and_send(struct listing *listing, const struct client *asker,
                          uint64_t request_id) {
    struct broker *broker = asker->broker;
    Wire__MemoryStats memories[DEVICES_MAX], *memory_list[DEVICES_MAX] = {0};
    struct uuid_text uuids[DEVICES_MAX];
    Wire__Stats *stats = &listing->stats;
    stats->n_memories = broker->memory_count;
    stats->memories = memory_list;
    stats->version = (char *)GPUCACHE_BUILD_VERSION;
    stats->pid = broker->host.pid;
    stats->uptime_ms = broker->now_ms - broker->started_ms;
    stats->no_gpu_reason = (char *)broker->no_gpu_reason;
    stats->is_admin = listing->viewer->is_admin;
    stats->backups = broker->sleep.backups;
    stats->backup_capacity = backups_capacity(broker);
    stats->user_segments_max = broker->host.user_segments_max;
    FOR_EACH_MEMORY (memory, broker) {
        memory_list[memory->index] = &memories[memory->index];
        describe_memory(memory, &memories[memory->index], &uuids[memory->index]);
        list_outsiders(listing, memory);
        list_buffers(listing, memory);
        list_waiters(listing, memory);
    }
    LIST_FOR_EACH (struct client, client, &broker->clients, link)
        list_client(listing, client);
    send_in_parts(asker, request_id, *stats);
    stats->memories = NULL;
}

int stats_send(const struct client *asker, uint64_t request_id) {
    struct listing listing = {.viewer = asker->payer.identity, .stats = WIRE__STATS__INIT};
    const bool has_room = make_room(&listing, asker->broker);
    if (has_room)
        list_and_send(&listing, asker, request_id);
    free(listing.stats.clients);
    free(listing.stats.waiters);
    free(listing.stats.outsiders);
    free(listing.stats.buffers);
    free(listing.charges);
    free(listing.texts);
    return has_room ? 0 : -ENOMEM;
}
