#include "daemon/broker/requests/stats.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/broker/memory/account.h"
#include "daemon/broker/memory/buffer.h"

enum { LISTED_WAITERS_MAX = 4096 };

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

static void describe_account(struct account *account, Wire__ClientStats *stats,
                             Wire__MemoryStats *totals) {
    const struct usage usage = account_usage(account);
    wire__client_stats__init(stats);
    stats->pid = account->client->pid;
    stats->uid = account->client->payer.identity->uid;
    stats->name = account->client->name;
    stats->cgroup = account->client->cgroup.text;
    stats->memory = totals->name;
    stats->transport = transport_name(account->transport);
    stats->state = (char *)account_state(account);
    stats->leased = account->leased;
    stats->pending = account->pending;
    stats->orphaned = account->orphaned;
    stats->segments = account->segment_count;
    totals->live += stats->live = usage.live;
    totals->requested += stats->requested = usage.requested;
    totals->idle += stats->idle = usage.idle;
    totals->clients += account_held(account) > 0;
    totals->unresponsive_clients += account_is_unresponsive(account);
}

static void describe_waiter(const struct waiter *waiter, Wire__WaiterStats *stats,
                            Wire__MemoryStats *totals) {
    struct client *client = waiter->account->client;
    wire__waiter_stats__init(stats);
    stats->pid = client->pid;
    stats->uid = client->payer.identity->uid;
    stats->name = client->name;
    stats->memory = totals->name;
    stats->request = (char *)(waiter->job         ? "reservation"
                              : waiter->buffer    ? "buffer"
                              : waiter->page_size ? "pages"
                                                  : "segment");
    stats->size = waiter->min_size;
    stats->waited_ms = client->broker->now_ms - waiter->arrival_ms;
    totals->waiters++;
    totals->longest_wait_ms = max_u64(totals->longest_wait_ms, stats->waited_ms);
}

static void list_waiters(const struct memory *memory, const struct client *asker,
                         Wire__Stats *stats) {
    LIST_FOR_EACH (struct waiter, waiter, &memory->waiters, link) {
        if (!waiter->has_had_turn)
            continue;
        Wire__WaiterStats entry;
        describe_waiter(waiter, &entry, stats->memories[memory->index]);
        if (identity_may_see(asker->payer.identity, waiter->payer->identity->principal) &&
            stats->n_waiters < LISTED_WAITERS_MAX)
            *stats->waiters[stats->n_waiters++] = entry;
    }
}

int stats_send(const struct client *asker, uint64_t request_id) {
    struct broker *broker = asker->broker;
    size_t account_count = 0, waiter_count = 0;
    LIST_FOR_EACH (struct client, client, &broker->clients, link)
        waiter_count += client->waiter_count;
    FOR_EACH_MEMORY (memory, broker)
        LIST_FOR_EACH (struct account, account, &memory->accounts, memory_link)
            account_count++;
    Wire__Stats stats = WIRE__STATS__INIT;
    stats.clients = wire_array_new(account_count, sizeof **stats.clients);
    stats.waiters =
        wire_array_new(min_u64(waiter_count, LISTED_WAITERS_MAX), sizeof **stats.waiters);
    if (!stats.clients || !stats.waiters) {
        free(stats.clients);
        free(stats.waiters);
        return -ENOMEM;
    }
    Wire__MemoryStats memories[DEVICES_MAX], *memory_list[DEVICES_MAX];
    struct uuid_text uuids[DEVICES_MAX];
    stats.n_memories = broker->memory_count;
    stats.memories = memory_list;
    stats.version = (char *)GPUCACHE_BUILD_VERSION;
    stats.pid = broker->host.pid;
    stats.uptime_ms = broker->now_ms - broker->started_ms;
    stats.no_gpu_reason = (char *)broker->no_gpu_reason;
    stats.is_admin = asker->payer.identity->is_admin;
    stats.user_segments_max = broker->host.user_segments_max;
    for (unsigned i = 0; i < broker->memory_count; i++) {
        memory_list[i] = &memories[i];
        describe_memory(&broker->memories[i], &memories[i], &uuids[i]);
        list_waiters(&broker->memories[i], asker, &stats);
        LIST_FOR_EACH (struct account, account, &broker->memories[i].accounts, memory_link) {
            Wire__ClientStats *entry = stats.clients[stats.n_clients];
            describe_account(account, entry, &memories[i]);
            if (identity_may_see(asker->payer.identity, account->client->payer.identity->principal))
                stats.n_clients++;
            else
                stats.hidden_clients++;
        }
    }
    client_send(asker, &WIRE_MESSAGE(STATS, stats, request_id, &stats), -1);
    free(stats.clients);
    free(stats.waiters);
    return 0;
}
