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

struct client_texts {
    const char *pid, *user, *memory, *transport, *leased, *live, *idle;
};

static void print_columns(FILE *out, enum client_columns columns, struct client_texts texts) {
    fprintf(out, "%7s ", texts.pid);
    if (columns > COLUMNS_FEW)
        fprintf(out, "%-10s ", texts.user);
    fprintf(out, "%-7s ", texts.memory);
    if (columns == COLUMNS_ALL)
        fprintf(out, "%-5s ", texts.transport);
    fprintf(out, "%10s ", texts.leased);
    if (columns > COLUMNS_FEW)
        fprintf(out, "%10s %10s ", texts.live, texts.idle);
    fputc(' ', out);
}

void row_print_client_heading(FILE *out, enum client_columns columns, unsigned cells) {
    fputs(style(out, STYLE_BOLD), out);
    print_columns(out, columns,
                  (struct client_texts){"PID", "USER", "MEMORY", "VIA", "LEASED", "LIVE", "IDLE"});
    fprintf(out, "%*s  NAME%s\n", (int)cells, "", style(out, STYLE_PLAIN));
}

void row_print_client(FILE *out, const Wire__ClientStats *client, enum client_columns columns,
                      uint64_t largest_bytes, unsigned cells) {
    char pid[16];
    snprintf(pid, sizeof pid, "%u", client->pid);
    print_columns(out, columns,
                  (struct client_texts){pid, user_name(client->uid).text, CLEAN(client->memory),
                                        *client->transport ? CLEAN(client->transport) : "-",
                                        BYTES(client->leased), BYTES(client->live),
                                        BYTES(client->idle)});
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
    fprintf(out, "%s%7s %-10s %-7s %10s %11s  %s%s\n", style(out, STYLE_BOLD), "PID", "USER",
            "MEMORY", "NEEDS", "HAS WAITED", "NAME", style(out, STYLE_PLAIN));
}

void row_print_waiter(FILE *out, const Wire__WaiterStats *waiter) {
    fprintf(out, "%7u %-10s %-7s %10s %11s  %s (%s)\n", waiter->pid, user_name(waiter->uid).text,
            CLEAN(waiter->memory), BYTES(waiter->size), duration_format(waiter->waited_ms).text,
            CLEAN(waiter->name), CLEAN(waiter->request));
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
