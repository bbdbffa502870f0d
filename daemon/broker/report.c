/* The books as others see them: the out-of-memory report and the statistics. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "common/text.h"
#include "daemon/broker/books.h"

enum { HOLDERS_NAMED = 5, PINNERS_NAMED = 3 };

static uint64_t held_by(const struct account *account) {
    return account->leased + account->pending + account->orphaned;
}

static const char *state_of(const struct account *account) {
    if (!account->client->session)
        return "disconnected";
    return account->unmap_overdue || account->reclaim_overdue ? "unresponsive" : "active";
}

static void name_holders(const struct memory *memory, const struct account *asker,
                         struct error *report) {
    const struct account *largest[HOLDERS_NAMED + 1] = {0};
    LIST_FOR_EACH (struct account, account, &memory->accounts, memory_link) {
        size_t place = HOLDERS_NAMED;
        for (; place > 0 && (!largest[place - 1] || held_by(largest[place - 1]) < held_by(account));
             place--)
            largest[place] = largest[place - 1];
        largest[place] = account;
    }
    for (size_t i = 0; i < HOLDERS_NAMED && largest[i] && held_by(largest[i]); i++) {
        const struct account *account = largest[i];
        const struct usage usage = account_usage(account);
        error_append(report, "%s pid %u (%s%s) holds %s: %s live, %s idle",
                     i ? ";" : ". Largest holders:", account->client->pid, account->client->name,
                     account == asker ? ", this process" : "", BYTES(held_by(account)),
                     BYTES(usage.live), BYTES(usage.idle));
        if (account->pending)
            error_append(report, ", %s waiting for its kernels", BYTES(account->pending));
        if (account->reclaim_overdue || account_cannot_unmap(account))
            error_append(report, ", %s", state_of(account));
    }
}

static void name_pinners(const struct memory *memory, struct error *report) {
    unsigned named = 0;
    LIST_FOR_EACH (struct account, account, &memory->accounts, memory_link) {
        if (!account_cannot_unmap(account))
            continue;
        uint64_t pinned = 0;
        LIST_FOR_EACH (struct mark, mark, &account->marks, account_link)
            pinned += mark->segment->holder ? 0 : mark->segment->size;
        if (pinned && named++ < PINNERS_NAMED)
            error_append(
                report,
                ". pid %u (%s) is %s and pins %s that it still has mapped; resume or end it",
                account->client->pid, account->client->name, state_of(account), BYTES(pinned));
    }
}

void report_shortage(const struct waiter *waiter, struct error *report) {
    const struct memory *memory = waiter->account->memory;
    const uint64_t *bytes = memory->bytes;
    error_set(report, 0,
              "a segment of %s is needed, and of the capacity of %s, %s is leased, %s pending, %s "
              "cached and %s retiring",
              BYTES(waiter->min_size), BYTES(memory->capacity),
              BYTES(bytes[SEGMENT_LEASED] + memory->orphaned),
              BYTES(bytes[SEGMENT_PENDING] + bytes[SEGMENT_ALLOCATING]),
              BYTES(bytes[SEGMENT_CACHED]),
              BYTES(bytes[SEGMENT_RETIRING] + bytes[SEGMENT_FREEING]));
    if (waiter->allocating)
        error_append(report, "; the driver has not answered in %" PRIu64 " ms",
                     memory->options.lease_timeout_ms);
    else if (memory->driver_limit < memory->capacity)
        error_append(report, "; %s", memory->driver_reason);
    name_holders(memory, waiter->account, report);
    name_pinners(memory, report);
    if (waiter->min_size > memory->capacity)
        error_append(report, ". Ask for less, or raise the daemon's %s.capacity",
                     memory->device->name);
    else if (waiter->patience_ms > waiter->arrival_ms)
        error_append(report, ". Free some, or raise wait_ms to wait longer");
    else
        error_append(report, ". Free some, or set wait_ms to wait for it");
}

static void describe_memory(const struct memory *memory, Wire__MemoryStats *stats,
                            struct uuid_text *uuid) {
    const struct device *device = memory->device;
    *uuid = device->product[0] ? uuid_format(device->uuid) : (struct uuid_text){""};
    wire__memory_stats__init(stats);
    stats->name = (char *)device->name;
    stats->backend = (char *)device->backend->name;
    stats->device = (char *)device->product;
    stats->uuid = uuid->text;
    stats->capacity = memory->capacity;
    stats->reserved = memory->reserved;
    stats->leased = memory->bytes[SEGMENT_LEASED];
    stats->pending = memory->bytes[SEGMENT_PENDING] + memory->bytes[SEGMENT_ALLOCATING];
    stats->cached = memory->bytes[SEGMENT_CACHED];
    stats->retiring = memory->bytes[SEGMENT_RETIRING] + memory->bytes[SEGMENT_FREEING];
    stats->orphaned = memory->orphaned;
    stats->peak_reserved = memory->counts.peak_reserved;
    stats->segments = memory->segment_count;
    stats->leases = memory->counts.leases;
    stats->cache_hits = memory->counts.cache_hits;
    stats->driver_allocations = memory->counts.allocations;
    stats->driver_frees = memory->counts.frees;
    stats->reclaims = memory->counts.reclaims;
    stats->refusals = memory->counts.refusals;
    LIST_FOR_EACH (struct waiter, waiter, &memory->waiters, link)
        stats->waiters++;
}

static void describe_account(struct account *account, Wire__ClientStats *stats,
                             Wire__MemoryStats *totals) {
    const struct usage usage = account_usage(account);
    wire__client_stats__init(stats);
    stats->pid = account->client->pid;
    stats->name = account->client->name;
    stats->memory = totals->name;
    stats->transport = totals->backend;
    stats->state = (char *)state_of(account);
    stats->leased = account->leased;
    stats->pending = account->pending;
    stats->orphaned = account->orphaned;
    stats->segments = account->segment_count;
    totals->live += stats->live = usage.live;
    totals->requested += stats->requested = usage.requested;
    totals->idle += stats->idle = usage.idle;
}

int report_stats(const struct client *asker, uint64_t request_id) {
    struct broker *broker = asker->broker;
    size_t account_count = 1;
    for (unsigned i = 0; i < broker->memory_count; i++)
        LIST_FOR_EACH (struct account, account, &broker->memories[i].accounts, memory_link)
            account_count++;
    Wire__ClientStats *clients = calloc(account_count, sizeof *clients);
    Wire__ClientStats **client_list = calloc(account_count, sizeof *client_list);
    const int r = clients && client_list ? 0 : -ENOMEM;
    if (r == 0) {
        Wire__MemoryStats memories[DEVICES_MAX], *memory_list[DEVICES_MAX];
        struct uuid_text uuids[DEVICES_MAX];
        Wire__Stats stats = WIRE__STATS__INIT;
        stats.n_memories = broker->memory_count;
        stats.memories = memory_list;
        stats.clients = client_list;
        stats.version = (char *)GPUCACHE_BUILD_VERSION;
        stats.pid = broker->host.pid;
        stats.uptime_ms = broker->now_ms - broker->started_ms;
        stats.no_gpu_reason = (char *)broker->no_gpu_reason;
        for (unsigned i = 0; i < broker->memory_count; i++) {
            memory_list[i] = &memories[i];
            describe_memory(&broker->memories[i], &memories[i], &uuids[i]);
            LIST_FOR_EACH (struct account, account, &broker->memories[i].accounts, memory_link) {
                client_list[stats.n_clients] = &clients[stats.n_clients];
                describe_account(account, &clients[stats.n_clients++], &memories[i]);
            }
        }
        client_send(asker, &WIRE_MESSAGE(STATS, stats, request_id, &stats), -1);
    }
    free(client_list);
    free(clients);
    return r;
}
