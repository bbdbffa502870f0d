/* Allocating, registering, exporting and importing memory. */
#pragma once

#include "api.h"
#include "region.h"

/* The pool may be NULL. */
cudaError_t allocation_make(void **pointer, size_t size, int device, CUmemoryPool pool);
/* What cudaFree would free, or NULL. */
struct region *allocation_find(const void *pointer);
cudaError_t allocation_release(struct region *region);
/* Drops all that belongs to the context. Pool and VMM memory do not. If `is_abrupt`, it may still
 * be in use, here or by an importer. */
void allocations_reset(CUcontext context, bool is_abrupt);
