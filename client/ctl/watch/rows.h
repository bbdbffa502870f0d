/* The lines that stats, top and events have in common. Names come last in them, where any width is
 * harmless. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "client/ctl/terminal.h"
#include "proto/wire.h"

/* What fills a memory's bar. */
struct shares {
    uint64_t live, unused, free;
    uint64_t parts[SHADE_FREE];
};
struct shares shares_of(const Wire__MemoryStats *memory);

/* These three end no line. */
void row_print_daemon(FILE *out, const Wire__Stats *stats);
void row_print_shares(FILE *out, const Wire__MemoryStats *memory);
/* Requests that wait and that were refused, if there are any. */
void row_print_trouble(FILE *out, const Wire__MemoryStats *memory);

enum client_columns { COLUMNS_FEW, COLUMNS_MOST, COLUMNS_ALL };

void row_print_client_heading(FILE *out, enum client_columns columns, unsigned cells);
void row_print_client(FILE *out, const Wire__ClientStats *client, enum client_columns columns,
                      uint64_t largest_bytes, unsigned cells);
void row_print_waiter_heading(FILE *out);
void row_print_waiter(FILE *out, const Wire__WaiterStats *waiter);
void row_print_hidden_clients(FILE *out, const Wire__Stats *stats);

/* Gives each object of the array the name of its `uid`, as `user`. */
void rows_add_users(json_t *array);
