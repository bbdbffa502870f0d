#include "client/ctl/watch/exposition.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/ctl/control.h"
#include "client/ctl/status.h"
#include "client/ctl/watch/shares.h"
#include "common/macros.h"
#include "common/text.h"

static void print_family(FILE *out, const char *name, const char *help) {
    const char *suffix = strrchr(name, '_');
    fprintf(out, "# HELP gpucache_%s %s\n# TYPE gpucache_%s %s\n", name, help, name,
            suffix && strcmp(suffix, "_total") == 0 ? "counter" : "gauge");
}

#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* `labels` has each name before its value. Cleaning leaves no line break and only UTF-8. */
static void print_series(FILE *out, const char *name, const char *const *labels) {
    fprintf(out, "gpucache_%s", name);
    for (size_t i = 0; labels && labels[i]; i += 2) {
        const struct clean_text value = text_cleaned(labels[i + 1]);
        fprintf(out, "%c%s=\"", i ? ',' : '{', labels[i]);
        for (const char *c = value.text; *c; c++)
            fprintf(out, "%s%c", strchr("\\\"", *c) ? "\\" : "", *c);
        fputs(labels[i + 2] ? "\"" : "\"}", out);
    }
}

static void print_count(FILE *out, const char *name, const char *const *labels, uint64_t count) {
    print_series(out, name, labels);
    fprintf(out, " %" PRIu64 "\n", count);
}

static void print_time(FILE *out, uint64_t time_ms) {
    fprintf(out, " %" PRIu64 ".%03u\n", time_ms / 1000, (unsigned)(time_ms % 1000));
}

static void print_seconds(FILE *out, const char *name, const char *const *labels,
                          uint64_t time_ms) {
    print_series(out, name, labels);
    print_time(out, time_ms);
}

static void print_daemon(FILE *out, const Wire__Stats *stats) {
    print_family(out, "build_info", "The daemon's version.");
    print_count(out, "build_info", LABELS("version", stats->version), 1);
    print_family(out, "uptime_seconds", "Time since the daemon started.");
    print_seconds(out, "uptime_seconds", NULL, stats->uptime_ms);
    print_family(out, "backup_bytes", "Host memory that clients have for what sleeps.");
    print_count(out, "backup_bytes", NULL, stats->backups);
    print_family(out, "backup_capacity_bytes", "The most that they may have.");
    print_count(out, "backup_capacity_bytes", NULL, stats->backup_capacity);
    print_family(out, "memory_info", "A memory that is served, with its best transport.");
    for (size_t i = 0; i < stats->n_memories; i++) {
        const Wire__MemoryStats *memory = stats->memories[i];
        print_count(out, "memory_info",
                    LABELS("memory", memory->name, "device", memory->device, "uuid", memory->uuid,
                           "backend", memory->backend),
                    1);
    }
}

#define FIELD(field) offsetof(Wire__MemoryStats, field)

static const struct figure {
    const char *name;
    size_t offset;
    const char *help;
} memory_figures[] = {
    {"capacity_bytes", FIELD(capacity), "What segments may take."},
    {"total_bytes", FIELD(total), "All that the device has."},
    {"outside_bytes", FIELD(outside), "Held by programs outside gpucache."},
    {"unusable_bytes", FIELD(unusable), "The part of the capacity that is taken from outside."},
    {"reserved_bytes", FIELD(reserved),
     "Taken from the driver: leased, pending, cached, published and retiring."},
    {"peak_reserved_bytes", FIELD(peak_reserved), "The most reserved since the daemon started."},
    {"leased_bytes", FIELD(leased), "In segments that clients hold."},
    {"pending_bytes", FIELD(pending), "Released while the GPU uses it, or being allocated."},
    {"cached_bytes", FIELD(cached), "Kept by the daemon for the next lease."},
    {"published_bytes", FIELD(published), "In named buffers."},
    {"retiring_bytes", FIELD(retiring), "On its way back to the driver."},
    {"orphaned_bytes", FIELD(orphaned), "Held by clients since before this daemon."},
    {"withheld_bytes", FIELD(withheld), "Reserved for a job, user or group, and not in use."},
    {"live_bytes", FIELD(live), "In blocks that applications hold."},
    {"requested_bytes", FIELD(requested), "The live bytes as asked for, before rounding."},
    {"idle_bytes", FIELD(idle), "In clients' empty segments, which can be reclaimed."},
    {"asleep_bytes", FIELD(asleep), "Live, and in host memory until it is needed."},
    {"copied_out_bytes_total", FIELD(copied_out), "Copied to the host to sleep."},
    {"copied_in_bytes_total", FIELD(copied_in), "Copied back."},
    {"wakes_total", FIELD(wakes), "Wakes that have got all their memory."},
    {"segments", FIELD(segments), "Segments in any state."},
    {"buffers", FIELD(buffers), "Published named buffers."},
    {"clients", FIELD(clients), "Clients that hold some of the memory."},
    {"unresponsive_clients", FIELD(unresponsive_clients), "Stopped clients that owe an answer."},
    {"delayed_clients", FIELD(delayed_clients),
     "Clients whose answer a capture or a kernel holds up."},
    {"waiters", FIELD(waiters), "Requests that wait for memory or for a buffer."},
    {"leases_total", FIELD(leases), "Segments granted."},
    {"cache_hits_total", FIELD(cache_hits), "Segments granted from the cache."},
    {"driver_allocations_total", FIELD(driver_allocations), "Segments taken from the driver."},
    {"driver_frees_total", FIELD(driver_frees), "Segments given back to the driver."},
};

static uint64_t figure_in(const void *row, const struct figure *figure) {
    return *(const uint64_t *)(const void *)((const char *)row + figure->offset);
}

static void print_memories(FILE *out, const Wire__Stats *stats) {
    for (const struct figure *figure = memory_figures;
         figure < memory_figures + LENGTH(memory_figures); figure++) {
        print_family(out, figure->name, figure->help);
        for (size_t i = 0; i < stats->n_memories; i++)
            print_count(out, figure->name, LABELS("memory", stats->memories[i]->name),
                        figure_in(stats->memories[i], figure));
    }
    print_family(out, "free_bytes", "Within the capacity, and neither taken nor withheld.");
    for (size_t i = 0; i < stats->n_memories; i++)
        print_count(out, "free_bytes", LABELS("memory", stats->memories[i]->name),
                    shares_of(stats->memories[i]).free);
    print_family(out, "longest_wait_seconds", "How long the oldest waiting request has waited.");
    for (size_t i = 0; i < stats->n_memories; i++)
        print_seconds(out, "longest_wait_seconds", LABELS("memory", stats->memories[i]->name),
                      stats->memories[i]->longest_wait_ms);
    print_family(out, "wake_seconds_total", "The time that those wakes took.");
    for (size_t i = 0; i < stats->n_memories; i++)
        print_seconds(out, "wake_seconds_total", LABELS("memory", stats->memories[i]->name),
                      stats->memories[i]->wake_ms);
}

static void print_events(FILE *out, const Wire__Events *events) {
    print_family(out, "events_total",
                 "Refusals, waits, reclaims, stalls, evictions, deaths and sleeps.");
    for (size_t i = 0; i < events->n_totals; i++) {
        const Wire__EventTotal *total = events->totals[i];
        print_count(out, "events_total",
                    LABELS("memory", total->memory, "kind", total->kind, "reason", total->reason),
                    total->count);
    }
}

#define OF_HOLDING(field) offsetof(struct holding, field)

/* Up to its value. */
static void print_holder(FILE *out, const char *name, const struct holding *holding,
                         enum grouping grouping) {
    char uid[16], pid[16];
    snprintf(uid, sizeof uid, "%u", holding->uid);
    snprintf(pid, sizeof pid, "%u", holding->pid);
    print_series(out, name,
                 grouping == BY_CGROUP
                     ? LABELS("memory", holding->memory, "cgroup", holding->cgroup)
                     : LABELS("memory", holding->memory, "uid", uid, "user",
                              holder_user(holding->uid), grouping == BY_CLIENT ? "pid" : NULL, pid,
                              "name", holding->name));
}

static void print_holdings(FILE *out, const struct holding *holdings, size_t count,
                           enum grouping grouping) {
    static const struct figure figures[] = {
        {"held_bytes", OF_HOLDING(held), "Leased, pending, orphaned and published."},
        {"live_bytes", OF_HOLDING(live), "The part in blocks."},
        {"idle_bytes", OF_HOLDING(idle), "The part that can be reclaimed."},
        {"published_bytes", OF_HOLDING(published), "The part in named buffers."},
        {"asleep_bytes", OF_HOLDING(asleep), "Live, and in host memory until it is needed."},
        {"outside_bytes", OF_HOLDING(outside), "Held outside gpucache."},
    };
    for (const struct figure *figure = figures; figure < figures + LENGTH(figures); figure++) {
        const bool is_of_outsiders = grouping == BY_CLIENT && figure->offset == OF_HOLDING(outside);
        char name[32] = "outsider_bytes";
        if (!is_of_outsiders)
            snprintf(name, sizeof name, "%s_%s", grouping_name(grouping), figure->name);
        print_family(out, name, figure->help);
        for (const struct holding *one = holdings; one < holdings + count; one++) {
            if ((one->kind == HOLDER_OUTSIDER) != is_of_outsiders)
                continue;
            print_holder(out, name, one, grouping);
            fprintf(out, " %" PRIu64 "\n", figure_in(one, figure));
        }
    }
}

static void print_clients(FILE *out, const struct holding *holdings, size_t count) {
    print_family(out, "client_idle_seconds", "Time since the process last used gpucache.");
    for (const struct holding *one = holdings; one < holdings + count; one++) {
        if (one->kind == HOLDER_CLIENT) {
            print_holder(out, "client_idle_seconds", one, BY_CLIENT);
            print_time(out, one->idle_ms);
        }
    }
    print_family(out, "client_priority", "Requests of a higher one go first.");
    for (const struct holding *one = holdings; one < holdings + count; one++) {
        if (one->kind == HOLDER_CLIENT) {
            print_holder(out, "client_priority", one, BY_CLIENT);
            fprintf(out, " %d\n", one->priority);
        }
    }
}

int exposition_print(FILE *out, const char *socket, enum grouping grouping, struct error *error) {
    Wire__GetEvents request = WIRE__GET_EVENTS__INIT;
    request.only_totals = true;
    Wire__Message *stats = NULL, *events = NULL;
    struct holding *holdings = NULL;
    size_t count = 0;
    int status = control_get_stats(socket, &stats, error);
    if (status == STATUS_OK)
        status = control_ask(socket, &WIRE_MESSAGE(GET_EVENTS, get_events, 1, &request),
                             WIRE__MESSAGE__BODY_EVENTS, &events, error);
    if (status == STATUS_OK && !(holdings = holdings_of(stats->stats, grouping, &count)))
        status = error_set(error, STATUS_FAILED, "no host memory for the output");

    print_family(out, "up", "Whether the daemon answers.");
    print_count(out, "up", NULL, holdings != NULL);
    if (holdings) {
        print_daemon(out, stats->stats);
        print_memories(out, stats->stats);
        print_events(out, events->events);
        if (grouping != BY_NOTHING)
            print_holdings(out, holdings, count, grouping);
        if (grouping == BY_CLIENT)
            print_clients(out, holdings, count);
    }
    free(holdings);
    wire_message_free(events);
    wire_message_free(stats);
    return status;
}
