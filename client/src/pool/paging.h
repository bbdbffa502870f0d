/* policy=paged: getting the pages that a block needs, and giving up those that none does. */
#pragma once

#include "client/src/pool/miss.h"

int paging_grow(struct placement *placement, enum urgency urgency, struct error *error);

/* The rest need the arena's lock. */

/* Queues whole free pages for source_flush(), and returns their bytes. */
uint64_t paging_give_up(gpucache_pool *pool, struct arena *arena, uint64_t bytes,
                        bool only_settled);
/* Adds what the free pages wait for. The arena must be flushed. */
void paging_collect_fences(struct arena *arena, struct fence_set *set);
/* Abandons its pages, live blocks and all. */
void paging_remove_range(struct arena *arena, struct segment *segment);
