/* Fences, as the heap sees them: numbers on a stream's timeline. No CUDA call is made here. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* How far one stream has come. Whoever made it frees it, once it holds the last reference. */
struct timeline {
    /* The number that the next recorded event will cover; it starts at 1. A lazy free only notes
     * this number, which is why it needs no CUDA call. */
    _Atomic uint64_t epoch;
    _Atomic uint64_t completed; /* all up to this number has finished on the GPU */
    atomic_uint references;
    bool is_private; /* it orders one stream of a graph, and never completes */
};

static inline struct timeline *timeline_hold(struct timeline *timeline) {
    if (timeline)
        atomic_fetch_add_explicit(&timeline->references, 1, memory_order_relaxed);
    return timeline;
}

static inline void timeline_drop(struct timeline *timeline) {
    if (timeline)
        atomic_fetch_sub(&timeline->references, 1);
}

/* With a NULL timeline there is nothing to wait for. */
struct fence {
    struct timeline *timeline;
    uint64_t number;
};
#define NO_FENCE ((struct fence){0})

static inline bool fence_is_complete(struct fence fence) {
    return !fence.timeline || fence.number <= atomic_load(&fence.timeline->completed);
}

/* The latest fence of each of some timelines, which it holds. Zeroed, it is empty. */
struct fence_set {
    struct fence *fences;
    unsigned count, capacity;
};

/* Ignores a complete fence. Returns false if memory runs out. */
bool fence_set_add(struct fence_set *set, struct fence fence);
bool fence_set_covers(const struct fence_set *set, struct fence fence);
void fence_set_clear(struct fence_set *set);
