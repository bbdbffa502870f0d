/* What the daemon learns of hits, which tell it nothing beyond an arena's counters in the page.
 *
 * The page has counters for some 900 arenas. Any further ones are added up in their memory's
 * summary: after each lease, at the sweeper's looks, and by a free that leaves more of the arena
 * idle than the summary says. So the daemon never lacks idle memory that it could have asked for.
 */
#pragma once

#include "client/src/pool/pool.h"

/* A number that any allocation or free changes. It takes no arena's lock, so ends no bias. */
uint64_t pools_trace_of_use(void);

static inline bool arena_is_summarized(const struct arena *arena) {
    return arena->summary.is_in;
}

/* With the arena's lock held: brings its part of the summary up to date, if it has one. */
void arena_summarize(gpucache_pool *pool, struct arena *arena);
void pool_summarize(gpucache_pool *pool);
void pools_summarize(void);
