/* Finding a live block by its address. */
#pragma once

#include "client/src/gpu/gpu.h"
#include "client/src/pool/note.h"

/* `handle` only hints at where to look first. */
bool claim_in_pool(struct claim *claim, gpucache_pool *pool, void *ptr, gpu_stream handle);
bool claim_in_default_pools(struct claim *claim, void *ptr, gpu_stream handle);
bool claim_anywhere(struct claim *claim, void *ptr);
/* Makes it live again. */
void unclaim(const struct claim *claim);
/* Returns -EINVAL. */
int explain_bad_pointer(const void *ptr, struct error *error);
