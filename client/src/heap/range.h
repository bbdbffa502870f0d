/* Ranges: reserved addresses, of which only some pages have memory.
 *
 * Large blocks are carved freely from a range. Its pages that have no memory make up *holes*:
 * blocks that no free list holds, so that a hit never sees them. A miss fills the holes that its
 * block needs, and whole pages with no live block become holes again when they are given up.
 *
 *              filled                given up               its fences are complete
 *     absent ──────────► resident ─────────────► leaving ───────────────────────────► absent
 *
 * Every function needs the arena's lock. */
#pragma once

#include "client/src/heap/arena.h"

enum page_state { PAGE_ABSENT, PAGE_RESIDENT, PAGE_LEAVING };

struct range_page {
    _Atomic enum page_state state; /* whoever maps or unmaps it sets this without the lock */
    struct mapping *mapping;
    uint64_t idle_seen_ms; /* when a sweep first found it free, or 0 */
};

struct range {
    uintptr_t address;
    uint64_t size, page_size;

    /* The backing's. It lasts until its heap and its last page have dropped it. */
    struct memory *memory;
    void *reservation;
    uint64_t reserved;
    atomic_size_t references;

    /* The heap's. */
    struct list link;
    struct segment blocks;
    struct range_page pages[];
};

static inline struct range_page *range_page(struct range *range, uintptr_t address) {
    return &range->pages[(address - range->address) / range->page_size];
}

/* It is one hole. False if memory runs out. */
bool arena_add_range(struct arena *arena, struct range *range);
/* Takes it out, live blocks and all. Its resident pages stay so. */
void arena_remove_range(struct arena *arena, struct range *range);
void hole_unlink(struct block *block);
/* The block is about to be free. */
void range_note_free(struct arena *arena, const struct block *block);

/* A place for a request, kept from all others while its holes get their pages. */
struct filling {
    struct block *block;
    uint64_t missing;   /* bytes of absent pages */
    struct fence fence; /* what its free parts waited for */
};

/* Takes the place that needs the fewest new pages. False if there is none, or memory runs out. */
bool arena_begin_filling(struct arena *arena, const struct request *request,
                         struct filling *filling);
/* All its pages are there. Returns the live block, or NULL if it must be abandoned. */
struct block *arena_finish_filling(struct arena *arena, const struct filling *filling,
                                   const struct request *request);
/* The pages that it has become free. If memory runs out, the rest stays out of use. */
void arena_abandon_filling(struct arena *arena, const struct filling *filling);

/* The whole pages in some neighbouring free blocks. */
struct free_pages {
    struct block *first, *after;
    uintptr_t from, to;
};

/* Finds the first at or after `start`, which may be NULL. */
bool range_find_free_pages(const struct arena *arena, struct block *start, bool only_settled,
                           struct free_pages *pages);
/* False if memory runs out. */
bool free_pages_collect_fences(const struct free_pages *pages, struct fence_set *set);
/* Makes them leaving. The arena must be prepared. `from` and `to` may have been narrowed; `after`
 * is kept valid. */
void arena_make_hole(struct arena *arena, struct free_pages *pages);

/* A hit does not count pages, so this does, for the daemon too. Returns the bytes in free ones. */
uint64_t arena_measure_pages(struct arena *arena);

/* In idle segments and free pages. */
static inline uint64_t arena_idle_bytes(struct arena *arena) {
    return arena->idle_bytes + (arena->page_bytes ? arena_measure_pages(arena) : 0);
}
