/* What the user has made of gpucachectl top: the order of the holders, and how far it is scrolled.
 */
#pragma once

#include "client/ctl/watch/holdings.h"

enum table { TABLE_HOLDERS, TABLE_WAITERS, TABLE_EVENTS, TABLES };

/* Zeroed, it shows the largest holders of each memory. */
struct view {
    unsigned order;
    bool is_reversed;
    enum table table; /* that the keys scroll */
    size_t first[TABLES];
    size_t counts[TABLES], shown[TABLES]; /* as last drawn */
};

void view_press(struct view *view, int key);
/* Keeps the view within the tables, whose rows come and go. */
void view_set_counts(struct view *view, const size_t counts[TABLES]);
void view_set_shown(struct view *view, const size_t shown[TABLES]);

void view_sort(const struct view *view, struct holding *holders, size_t count);
const char *view_order_name(const struct view *view);
