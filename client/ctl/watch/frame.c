#include "client/ctl/watch/frame.h"

#include <inttypes.h>

#include "client/ctl/watch/rows.h"
#include "common/bytes.h"
#include "common/text.h"

enum {
    MEMORY_TEXT_COLUMNS = 56, /* beside the bar */
    CLIENT_TEXT_COLUMNS = 88, /* with a name of 25 */
    NARROW_COLUMNS = 80,      /* below this, figures make way for names */
    CELLS_MIN = 6,
    CELLS_MAX = 60,
    TABLE_FRAME_ROWS = 2, /* an empty line and a heading */
};

enum table { CLIENTS, WAITERS, EVENTS, TABLES };

static unsigned cells_beside(unsigned text_columns, struct extent extent) {
    return (unsigned)min_u64(max_u64(excess(extent.columns, text_columns), CELLS_MIN), CELLS_MAX);
}

static bool is_in_use(const Wire__MemoryStats *memory) {
    return memory->reserved + memory->orphaned + memory->withheld + memory->waiters > 0;
}

static void print_memory(FILE *out, const Wire__MemoryStats *memory, bool with_shares,
                         struct extent extent) {
    fprintf(out, "%s%-7s%s ", style(out, STYLE_BOLD), CLEAN(memory->name), style(out, STYLE_PLAIN));
    bar_print(out, shares_of(memory).parts, memory->capacity,
              cells_beside(MEMORY_TEXT_COLUMNS, extent));
    fprintf(out, " %10s of %s", BYTES(memory->reserved + memory->orphaned),
            BYTES(memory->capacity));
    row_print_trouble(out, memory);
    fputc('\n', out);
    if (!with_shares)
        return;
    fputs("      ", out);
    row_print_shares(out, memory);
    if (memory->published)
        fprintf(out, "  in buffers %s", BYTES(memory->published));
    if (memory->withheld)
        fprintf(out, "  withheld %s", BYTES(memory->withheld));
    fputc('\n', out);
}

/* They take at most `room` rows: first their shares go, then those not in use. Returns the rows. */
static size_t print_memories(FILE *out, const Wire__Stats *stats, size_t room,
                             struct extent extent) {
    size_t in_use = 0, rows = 0, shown = 0;
    for (size_t i = 0; i < stats->n_memories; i++)
        in_use += is_in_use(stats->memories[i]);
    const bool with_shares = stats->n_memories + in_use <= room,
               has_all = stats->n_memories <= room;
    for (size_t i = 0; i < stats->n_memories && (has_all || rows + 1 < room); i++) {
        const Wire__MemoryStats *memory = stats->memories[i];
        if (!has_all && !is_in_use(memory))
            continue;
        print_memory(out, memory, with_shares && is_in_use(memory), extent);
        rows += with_shares && is_in_use(memory) ? 2 : 1;
        shown++;
    }
    if (!has_all)
        fprintf(out, "and %zu more memories; choose with --memory\n", stats->n_memories - shown);
    return rows + !has_all;
}

/* In turns, so that no table crowds out another; the clients get two rows in each. */
static void share_rows(size_t room, const size_t wanted[TABLES], size_t given[TABLES]) {
    static const enum table turns[] = {CLIENTS, CLIENTS, WAITERS, EVENTS};
    for (bool has_given = true; has_given;) {
        has_given = false;
        for (size_t i = 0; i < LENGTH(turns); i++) {
            const size_t cost = given[turns[i]] ? 1 : 1 + TABLE_FRAME_ROWS;
            if (given[turns[i]] < wanted[turns[i]] && cost <= room) {
                given[turns[i]]++;
                room -= cost;
                has_given = true;
            }
        }
    }
}

/* The last row is kept for saying that there are more. */
static size_t listed(size_t count, size_t rows) {
    return count <= rows ? count : rows > 1 ? rows - 1 : rows;
}

static void print_clients(FILE *out, const Wire__Stats *stats, size_t rows, struct extent extent) {
    const unsigned cells = cells_beside(CLIENT_TEXT_COLUMNS, extent);
    const enum client_columns columns =
        extent.columns < NARROW_COLUMNS ? COLUMNS_FEW : COLUMNS_MOST;
    const size_t count = listed(stats->n_clients, rows);
    fputc('\n', out);
    row_print_client_heading(out, columns, cells);
    for (size_t i = 0; i < count; i++)
        row_print_client(out, stats->clients[i], columns,
                         stats->clients[0]->leased + stats->clients[0]->orphaned, cells);
    uint64_t rest = 0;
    for (size_t i = count; i < stats->n_clients; i++)
        rest += stats->clients[i]->leased + stats->clients[i]->orphaned;
    if (count < rows)
        fprintf(out, "%7s and %zu more, with %s\n", "", stats->n_clients - count, BYTES(rest));
}

static void print_waiters(FILE *out, const Wire__Stats *stats, size_t rows) {
    const size_t count = listed(stats->n_waiters, rows);
    fputc('\n', out);
    row_print_waiter_heading(out);
    for (size_t i = 0; i < count; i++)
        row_print_waiter(out, stats->waiters[i]);
    if (count < rows)
        fprintf(out, "%7s and %zu more\n", "", stats->n_waiters - count);
}

static void print_events(FILE *out, const struct scene *scene, size_t rows) {
    fprintf(out, "\n%sLATEST EVENTS%s  (gpucachectl events has them in full)\n",
            style(out, STYLE_BOLD), style(out, STYLE_PLAIN));
    for (const struct recent_event *recent = scene->events; recent < scene->events + rows;
         recent++) {
        event_print(out, recent->event, recent->unix_ms);
        if (recent->repeats)
            fprintf(out, ", %" PRIu64 " times", recent->repeats + 1);
        fprintf(out, ": %s\n", event_detail(recent->event).text);
    }
}

/* Returns the rows that it has used. */
static size_t print_head(FILE *out, const struct scene *scene, struct extent extent) {
    const Wire__Stats *stats = scene->stats ? scene->stats->stats : NULL;
    fprintf(out, "%s  ", time_format(unix_time_ms()).text);
    if (stats)
        row_print_daemon(out, stats);
    else
        fprintf(out, "%sWaiting for the daemon%s", style(out, STYLE_WARNING),
                style(out, STYLE_PLAIN));
    fputs(scene->has_keys ? "  (q quits)\n" : "\n", out);
    if (!stats) {
        struct error clean;
        text_clean(clean.text, sizeof clean.text, scene->trouble.text);
        fprintf(out, "%s\n", clean.text);
        return 2;
    }
    const size_t rows = print_memories(out, stats, max_u64(extent.rows / 2, 2), extent);
    row_print_hidden_clients(out, stats);
    return 1 + rows + (stats->hidden_clients > 0 || stats->n_clients == 0);
}

void frame_print(FILE *out, const struct scene *scene, struct extent extent) {
    const Wire__Stats *stats = scene->stats ? scene->stats->stats : &(Wire__Stats)WIRE__STATS__INIT;
    const size_t wanted[TABLES] = {stats->n_clients, stats->n_waiters, scene->event_count};
    size_t rows[TABLES] = {0};
    share_rows(excess(extent.rows, print_head(out, scene, extent)), wanted, rows);
    if (rows[CLIENTS])
        print_clients(out, stats, rows[CLIENTS], extent);
    if (rows[WAITERS])
        print_waiters(out, stats, rows[WAITERS]);
    if (rows[EVENTS])
        print_events(out, scene, rows[EVENTS]);
}
