/* Ranges of addresses that do not overlap, found by any address within them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct span {
    uint64_t start, size;
};

/* Zeroed, it is empty. */
struct spans {
    void *root;
};

/* Returns false if memory runs out. */
bool spans_add(struct spans *spans, struct span *span);
void spans_remove(struct spans *spans, const struct span *span);
/* Any one that overlaps the range, or NULL. */
void *spans_find(const struct spans *spans, uint64_t start, uint64_t size);
