/* Allocating, registering, exporting and importing memory. */
#pragma once

#include "api.h"
#include "region.h"

cudaError_t allocation_make(void **pointer, size_t size, int device, bool is_pooled);
/* What cudaFree would free, or NULL. */
struct region *allocation_find(const void *pointer);
cudaError_t allocation_release(struct region *region);
/* Drops all that belongs to this process's context on the device. Pool and VMM memory do not. */
void allocations_reset(int device);
/* At exit: gives up the device memory and the imports of all contexts, whoever has them open. */
void allocations_abandon(void);
