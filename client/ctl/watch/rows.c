#include "client/ctl/watch/rows.h"

#include <inttypes.h>
#include <string.h>

#include "client/ctl/json_output.h"
#include "client/ctl/watch/shares.h"
#include "common/bytes.h"
#include "common/text.h"

enum {
    BUSY_MS = 2000, /* hits are noticed up to a second late */
    BAR_CELLS = 10,
    NAME_END_BYTES = 8, /* as of " rank 12" */
    /* The widths from which a table has more. */
    WITH_USER = 70,
    WITH_LIVE = 80,
    WITH_IDLE = 100,
    WITH_BAR = 110,
};

/* ---- Memories ---- */

void row_print_daemon(FILE *out, const Wire__Stats *stats) {
    fprintf(out, "gpucached %s, pid %u, up %s", CLEAN(stats->version), stats->pid,
            duration_format(stats->uptime_ms).text);
}

void row_print_bar(FILE *out, const Wire__MemoryStats *memory, unsigned cells) {
    const struct shares shares = shares_of(memory);
    const uint64_t parts[SHADE_FREE] = {[SHADE_LIVE] = shares.live + memory->published,
                                        [SHADE_IDLE] = shares.unused,
                                        [SHADE_DAEMON] =
                                            memory->cached + memory->pending + memory->retiring,
                                        [SHADE_OUTSIDE] = shares.outside,
                                        [SHADE_WITHHELD] = shares.withheld};
    bar_print(out, parts, memory->capacity, cells);
}

static void print_share(FILE *out, enum shade shade, const char *name, uint64_t bytes) {
    fputs("  ", out);
    bar_print_cells(out, shade, 1);
    fprintf(out, " %s %s", name, BYTES(bytes));
}

void row_print_shares(FILE *out, const Wire__MemoryStats *memory) {
    const struct shares shares = shares_of(memory);
    const struct {
        enum shade shade;
        const char *name;
        uint64_t bytes;
    } parts[] = {{SHADE_LIVE, "live", shares.live},
                 {SHADE_LIVE, "in buffers", memory->published},
                 {SHADE_IDLE, "unused", shares.unused},
                 {SHADE_DAEMON, "cached", memory->cached},
                 {SHADE_OUTSIDE, "outside", memory->outside},
                 {SHADE_WITHHELD, "withheld", memory->withheld}};
    print_share(out, SHADE_FREE, "free", shares.free);
    for (size_t i = 0; i < LENGTH(parts); i++)
        if (parts[i].bytes > 0)
            print_share(out, parts[i].shade, parts[i].name, parts[i].bytes);
}

void row_print_warning_count(FILE *out, const char *name, uint64_t count) {
    if (count > 0)
        fprintf(out, ", %s%s %" PRIu64 "%s", style(out, STYLE_WARNING), name, count,
                style(out, STYLE_PLAIN));
}

/* ---- Tables ---- */

struct number_text {
    char text[24];
};

static struct number_text number_format(int64_t number) {
    struct number_text out;
    snprintf(out.text, sizeof out.text, "%" PRId64, number);
    return out;
}

/* Where there is little room, a long user's name ends in a plus. */
static void print_who(FILE *out, struct layout layout, const char *pid, const char *user,
                      const char *memory) {
    const int width = layout.columns < WITH_IDLE ? 8 : 10;
    fprintf(out, "%7s ", pid);
    if (layout.columns >= WITH_BAR ||
        (layout.columns >= WITH_USER && strlen(user) <= (size_t)width))
        fprintf(out, "%-*s ", width, user);
    else if (layout.columns >= WITH_USER)
        fprintf(out, "%.*s+ ", width - 1, user);
    fprintf(out, "%-7s ", memory);
}

struct holder_texts {
    const char *transport, *held, *live, *idle, *priority, *activity;
};

static void print_figures(FILE *out, struct layout layout, struct holder_texts texts) {
    if (layout.has_transport)
        fprintf(out, "%-5s ", texts.transport);
    fprintf(out, "%8s ", texts.held);
    if (layout.columns >= WITH_LIVE)
        fprintf(out, "%8s ", texts.live);
    if (layout.columns >= WITH_IDLE)
        fprintf(out, "%8s ", texts.idle);
    if (layout.columns >= WITH_USER)
        fprintf(out, "%3s ", texts.priority);
    fprintf(out, "%-11s ", texts.activity);
}

void row_print_holder_heading(FILE *out, struct layout layout) {
    fputs(style(out, STYLE_BOLD), out);
    print_who(out, layout, "PID", "USER", "MEMORY");
    print_figures(out, layout,
                  (struct holder_texts){"VIA", "HELD", "LIVE", "IDLE", "PRI", "ACTIVITY"});
    fprintf(out, "%*sNAME%s\n", layout.columns >= WITH_BAR ? BAR_CELLS + 2 : 0, "",
            style(out, STYLE_PLAIN));
}

static bool is_waiting(const Wire__Stats *stats, const Wire__ClientStats *client) {
    for (size_t i = 0; client->idle_ms == 0 && i < stats->n_waiters; i++)
        if (stats->waiters[i]->pid == client->pid)
            return true;
    return false;
}

static void print_client_figures(FILE *out, const Wire__Stats *stats, const struct holding *holder,
                                 struct layout layout) {
    const Wire__ClientStats *client = holder->client;
    char idle[64];
    snprintf(idle, sizeof idle, "idle %s", duration_format_roughly(client->idle_ms).text);
    const char *activity = is_waiting(stats, client) ? "waiting"
                           : client->asleep > 0      ? "asleep"
                           : client->idle_ms == 0 && strcmp(client->state, "disconnected") == 0
                               ? "-"
                           : client->idle_ms < BUSY_MS ? "busy"
                                                       : idle;
    print_figures(out, layout,
                  (struct holder_texts){*client->transport ? CLEAN(client->transport) : "-",
                                        BYTES(holder->held), BYTES(client->live),
                                        BYTES(client->idle), number_format(client->priority).text,
                                        activity});
}

static void print_aside_bytes(FILE *out, uint64_t bytes, const char *what) {
    if (bytes > 0)
        fprintf(out, " (%s %s)", BYTES(bytes), what);
}

static unsigned columns_before_name(struct layout layout) {
    const unsigned width = layout.columns;
    return 37U + (width >= WITH_USER ? 13 : 0) + (width >= WITH_LIVE ? 9 : 0) +
           (width >= WITH_IDLE ? 11 : 0) + (width >= WITH_BAR ? BAR_CELLS + 2 : 0);
}

/* A name that is too long loses its middle: its end tells the ranks of a job apart. */
static void print_within(FILE *out, const char *name, size_t room) {
    const size_t length = strlen(name);
    if (length <= room || room < 2 * (size_t)NAME_END_BYTES) {
        fputs(name, out);
        return;
    }
    size_t head = room - NAME_END_BYTES - 2, tail = length - NAME_END_BYTES;
    while (head > 0 && (name[head] & 0xc0) == 0x80) /* within a character */
        head--;
    while ((name[tail] & 0xc0) == 0x80)
        tail++;
    fprintf(out, "%.*s..%s", (int)head, name, name + tail);
}

static void print_name(FILE *out, const struct holding *holder, struct layout layout) {
    const Wire__ClientStats *client = holder->client;
    if (client && strcmp(client->state, "active") != 0)
        fprintf(out, "%s(%s)%s ", style(out, STYLE_WARNING), CLEAN(client->state),
                style(out, STYLE_PLAIN));
    if (holder->buffer && strcmp(holder->buffer->state, "published") != 0)
        fprintf(out, "(%s) ", CLEAN(holder->buffer->state));
    print_within(out, *holder->name ? CLEAN(holder->name) : "?",
                 excess(layout.columns, columns_before_name(layout)));
    if (holder->buffer && holder->buffer->clients)
        fprintf(out, " (open in %u)", holder->buffer->clients);
    if (!client)
        return;
    print_aside_bytes(out, client->asleep, "asleep");
    if (client->wake_ms > 0)
        fprintf(out, " (woke in %" PRIu64 " ms)", client->wake_ms);
    if (*client->awake_reason)
        fprintf(out, " (awake: %s)", CLEAN(client->awake_reason));
    print_aside_bytes(out, client->published, "in buffers");
    print_aside_bytes(out, excess(client->opened, client->published), "of others' buffers open");
    print_aside_bytes(out, client->orphaned, "orphaned");
    print_aside_bytes(out, client->pending, "pending");
}

void row_print_holder_bar(FILE *out, const struct holding *holder, uint64_t largest_bytes,
                          unsigned cells) {
    const uint64_t in_use = holder->live + holder->published;
    const uint64_t parts[SHADE_FREE] = {[SHADE_LIVE] = in_use,
                                        [SHADE_IDLE] = excess(holder->held, in_use),
                                        [SHADE_OUTSIDE] = holder->outside};
    bar_print(out, parts, largest_bytes, cells);
    fputs("  ", out);
}

void row_print_holder(FILE *out, const Wire__Stats *stats, const struct holding *holder,
                      struct layout layout) {
    print_who(out, layout, holder->pid ? number_format(holder->pid).text : "-",
              holder_user(holder->uid), CLEAN(holder->memory));
    if (holder->client)
        print_client_figures(out, stats, holder, layout);
    else
        print_figures(out, layout,
                      (struct holder_texts){"-", BYTES(holding_bytes(holder)), "-", "-", "-",
                                            holder->buffer ? "buffer" : "outside"});
    if (layout.columns >= WITH_BAR)
        row_print_holder_bar(out, holder, layout.largest_bytes, BAR_CELLS);
    print_name(out, holder, layout);
    fputc('\n', out);
}

void row_print_waiter_heading(FILE *out, struct layout layout) {
    fputs(style(out, STYLE_BOLD), out);
    print_who(out, layout, "PID", "USER", "MEMORY");
    fprintf(out, "%8s %3s %11s  NAME%s\n", "NEEDS", "PRI", "HAS WAITED", style(out, STYLE_PLAIN));
}

void row_print_waiter(FILE *out, const Wire__WaiterStats *waiter, struct layout layout) {
    print_who(out, layout, number_format(waiter->pid).text, holder_user(waiter->uid),
              CLEAN(waiter->memory));
    fprintf(out, "%8s %3d %11s  %s (%s", waiter->size ? BYTES(waiter->size) : "-", waiter->priority,
            duration_format(waiter->waited_ms).text, CLEAN(waiter->name), CLEAN(waiter->request));
    if (*waiter->buffer)
        fprintf(out, " \"%s\"", CLEAN(waiter->buffer));
    fputs(")\n", out);
}

bool row_print_unlisted(FILE *out, const Wire__Stats *stats) {
    if (stats->hidden_outsiders > 0)
        fprintf(out,
                "Only an administrator sees other users' clients (%" PRIu64
                ") and outsiders (%" PRIu64 ").\n",
                stats->hidden_clients, stats->hidden_outsiders);
    else if (stats->hidden_clients > 0)
        fprintf(out, "Other users' clients, which only an administrator sees: %" PRIu64 ".\n",
                stats->hidden_clients);
    else if (stats->n_clients + stats->n_outsiders + stats->n_buffers == 0)
        fputs("No clients.\n", out);
    else
        return false;
    return true;
}

void rows_add_users(json_t *array) {
    for (size_t i = 0; i < json_array_size(array); i++) {
        json_t *row = json_array_get(array, i);
        const uint32_t uid = (uint32_t)json_integer_value(json_object_get(row, "uid"));
        json_object_set_new(row, "user", json_from_text(holder_user(uid)));
    }
}
