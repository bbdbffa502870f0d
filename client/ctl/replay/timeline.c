#include "client/ctl/replay/timeline.h"

#include <stdlib.h>

#include "common/bytes.h"

/* Each merge that is planned costs the replay another half of the columns in samples. */
enum { MERGES_PLANNED = 3 };

struct timeline *timeline_new(size_t process_count, uint64_t planned_operations) {
    struct timeline *timeline = calloc(1, sizeof *timeline);
    if (timeline) {
        timeline->process_count = process_count;
        timeline->operations_per_column =
            planned_operations / (TIMELINE_COLUMNS << MERGES_PLANNED) + 1;
    }
    return timeline;
}

uint64_t timeline_room(const struct timeline *timeline) {
    return timeline->operations_per_column - timeline->operations % timeline->operations_per_column;
}

struct use timeline_use_of(const struct player_totals *before, const struct player_totals *after) {
    /* The peak includes the state before, which would hide a free that has a column to itself. */
    return after->operations - before->operations == 1 ? after->now : after->recent_peak;
}

static void raise_use(struct use *use, const struct use *other) {
    use->requested = max_u64(use->requested, other->requested);
    use->leased = max_u64(use->leased, other->leased);
}

static void raise_column(struct column *column, const struct column *other, size_t process_count) {
    for (size_t i = 0; i < process_count; i++)
        raise_use(&column->processes[i], &other->processes[i]);
    raise_use(&column->all, &other->all);
    column->reserved = max_u64(column->reserved, other->reserved);
}

static void merge_neighbours(struct timeline *timeline) {
    struct column *columns = timeline->columns;
    for (size_t i = 0; i < TIMELINE_COLUMNS / 2; i++) {
        raise_column(&columns[2 * i + 1], &columns[2 * i], timeline->process_count);
        columns[i] = columns[2 * i + 1];
    }
    timeline->column_count = TIMELINE_COLUMNS / 2;
    timeline->operations_per_column *= 2;
}

void timeline_add(struct timeline *timeline, uint64_t operations, const struct use *processes,
                  uint64_t reserved) {
    struct column sample = {0};
    for (size_t i = 0; i < timeline->process_count; i++) {
        sample.processes[i] = processes[i];
        sample.all.requested += processes[i].requested;
        sample.all.leased += processes[i].leased;
    }
    /* The daemon is read between runs, and may have been higher during one. */
    sample.reserved = reserved ? max_u64(reserved, sample.all.leased) : 0;

    /* An operation that failed takes no time, and belongs to the column before it. */
    const bool is_full =
        timeline->operations == timeline->column_count * timeline->operations_per_column;
    if (is_full && (operations > 0 || timeline->column_count == 0)) {
        if (timeline->column_count == TIMELINE_COLUMNS)
            merge_neighbours(timeline);
        timeline->columns[timeline->column_count++] = sample;
    }
    raise_column(&timeline->columns[timeline->column_count - 1], &sample, timeline->process_count);
    timeline->operations += operations;
}
