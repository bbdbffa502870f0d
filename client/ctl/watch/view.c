#include "client/ctl/watch/view.h"

#include <stdlib.h>
#include <string.h>

#include "client/ctl/watch/keys.h"
#include "common/bytes.h"
#include "common/macros.h"

/* ---- Orders. What one leaves open goes by size. ---- */

/* Each memory's largest, then each one's second, and so on; so a short table leaves none out. */
static int by_rank(const struct holding *a, const struct holding *b) {
    int order = COMPARE(holding_bytes(a) == 0, holding_bytes(b) == 0);
    order = order ? order : COMPARE(a->rank, b->rank);
    return order ? order : COMPARE(a->position, b->position);
}

static int by_live(const struct holding *a, const struct holding *b) {
    return COMPARE(b->live, a->live);
}

static int by_idle_time(const struct holding *a, const struct holding *b) {
    return COMPARE(b->idle_ms, a->idle_ms);
}

static int by_priority(const struct holding *a, const struct holding *b) {
    return COMPARE(b->priority, a->priority);
}

static int by_pid(const struct holding *a, const struct holding *b) {
    return COMPARE(a->pid, b->pid);
}

static int by_user(const struct holding *a, const struct holding *b) {
    return COMPARE(a->uid, b->uid);
}

static int by_memory(const struct holding *a, const struct holding *b) {
    return COMPARE(a->position, b->position);
}

static int by_name(const struct holding *a, const struct holding *b) {
    return strcmp(a->name, b->name);
}

static const struct order {
    const char *name;
    int (*compare)(const struct holding *a, const struct holding *b);
    int key; /* as in top(1), or 0 */
} orders[] = {
    {"size", by_rank, 0},           {"held", holdings_compare_sizes, 'M'},
    {"live", by_live, 0},           {"idle", by_idle_time, 'T'},
    {"priority", by_priority, 'P'}, {"pid", by_pid, 'N'},
    {"user", by_user, 0},           {"memory", by_memory, 0},
    {"name", by_name, 0},
};

static int compare(const void *left, const void *right, void *context) {
    const struct view *view = context;
    int order = orders[view->order].compare(left, right);
    order = order ? order : holdings_compare_sizes(left, right);
    return view->is_reversed ? -order : order;
}

void view_sort(const struct view *view, struct holding *holders, size_t count) {
    qsort_r(holders, count, sizeof *holders, compare, (void *)view);
}

const char *view_order_name(const struct view *view) {
    return orders[view->order].name;
}

/* ---- Keys ---- */

static void choose_order(struct view *view, size_t order, bool is_reversed) {
    view->order = (unsigned)(order % LENGTH(orders));
    view->is_reversed = is_reversed;
    view->table = TABLE_HOLDERS;
    view->first[TABLE_HOLDERS] = 0;
}

static void scroll_to(struct view *view, enum table table, size_t first) {
    view->first[table] = min_u64(first, excess(view->counts[table], view->shown[table]));
}

static void next_table(struct view *view) {
    for (unsigned i = 0; i < TABLES; i++)
        if (view->counts[view->table = (view->table + 1) % TABLES] > 0)
            return;
}

static void press_to_scroll(struct view *view, int key) {
    const size_t first = view->first[view->table], page = max_u64(view->shown[view->table], 1);
    const struct {
        int keys[2];
        size_t first;
    } moves[] = {{{KEY_UP, 'k'}, excess(first, 1)},
                 {{KEY_DOWN, 'j'}, first + 1},
                 {{KEY_PAGE_UP, 'b'}, excess(first, page)},
                 {{KEY_PAGE_DOWN, 'f'}, first + page},
                 {{KEY_HOME, 'g'}, 0},
                 {{KEY_END, 'G'}, SIZE_MAX}};
    for (size_t i = 0; i < LENGTH(moves); i++)
        if (key == moves[i].keys[0] || key == moves[i].keys[1])
            scroll_to(view, view->table, moves[i].first);
}

void view_press(struct view *view, int key) {
    if (key == '\t')
        next_table(view);
    else if (key == '>' || key == 's' || key == KEY_RIGHT)
        choose_order(view, view->order + 1, false);
    else if (key == '<' || key == KEY_LEFT)
        choose_order(view, view->order + LENGTH(orders) - 1, false);
    else if (key == 'r' || key == 'R')
        choose_order(view, view->order, !view->is_reversed);
    else
        press_to_scroll(view, key);
    for (size_t i = 0; key && i < LENGTH(orders); i++)
        if (orders[i].key == key)
            choose_order(view, i, false);
}

void view_set_counts(struct view *view, const size_t counts[TABLES]) {
    memcpy(view->counts, counts, sizeof view->counts);
    if (counts[view->table] == 0)
        view->table = TABLE_HOLDERS;
}

void view_set_shown(struct view *view, const size_t shown[TABLES]) {
    memcpy(view->shown, shown, sizeof view->shown);
    for (enum table table = 0; table < TABLES; table++)
        scroll_to(view, table, table == view->table ? view->first[table] : 0);
}
