#include "client/shim/swap/spans.h"

#include <search.h>
#include <stddef.h>

static int compare(const void *first, const void *second) {
    const struct span *a = first, *b = second;
    if (a->start < b->start)
        return b->start - a->start >= a->size ? -1 : 0;
    return a->start - b->start >= b->size;
}

bool spans_add(struct spans *spans, struct span *span) {
    struct span *const *node = (struct span *const *)tsearch(span, &spans->root, compare);
    return node && *node == span;
}

void spans_remove(struct spans *spans, const struct span *span) {
    tdelete(span, &spans->root, compare);
}

void *spans_find(const struct spans *spans, uint64_t start, uint64_t size) {
    const struct span key = {start, size};
    void *const *node = size ? (void *const *)tfind(&key, &spans->root, compare) : NULL;
    return node ? *node : NULL;
}
