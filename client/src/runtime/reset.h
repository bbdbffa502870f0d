/* Recovering from the end of a context, by cudaDeviceReset() or cuCtxDestroy(). Its pools forget
 * their blocks, live or not, and their segments go back without a CUDA call on them. */
#pragma once

#include "client/src/pool/pool.h"

/* Asks CUDA whether a context has ended, and returns once all its pools are empty. No lock may be
 * held. */
void resets_notice(void);
/* The same before a call on a pool, unless that is of host memory. NULL means a default pool. */
void resets_notice_for(const gpucache_pool *pool);
/* For a pool that has just left the open ones, where resets_notice() no longer finds it. */
void resets_notice_closing(gpucache_pool *pool);
/* Whether it was a live block when its context ended. It says so once. */
bool resets_take_lost_block(const void *address);
void resets_after_fork(void);

/* Takes all the arena's segments out, live blocks and all, to be closed. It needs the lock. */
void arena_abandon(struct arena *arena);
