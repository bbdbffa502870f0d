/* Finding a live block by its address. */
#pragma once

#include <pthread.h>

#include "client/src/gpu/gpu.h"
#include "client/src/pool/extras.h"

/* `handle` only hints at where to look first. */
bool claim_in_pool(struct block_ref *ref, gpucache_pool *pool, void *ptr, gpu_stream handle);
bool claim_in_default_pools(struct block_ref *ref, void *ptr, gpu_stream handle);
bool claim_anywhere(struct block_ref *ref, void *ptr);
/* A claimed block cannot be found, so threads that note something in one block take turns. A forked
 * child cannot use CUDA, so it has no such block. */
pthread_mutex_t *claim_turn(const void *ptr);
/* Makes it live again. */
void unclaim(const struct block_ref *ref);
/* Returns -EINVAL. */
int explain_bad_pointer(const void *ptr, struct error *error);
