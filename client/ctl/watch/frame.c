#include "client/ctl/watch/frame.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "client/ctl/watch/rows.h"
#include "client/ctl/watch/shares.h"
#include "common/bytes.h"
#include "common/text.h"

enum {
    MEMORY_TEXT_COLUMNS = 31, /* beside the bar and the remarks */
    CELLS_MIN = 6,
    CELLS_MAX = 60,
    HOLDER_ROWS_MIN = 4,
    ROOMY_ROWS = 30, /* from here on, an empty line comes before each table */
};

struct frame {
    FILE *out;
    struct scene *scene;
    const Wire__Stats *stats;
    struct extent extent;
    struct layout layout;
    struct holding *holders;
    size_t holder_count;
    size_t in_use; /* memories */
};

/* ---- Memories ---- */

static bool is_in_use(const Wire__MemoryStats *memory) {
    return memory->reserved + memory->orphaned + memory->outside + memory->withheld +
               memory->asleep + memory->waiters >
           0;
}

/* What follows a memory's figures, the most urgent first. With a line of shares it is less. */
static struct error remarks_of(const Wire__MemoryStats *memory, bool with_shares) {
    struct error remarks = {""};
    if (memory->waiters)
        error_append(&remarks, ", waiting %" PRIu64, memory->waiters);
    if (memory->asleep)
        error_append(&remarks, ", asleep %s", BYTES(memory->asleep));
    if (memory->outside && !with_shares)
        error_append(&remarks, ", outside %s", BYTES(memory->outside));
    if (memory->withheld && !with_shares)
        error_append(&remarks, ", withheld %s", BYTES(memory->withheld));
    if (memory->refusals)
        error_append(&remarks, ", refused %" PRIu64, memory->refusals);
    return remarks;
}

static unsigned bar_cells(const struct frame *frame, bool with_shares) {
    size_t longest = 0;
    for (size_t i = 0; i < frame->stats->n_memories; i++)
        longest = max_u64(longest, strlen(remarks_of(frame->stats->memories[i], with_shares).text));
    /* In steps, so that the bars do not twitch with the figures. */
    const uint64_t cells =
        excess(frame->extent.columns, MEMORY_TEXT_COLUMNS + align_up(longest, 8));
    return (unsigned)min_u64(max_u64(cells, CELLS_MIN), CELLS_MAX);
}

static void print_memory(FILE *out, const Wire__MemoryStats *memory, bool with_shares,
                         unsigned cells) {
    fprintf(out, "%s%-7s%s ", style(out, STYLE_BOLD), CLEAN(memory->name), style(out, STYLE_PLAIN));
    row_print_bar(out, memory, cells);
    fprintf(out, " %9s of %s%s%s%s\n", BYTES(shares_of(memory).taken), BYTES(memory->capacity),
            style(out, memory->waiters ? STYLE_WARNING : STYLE_PLAIN),
            remarks_of(memory, with_shares).text, style(out, STYLE_PLAIN));
    if (!with_shares)
        return;
    fputs("      ", out);
    row_print_shares(out, memory);
    fputc('\n', out);
}

/* An empty GPU is news, as empty host memory is not. */
static bool is_dispensable(const Wire__MemoryStats *memory, size_t squeeze) {
    return !is_in_use(memory) && squeeze > (*memory->device ? 1 : 0);
}

static size_t count_kept(const Wire__Stats *stats, size_t squeeze) {
    size_t kept = 0;
    for (size_t i = 0; i < stats->n_memories; i++)
        kept += !is_dispensable(stats->memories[i], squeeze);
    return kept;
}

/* They take at most `room` rows. First their shares go, then unused host memory, then unused GPUs.
 * Returns the rows. */
static size_t print_memories(const struct frame *frame, size_t room) {
    const Wire__Stats *stats = frame->stats;
    const bool with_shares = stats->n_memories + frame->in_use <= room;
    const size_t squeeze = stats->n_memories <= room ? 0 : count_kept(stats, 1) <= room ? 1 : 2;
    const unsigned cells = bar_cells(frame, with_shares);
    size_t rows = 0;
    for (size_t i = 0; i < stats->n_memories && (squeeze < 2 || rows + 1 < room); i++) {
        const Wire__MemoryStats *memory = stats->memories[i];
        if (is_dispensable(memory, squeeze))
            continue;
        print_memory(frame->out, memory, with_shares && is_in_use(memory), cells);
        rows += with_shares && is_in_use(memory) ? 2 : 1;
    }
    if (squeeze == 2)
        fprintf(frame->out, "and %zu more memories; choose with --memory\n",
                stats->n_memories - rows);
    return rows + (squeeze == 2);
}

/* ---- Tables ---- */

static size_t heading_rows(const struct frame *frame) {
    return frame->extent.rows >= ROOMY_ROWS ? 2 : 1;
}

static bool give_row(const struct frame *frame, enum table table, size_t *room,
                     size_t given[TABLES]) {
    const size_t cost = given[table] ? 1 : 1 + heading_rows(frame);
    if (given[table] >= frame->scene->view.counts[table] || cost > *room)
        return false;
    given[table]++;
    *room -= cost;
    return true;
}

/* The table that scrolls first gets a row for each memory in use. The rest go in turns, so that no
 * table crowds out another. */
static void share_rows(const struct frame *frame, size_t room, size_t given[TABLES]) {
    const enum table chosen = frame->scene->view.table,
                     turns[] = {TABLE_WAITERS, TABLE_HOLDERS, chosen, TABLE_EVENTS};
    for (size_t i = 0; i < max_u64(frame->in_use, HOLDER_ROWS_MIN); i++)
        give_row(frame, chosen, &room, given);
    for (bool has_given = true; has_given;) {
        has_given = false;
        for (size_t i = 0; i < LENGTH(turns); i++)
            has_given |= give_row(frame, turns[i], &room, given);
    }
}

static void print_heading(const struct frame *frame, enum table table) {
    FILE *out = frame->out;
    if (heading_rows(frame) > 1)
        fputc('\n', out);
    if (table == TABLE_HOLDERS)
        row_print_holder_heading(out, frame->layout);
    else if (table == TABLE_WAITERS)
        row_print_waiter_heading(out, frame->layout);
    else
        fprintf(out, "%sLATEST EVENTS%s  (gpucachectl events has them in full)\n",
                style(out, STYLE_BOLD), style(out, STYLE_PLAIN));
}

static void print_event(FILE *out, const struct recent_event *recent) {
    event_print(out, recent->event, recent->unix_ms);
    if (recent->repeats)
        fprintf(out, ", %" PRIu64 " times", recent->repeats + 1);
    fprintf(out, ": %s\n", event_detail(recent->event).text);
}

/* Returns the rows that it has used. */
static size_t print_table(const struct frame *frame, enum table table) {
    const struct view *view = &frame->scene->view;
    if (view->shown[table] == 0)
        return 0;
    print_heading(frame, table);
    for (size_t i = view->first[table]; i < view->first[table] + view->shown[table]; i++) {
        if (table == TABLE_HOLDERS)
            row_print_holder(frame->out, frame->stats, &frame->holders[i], frame->layout);
        else if (table == TABLE_WAITERS)
            row_print_waiter(frame->out, frame->stats->waiters[i], frame->layout);
        else
            print_event(frame->out, &frame->scene->events[i]);
    }
    return heading_rows(frame) + view->shown[table];
}

/* ---- The first and the last line ---- */

static void print_title(const struct frame *frame) {
    FILE *out = frame->out;
    fprintf(out, "%s  ", time_format(unix_time_ms()).text);
    if (frame->scene->stats)
        row_print_daemon(out, frame->stats);
    else
        fprintf(out, "%sWaiting for the daemon%s", style(out, STYLE_WARNING),
                style(out, STYLE_PLAIN));
    fputc('\n', out);
}

static void print_help(const struct frame *frame) {
    static const char *const names[TABLES] = {"holders", "waiters", "events"};
    const struct view *view = &frame->scene->view;
    const size_t first = view->first[view->table], shown = view->shown[view->table];
    FILE *out = frame->out;
    fputs(style(out, STYLE_BOLD), out);
    if (shown > 0)
        fprintf(out, "%s %zu-%zu/%zu", names[view->table], first + 1, first + shown,
                view->counts[view->table]);
    if (shown > 0 && view->table == TABLE_HOLDERS)
        fprintf(out, " by %s%s", view->is_reversed ? "-" : "", view_order_name(view));
    fprintf(out, "%s%s%s\n", style(out, STYLE_PLAIN), shown ? "  " : "",
            frame->scene->has_keys ? "q:quit Up/Dn:scroll <>:sort r:reverse Tab:next" : "");
}

/* Returns the rows that it has used. */
static size_t print_head(const struct frame *frame) {
    print_title(frame);
    if (!frame->scene->stats) {
        struct error clean;
        text_clean(clean.text, sizeof clean.text, frame->scene->trouble.text);
        fprintf(frame->out, "%s\n", clean.text);
        return 2;
    }
    /* Beside the title, a heading and the help, they get two fifths, or half if they need it. */
    const size_t room = excess(frame->extent.rows, 3),
                 needed = min_u64(count_kept(frame->stats, 1), room / 2);
    const size_t rows = print_memories(frame, max_u64(max_u64(room * 2 / 5, needed), 2));
    return 1 + rows + row_print_unlisted(frame->out, frame->stats);
}

void frame_print(FILE *out, struct scene *scene, struct extent extent) {
    static const Wire__Stats none = WIRE__STATS__INIT;
    struct frame frame = {.out = out,
                          .scene = scene,
                          .stats = scene->stats ? scene->stats->stats : &none,
                          .extent = extent,
                          .layout = {.columns = extent.columns}};
    for (size_t i = 0; i < frame.stats->n_memories; i++)
        frame.in_use += is_in_use(frame.stats->memories[i]);
    if ((frame.holders = holdings_list(frame.stats, &frame.holder_count))) {
        frame.layout.largest_bytes = holding_bytes(frame.holders);
        view_sort(&scene->view, frame.holders, frame.holder_count);
    }
    view_set_counts(&scene->view, (size_t[TABLES]){frame.holder_count, frame.stats->n_waiters,
                                                   scene->event_count});
    const bool has_help = extent.rows != UINT_MAX;
    size_t room = excess(extent.rows, print_head(&frame) + has_help), shown[TABLES] = {0};
    share_rows(&frame, room, shown);
    view_set_shown(&scene->view, shown);
    for (enum table table = 0; table < TABLES; table++)
        room -= print_table(&frame, table);
    for (; has_help && room > 0; room--)
        fputc('\n', out);
    if (has_help)
        print_help(&frame);
    free(frame.holders);
}
