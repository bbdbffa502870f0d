/* An arena: some of a pool's segments, carved into blocks, under one lock.
 *
 * It is a plain state machine: segments and fences are handed to it, and it makes no system call
 * but for its own headers, and no CUDA call. Every function but new and free needs the lock.
 *
 * A free block is in the free list of the stream that it waits on, or in the clean free list.
 * Neighbours in one free list are always merged, keeping the later fence; neighbours that wait on
 * different streams never are, because each stream would take the other's half as safe to reuse.
 *
 * Programs ask for the same sizes again and again, so a hit does not merge a block of a size that
 * it has freed before: it bins it, whole and still in the table, in a fast bin for that size.
 * Binned blocks are freed in earnest (flushed) when another size needs the fast bin, or when the
 * free blocks do not serve a request that could use their segments. */
#pragma once

#include "client/src/base/lock.h"
#include "client/src/heap/free_list.h"
#include "client/src/heap/sizing.h"
#include "proto/page.h"

struct shelf {
    struct list segments, taken; /* each in the order of first use */
    uint64_t taken_count;
    uint64_t filled_at; /* the arena's allocations then */
    uint64_t peak;      /* of the live bytes, as seen at leases */
};

struct arena {
    alignas(64) struct lock lock;
    unsigned table_shift;
    struct block **table;                  /* live blocks by address */
    uint64_t block_count, table_limit;     /* of blocks in the table */
    uint64_t bin_pushes, bin_pops, carves; /* a hit raises just one; a flush lowers `bin_pushes` */
    struct block *newest; /* the last to be allocated, while it is in the table; or `no_block` */
    struct block *spare_headers;
    uint64_t live, requested;
    /* Set from outside, without the lock: beyond these the pool wants to hear of it. */
    _Atomic uint64_t live_mark, requested_mark, idle_limit;
    struct page_counters *mirror; /* where the daemon sees the counters */
    uint64_t idle_bytes, shared_busy_bytes;
    uint64_t closed_lists; /* so far */
    struct sizing sizing;

    struct list idle; /* segments whose blocks are all free, longest idle first */
    struct list segments, ranges;
    uint64_t segment_bytes;
    struct shelf shelf;
    struct block *holes;
    uint64_t page_bytes, busy_page_bytes; /* resident; and of those, as last measured */
    uint64_t idle_page_bound;             /* no more than this is in free pages */
    uint64_t measured_at_live;            /* pages were last counted with this much live */
    struct map free_lists;
    struct header_chunk *chunks;
    struct block no_block;
    struct free_list clean;
    /* If the page has no room for its counters; see pool/usage.h. */
    struct {
        bool is_in;
        struct page_figures told;
        _Atomic uint64_t idle; /* idle_bytes then */
    } summary;
    struct page_counters unseen; /* the mirror, where there is no daemon to tell */
};

/* One allocation. */
struct request {
    uint64_t size; /* rounded */
    uint64_t requested;
    struct origin origin;
    struct timeline *timeline; /* whose free blocks it may take at once, or NULL */
};

static inline uint64_t arena_binned(const struct arena *arena) {
    return arena->bin_pushes - arena->bin_pops;
}

static inline uint64_t arena_allocations(const struct arena *arena) {
    return arena->carves + arena->bin_pops;
}

struct arena *arena_new(const struct sizing *sizing);
/* It must have no segments. */
void arena_free(struct arena *arena);
void arena_publish(struct arena *arena);

/* NULL if there is none, or no memory to make it. */
struct free_list *arena_find_free_list(struct arena *arena, struct timeline *timeline);
struct free_list *arena_open_free_list(struct arena *arena, struct timeline *timeline);

/* Whether a block can be carved and listed without asking for memory. */
ALWAYS_INLINE bool arena_is_ready(const struct arena *arena) {
    return arena->spare_headers && arena->block_count < arena->table_limit;
}
/* Makes it so; false if memory runs out. The calls that allocate need it. */
bool arena_prepare(struct arena *arena);

ALWAYS_INLINE bool arena_passes_mark(const struct arena *arena, uint64_t live, uint64_t requested) {
    return UNLIKELY(live > atomic_load_explicit(&arena->live_mark, memory_order_relaxed)) ||
           UNLIKELY(requested > atomic_load_explicit(&arena->requested_mark, memory_order_relaxed));
}

ALWAYS_INLINE bool arena_may_exceed_limit(const struct arena *arena) {
    return arena->idle_bytes + arena->idle_page_bound >
           atomic_load_explicit(&arena->idle_limit, memory_order_relaxed);
}

/* The best fit in the request's own free list or the clean one, or NULL. */
struct block *arena_take(struct arena *arena, const struct request *request);

/* Takes a live block out of the table, so that no other free finds it. It must then be put, listed
 * again, or left out for good. */
struct block *arena_claim(struct arena *arena, const void *address);
void arena_relist(struct arena *arena, struct block *block);
/* Frees a claimed block. Returns false, with the block still claimed, if memory runs out. */
bool arena_put(struct arena *arena, struct block *block, struct fence fence);

/* Frees a block that is out of the table and of the counters. */
void arena_merge(struct arena *arena, struct free_list *free_list, struct block *block,
                 uint64_t fence_number);
/* Frees a block that was never counted as live. The fence's free list must be open. */
void arena_put_loose(struct arena *arena, struct block *block, struct fence fence);

/* Adds the fences that blocks wait for, but for those of `except`. */
void arena_collect_fences(struct arena *arena, const struct timeline *except,
                          struct fence_set *set);
/* Moves blocks whose fences have completed to the clean free list, but for those of `except`. */
void arena_settle(struct arena *arena, const struct timeline *except);
/* Frees anew, behind `fence`, all that waits on a graph's timeline. False if memory runs out. */
bool arena_reassign(struct arena *arena, struct timeline *from, struct fence fence);

/* A pinned segment is not idle, even if all its blocks are free. */
void arena_pin(struct arena *arena, struct segment *segment);
void arena_unpin(struct arena *arena, struct segment *segment);

/* ---- Binned blocks (fast_bin.c) ---- */

void fast_bin_close(struct arena *arena, struct free_list *free_list, struct fast_bin *bin);
void arena_flush(struct arena *arena);
/* Only the sizes that share segments with a request of `size`. */
void arena_flush_for(struct arena *arena, uint64_t size);
/* Only the smallest size that would hold such a request. False if there is none. */
bool arena_flush_best_fit(struct arena *arena, struct free_list *free_list, uint64_t size);
void arena_flush_free_list(struct arena *arena, struct free_list *free_list);
/* Leaves the bins as new, so that work which repeats is binned as it was the first time. */
void arena_flush_and_forget(struct arena *arena);

/* ---- Segments (segment.c) ---- */

enum {
    SEGMENT_IS_SHARED = 1, /* the daemon counts it */
    SEGMENT_IS_PAGE = 2,   /* a large page, which serves only blocks of nearly its size */
};

/* Gives the arena a segment that waits on nothing, and carves the request from it before anything
 * can take it back. NULL, with nothing added, if memory runs out. For a request of size 0 it
 * returns the segment's free block. */
struct block *arena_add_segment(struct arena *arena, struct mapping *mapping, uintptr_t address,
                                uint64_t size, unsigned traits, const struct request *request);
/* Takes all its blocks out of the arena, live or not. */
void arena_drop_blocks(struct arena *arena, struct segment *segment);
/* Takes a segment out, live blocks and all, and returns its mapping. */
struct mapping *arena_remove_segment(struct arena *arena, struct segment *segment);
/* Adds what the segment's free blocks wait for. False if memory runs out. */
bool segment_collect_fences(const struct segment *segment, struct fence_set *set);
bool segment_is_settled(const struct segment *segment);
/* Whether the segment, when idle, would serve a request of `size`. */
bool segment_serves(const struct arena *arena, const struct segment *segment, uint64_t size);

/* ---- The shelf (shelf.c) ---- */

void shelf_add(struct arena *arena, struct segment *segment, uint64_t request_size);
void shelf_remove(struct arena *arena, struct segment *segment);
/* For an arena with no live block, unless it has pages. It sets all segments aside, and then takes
 * them back one at a time, as it would lease them. Work that repeats is therefore placed exactly as
 * before and takes no lease, which best fit over all the segments does not promise. */
void arena_shelve(struct arena *arena);
/* Takes back a segment that serves. False if there is none. */
bool arena_unshelve(struct arena *arena, uint64_t size);

/* ---- Runs (run.c): neighbouring free blocks that are not merged, as they wait on different things
 * ---- */

struct run_search {
    const struct request *request;
    bool last_resort;   /* look at every block, and ignore the placement rules */
    bool only_recorded; /* pass over lazy fences that have no event yet */
    /* The caller is ordered after these fences. With NULL, any fence is accepted. */
    const struct fence_set *awaited;
    uint64_t fenced_bytes; /* grows by those seen that the request may not take at once */
};

/* The first block of the smallest run that holds the request, or NULL. */
struct block *arena_find_run(struct arena *arena, struct run_search *search);
/* Adds what the request must wait for to use the run. False if memory runs out. */
bool run_collect_fences(const struct block *first, const struct request *request,
                        struct fence_set *set);
struct block *arena_take_run(struct arena *arena, struct block *first,
                             const struct request *request);

/* Aborts unless every block, list and counter agrees. For tests (check.c). */
void arena_check(struct arena *arena);
