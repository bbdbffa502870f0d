/* The heap under policy=paged. Large blocks are carved freely from a *range*, a segment of
 * addresses that has memory only in some of its pages. The others make up *holes*: blocks that a
 * hit never sees. A miss fills the holes that its block needs, and whole pages with no live block
 * become holes again when they are given up. Every function needs the arena's lock. */
#pragma once

#include "client/src/heap/arena.h"

static inline bool block_is_hole(const struct block *block) {
    return block && block->extras == BLOCK_HOLE;
}

/* Whether memory is mapped there. A page that was given up stays in its hole until the GPU is done
 * with it. */
typedef bool page_lookup(const struct segment *segment, uintptr_t address);

/* It is one hole. NULL if memory runs out. */
struct segment *arena_add_range(struct arena *arena, struct range *range, uintptr_t address,
                                uint64_t size);
void hole_unlink(struct block *block);

/* A place for a request, kept from all others while its holes get their pages. */
struct filling {
    struct block *block;
    uint64_t missing;   /* bytes still to come, in whole pages */
    struct fence fence; /* what its free parts waited for */
};

/* Takes the place that needs the fewest new pages. False if there is none, or memory runs out. */
bool arena_begin_filling(struct arena *arena, const struct request *request, page_lookup *has_page,
                         struct filling *filling);
/* One has come. It is busy from now on, or the daemon would count on it while its block waits. */
void arena_fill_page(struct arena *arena, struct filling *filling);
/* Once all its pages are there. Returns the live block, or NULL with nothing changed. */
struct block *arena_finish_filling(struct arena *arena, const struct filling *filling,
                                   const struct request *request);
/* The pages that it has become free. If memory runs out, the rest stays out of use. */
void arena_abandon_filling(struct arena *arena, const struct filling *filling,
                           page_lookup *has_page);

/* The whole pages in some neighbouring free blocks. */
struct free_pages {
    struct block *first, *after;
    uintptr_t from, to;
};

/* Finds the first at or after `start`, which may be NULL. The arena must be flushed. */
bool segment_find_free_pages(const struct arena *arena, struct block *start, bool only_settled,
                             struct free_pages *pages);
/* False if memory runs out. */
bool free_pages_collect_fences(const struct free_pages *pages, struct fence_set *set);
/* The arena must be prepared. `from` and `to` may have been narrowed; `after` is kept valid. */
void arena_make_hole(struct arena *arena, struct free_pages *pages);

/* A hit does not count pages, so this does, for the daemon too. Returns the bytes in free ones. */
uint64_t arena_measure_pages(struct arena *arena);

/* In idle segments and free pages. */
static inline uint64_t arena_idle_bytes(struct arena *arena) {
    return arena->idle_bytes + (arena->sizing.page_size ? arena_measure_pages(arena) : 0);
}
