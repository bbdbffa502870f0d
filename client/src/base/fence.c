#include "client/src/base/fence.h"

#include <stdlib.h>

static struct fence *find(const struct fence_set *set, const struct timeline *timeline) {
    for (unsigned i = 0; i < set->count; i++)
        if (set->fences[i].timeline == timeline)
            return &set->fences[i];
    return NULL;
}

bool fence_set_add(struct fence_set *set, struct fence fence) {
    if (fence_is_complete(fence))
        return true;
    struct fence *same = find(set, fence.timeline);
    if (same) {
        same->number = fence.number > same->number ? fence.number : same->number;
        return true;
    }
    if (set->count == set->capacity) {
        const unsigned capacity = set->capacity ? 2 * set->capacity : 2;
        struct fence *fences = realloc(set->fences, capacity * sizeof *fences);
        if (!fences)
            return false;
        set->fences = fences;
        set->capacity = capacity;
    }
    set->fences[set->count++] = (struct fence){timeline_hold(fence.timeline), fence.number};
    return true;
}

bool fence_set_covers(const struct fence_set *set, struct fence fence) {
    const struct fence *same = find(set, fence.timeline);
    return same && same->number >= fence.number;
}

void fence_set_clear(struct fence_set *set) {
    for (unsigned i = 0; i < set->count; i++)
        timeline_drop(set->fences[i].timeline);
    free(set->fences);
    *set = (struct fence_set){0};
}
