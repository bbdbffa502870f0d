/* run --preload: freed allocations, kept whole for the next request of the same size and context.
 */
#pragma once

#include "client/shim/block.h"

/* Makes one live again, and gives its address; or 0. */
CUdeviceptr cache_reuse(const struct context *context, uint64_t size);
/* In place of the driver's free, for a block that was taken. It waits as that would. Returns false,
 * with the block still the caller's, if the driver must have it. */
bool cache_keep(struct block *block);
bool cache_has(CUdeviceptr address);

/* Frees the device's blocks that have been idle too long, and further ones, oldest first, until
 * `wanted` bytes are freed. Returns the bytes. */
uint64_t cache_evict(int device, uint64_t wanted);
/* Forgets those that went with a context. */
void cache_end_with(const struct context *context);
