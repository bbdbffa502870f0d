#include "client/ctl/watch/rows.h"

#include <inttypes.h>
#include <string.h>

#include "client/ctl/json_output.h"
#include "common/accounts.h"
#include "common/bytes.h"

struct shares shares_of(const Wire__MemoryStats *memory) {
    /* Live blocks may be in segments from an earlier daemon. */
    const uint64_t held = memory->leased + memory->orphaned, live = min_u64(memory->live, held);
    return (struct shares){
        .live = live,
        .unused = held - live,
        .free = excess(memory->capacity, memory->reserved + memory->orphaned),
        .parts = {[SHADE_LIVE] = live + memory->published,
                  [SHADE_IDLE] = held - live,
                  [SHADE_DAEMON] = memory->cached + memory->pending + memory->retiring}};
}

void row_print_daemon(FILE *out, const Wire__Stats *stats) {
    fprintf(out, "gpucached %s, pid %u, up %s", CLEAN(stats->version), stats->pid,
            duration_format(stats->uptime_ms).text);
}

static void print_share(FILE *out, enum shade shade, const char *name, uint64_t bytes) {
    fputs("  ", out);
    bar_print_cells(out, shade, 1);
    fprintf(out, " %s %s", name, BYTES(bytes));
}

void row_print_shares(FILE *out, const Wire__MemoryStats *memory) {
    const struct shares shares = shares_of(memory);
    print_share(out, SHADE_LIVE, "live", shares.live);
    print_share(out, SHADE_IDLE, "unused", shares.unused);
    print_share(out, SHADE_DAEMON, "cached", memory->cached);
    print_share(out, SHADE_FREE, "free", shares.free);
}

static void print_warning_count(FILE *out, const char *name, uint64_t count) {
    if (count > 0)
        fprintf(out, ", %s%s %" PRIu64 "%s", style(out, STYLE_WARNING), name, count,
                style(out, STYLE_PLAIN));
}

void row_print_trouble(FILE *out, const Wire__MemoryStats *memory) {
    print_warning_count(out, "refused", memory->refusals);
    print_warning_count(out, "waiting", memory->waiters);
}

void row_print_client_heading(FILE *out, bool has_transport, unsigned cells) {
    fprintf(out, "%s%7s %-10s %-7s %s%10s %10s %10s  %-*s  %s%s\n", style(out, STYLE_BOLD), "PID",
            "USER", "MEMORY", has_transport ? "VIA   " : "", "LEASED", "LIVE", "IDLE", (int)cells,
            "", "NAME", style(out, STYLE_PLAIN));
}

void row_print_client(FILE *out, const Wire__ClientStats *client, bool has_transport,
                      uint64_t largest_bytes, unsigned cells) {
    fprintf(out, "%7u %-10s %-7s ", client->pid, user_name(client->uid).text,
            CLEAN(client->memory));
    if (has_transport)
        fprintf(out, "%-5s ", *client->transport ? CLEAN(client->transport) : "-");
    fprintf(out, "%10s %10s %10s  ", BYTES(client->leased), BYTES(client->live),
            BYTES(client->idle));
    const uint64_t parts[SHADE_FREE] = {
        [SHADE_LIVE] = client->live,
        [SHADE_IDLE] = excess(client->leased + client->orphaned, client->live),
    };
    bar_print(out, parts, largest_bytes, cells);
    fputs("  ", out);
    if (strcmp(client->state, "active") != 0)
        fprintf(out, "%s(%s)%s ", style(out, STYLE_WARNING), CLEAN(client->state),
                style(out, STYLE_PLAIN));
    fputs(CLEAN(client->name), out);
    if (client->orphaned)
        fprintf(out, " (%s orphaned)", BYTES(client->orphaned));
    fputc('\n', out);
}

void row_print_waiter_heading(FILE *out) {
    fprintf(out, "%s%7s %-10s %-7s %10s %-11s %12s  %s%s\n", style(out, STYLE_BOLD), "PID", "USER",
            "MEMORY", "WAITS FOR", "", "SINCE", "NAME", style(out, STYLE_PLAIN));
}

void row_print_waiter(FILE *out, const Wire__WaiterStats *waiter) {
    fprintf(out, "%7u %-10s %-7s %10s %-11s %12s  %s\n", waiter->pid, user_name(waiter->uid).text,
            CLEAN(waiter->memory), BYTES(waiter->size), CLEAN(waiter->request),
            duration_format(waiter->waited_ms).text, CLEAN(waiter->name));
}

void row_print_hidden_clients(FILE *out, const Wire__Stats *stats) {
    if (stats->hidden_clients > 0)
        fprintf(out, "Other users' clients, which only an administrator sees: %" PRIu64 ".\n",
                stats->hidden_clients);
    else if (stats->n_clients == 0)
        fputs("No clients.\n", out);
}

void rows_add_users(json_t *array) {
    for (size_t i = 0; i < json_array_size(array); i++) {
        json_t *row = json_array_get(array, i);
        const uint32_t uid = (uint32_t)json_integer_value(json_object_get(row, "uid"));
        json_object_set_new(row, "user", json_from_text(user_name(uid).text));
    }
}
