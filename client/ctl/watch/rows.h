/* The lines that stats, top and events have in common. Names come last in them, where any width is
 * harmless. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "client/ctl/terminal.h"
#include "client/ctl/watch/holdings.h"

/* These four end no line. */
void row_print_daemon(FILE *out, const Wire__Stats *stats);
void row_print_bar(FILE *out, const Wire__MemoryStats *memory, unsigned cells);
void row_print_shares(FILE *out, const Wire__MemoryStats *memory);
/* Nothing if it is 0. */
void row_print_warning_count(FILE *out, const char *name, uint64_t count);

/* A table has the columns that this width has room for. */
struct layout {
    unsigned columns;
    bool has_transport;
    uint64_t largest_bytes; /* which fill a bar */
};

void row_print_holder_heading(FILE *out, struct layout layout);
void row_print_holder(FILE *out, const Wire__Stats *stats, const struct holding *holder,
                      struct layout layout);
void row_print_holder_bar(FILE *out, const struct holding *holder, uint64_t largest_bytes,
                          unsigned cells);
void row_print_waiter_heading(FILE *out, struct layout layout);
void row_print_waiter(FILE *out, const Wire__WaiterStats *waiter, struct layout layout);
/* Says what is not listed, or that there is nothing. Returns whether that took a line. */
bool row_print_unlisted(FILE *out, const Wire__Stats *stats);

/* Gives each object of the array the name of its `uid`, as `user`. */
void rows_add_users(json_t *array);
