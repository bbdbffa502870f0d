#include "client/src/swap/choice.h"

#include <stdlib.h>
#include <string.h>

#include "common/bytes.h"

enum { SLACK_PARTS = 10, COST_LEVELS = 8 };

/* Coarse, so that a large piece with one changed part goes before many small ones. */
static uint64_t level_of(const struct candidate *candidate) {
    return candidate->cost * COST_LEVELS / candidate->size;
}

static int by_cost(const void *first, const void *second) {
    const struct candidate *a = first, *b = second;
    if (level_of(a) != level_of(b))
        return level_of(a) < level_of(b) ? -1 : 1;
    if (a->size != b->size)
        return a->size > b->size ? -1 : 1;
    return (a->cost > b->cost) - (a->cost < b->cost);
}

static void exchange(struct candidate *a, struct candidate *b) {
    const struct candidate kept = *a;
    *a = *b;
    *b = kept;
}

size_t candidates_choose(struct candidate *candidates, size_t count, uint64_t bytes) {
    qsort(candidates, count, sizeof *candidates, by_cost);
    bytes = min_u64(bytes, BYTES_MAX);
    size_t chosen = 0;
    uint64_t sum = 0;
    for (size_t i = 0; i < count && sum < bytes; i++) {
        if (sum + candidates[i].size <= bytes + bytes / SLACK_PARTS) {
            sum += candidates[i].size;
            exchange(&candidates[chosen++], &candidates[i]);
        }
    }
    if (sum < bytes && chosen < count) { /* any of the rest is enough */
        qsort(candidates + chosen, count - chosen, sizeof *candidates, by_cost);
        size_t smallest = chosen;
        for (size_t i = chosen; i < count; i++)
            smallest = candidates[i].size < candidates[smallest].size ? i : smallest;
        sum += candidates[smallest].size;
        exchange(&candidates[chosen++], &candidates[smallest]);
    }
    for (size_t i = chosen; i-- > 0;) { /* and may make others needless */
        if (sum - candidates[i].size >= bytes) {
            sum -= candidates[i].size;
            exchange(&candidates[--chosen], &candidates[i]);
        }
    }
    qsort(candidates, chosen, sizeof *candidates, by_cost);
    return chosen;
}
