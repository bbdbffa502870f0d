/* Totals and peaks, of a pool and of all pools of one memory.
 *
 * A total that every hit updated would be a cache line that all threads fight over. So the room
 * below the peaks is shared out among the arenas as marks, and a hit only compares its arena's
 * bytes with its own mark. No peak can be passed until some mark is. */
#pragma once

#include "client/src/backing/memory.h"

/* For when an arena has passed one of its marks. No arena's lock may be held. */
void stats_update_peaks(gpucache_pool *pool);
/* The same, never skipped, for when the pool has a new segment. */
void stats_count_lease(gpucache_pool *pool);
void stats_of_memory(struct memory *memory, struct gpucache_stats *stats);
void stats_of_pool(gpucache_pool *pool, struct gpucache_stats *stats);
/* Leaves a closing pool's counts and times with its memory. */
void stats_close_pool(gpucache_pool *pool);
/* The peaks start again from what is there now. */
void stats_reset_pool(gpucache_pool *pool);
void stats_reset_memory(struct memory *memory);
