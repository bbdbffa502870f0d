/* Under fence=context: freed blocks that other streams still use, by gpucache_record_stream().
 *
 * One fence for those uses and the free would keep a block from its own stream until the whole
 * context had passed it. So it stays claimed until the uses are over, and is only then freed. */
#pragma once

#include "client/src/pool/extras.h"

/* Until they are freed no other process can have their memory, so the sweeper looks this often. */
enum { DEFERRED_POLL_MS = 20 };

/* Takes over the block and the set, unless it returns false for want of host memory. */
bool deferred_add(const struct block_ref *ref, struct fence fence, struct fence_set *uses);

/* Frees those whose uses are over. */
void deferred_collect(gpucache_pool *pool);
/* Frees the others too, behind one fence each, unless a capture forbids that. */
void deferred_flush(gpucache_pool *pool);
/* For a pool that is closing: what is left counts as live. */
void deferred_forget(gpucache_pool *pool);
