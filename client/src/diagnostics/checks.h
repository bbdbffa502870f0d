/* Exposing overruns and use after free. These are for debugging: each step waits for the GPU. */
#pragma once

#include "client/src/pool/extras.h"

enum { GUARD_BYTES = 256 }; /* on each side */

/* Fills a new block, on which no work is pending. */
int checks_prepare(gpucache_pool *pool, void *ptr, uint64_t size, struct error *error);
/* Waits for the fence, checks the block and frees it or holds it back. It takes the block over, and
 * returns 0, -EFAULT or -EIO. */
int checks_free(const struct block_ref *ref, struct fence fence, struct error *error);
/* Checks and frees all that is held back. */
void checks_drain(gpucache_pool *pool);
void checks_close(gpucache_pool *pool);
/* Checks every live block, and all that is held back. */
int checks_verify(gpucache_pool *pool, struct error *error);

/* For a pool whose context has ended: lets the held blocks go unchecked. */
void checks_forget(gpucache_pool *pool);
