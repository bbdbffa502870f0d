/* Exposing overruns and use after free. These are for debugging: each step waits for the GPU. */
#pragma once

#include "client/src/pool/note.h"

enum { GUARD_BYTES = 256 }; /* on each side */

/* Fills a new block, on which no work is pending. */
int damage_prepare(gpucache_pool *pool, void *ptr, uint64_t size, struct error *error);
/* Waits for the fence, checks the block and frees it or holds it back. It takes the claim over, and
 * returns 0, -EFAULT or -EIO. */
int damage_free(const struct claim *claim, struct fence fence, struct error *error);
/* Checks and frees all that is held back. */
void damage_drain(gpucache_pool *pool);
void damage_close(gpucache_pool *pool);
/* Checks every live block, and all that is held back. */
int damage_verify(gpucache_pool *pool, struct error *error);
