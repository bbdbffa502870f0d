/* Giving up the pages that no block needs. Each function needs the arena's lock. */
#pragma once

#include "client/include/gpucache.h"
#include "client/src/heap/range.h"

/* Queues whole free pages for source_flush(), and returns their bytes. */
uint64_t pages_give_up(gpucache_pool *pool, struct arena *arena, uint64_t bytes, bool only_settled);
/* The same for those that no block has had for the pool's idle_ms. */
uint64_t pages_decay(gpucache_pool *pool, struct arena *arena, uint64_t now_ms);
/* Adds what the free pages wait for. */
void pages_collect_fences(struct arena *arena, struct fence_set *set);
/* Takes a range out and abandons its pages, live blocks and all. */
void pages_abandon(struct arena *arena, struct range *range);
