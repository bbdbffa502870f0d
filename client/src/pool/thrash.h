/* Noticing a pool that cannot turn to pages, and keeps trading its idle segments for others.
 *
 * The placement rules keep a block out of a much larger segment, which it would pin. On a full
 * memory that costs a reclaim and four driver calls each time. Once a pool has traded several times
 * what it ever uses, with no new peak, its peak is taken as known, and blocks may pin what it holds
 * beyond that and a margin. */
#pragma once

#include <stdint.h>

#include "client/include/gpucache.h"

/* The pool has lost `traded` bytes while it was getting a segment. */
void thrash_note(gpucache_pool *pool, uint64_t traded);
/* How many more bytes blocks may pin against the placement rules. 0 unless the pool thrashes. */
uint64_t thrash_allowance(gpucache_pool *pool);
