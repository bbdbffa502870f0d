/* The peaks of a replay in a bounded number of columns, each of equally many operations. When the
 * columns are full, neighbours merge; so a replay that ends early still has fine ones. */
#pragma once

#include "client/ctl/replay/player.h"
#include "client/ctl/replay/turns.h"

enum { TIMELINE_COLUMNS = 800 };

struct column {
    struct use processes[TURN_TRACES_MAX], all;
    uint64_t reserved;
};

struct timeline {
    size_t process_count, column_count;
    uint64_t operations, operations_per_column;
    struct column columns[TIMELINE_COLUMNS];
};

/* For free(); NULL without memory. */
struct timeline *timeline_new(size_t process_count, uint64_t planned_operations);

/* How many operations the next timeline_add() may cover; at least one. */
uint64_t timeline_room(const struct timeline *timeline);
/* What to add for a process that has run from one of these to the other. */
struct use timeline_use_of(const struct player_totals *before, const struct player_totals *after);
void timeline_add(struct timeline *timeline, uint64_t operations, const struct use *processes,
                  uint64_t reserved);
