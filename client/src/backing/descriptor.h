/* The descriptors that memory comes by. */
#pragma once

#include <stdint.h>

#include "common/error.h"

/* With the lock held, so that a fork sees it open or gone. It may be -1. */
void descriptor_close(int *descriptor);
/* For an mmap() that has failed with `cause`, or EBADF for a descriptor that did not arrive. */
int descriptor_cannot_be_mapped(uint64_t size, int cause, struct error *error);
/* A writable mapping that a forked child does not get, as it could write to a segment since leased
 * to another process. It needs the lock, so that no fork comes before the advice. NULL sets errno.
 */
void *map_unforked(void *address, uint64_t size, int flags, int descriptor);
/* Maps the allocation behind a vmm descriptor, which stays open. Returns 0, -ENOMEM or -EIO. */
int descriptor_map_on_device(void **address, int descriptor, uint64_t size, int device,
                             struct error *error);

/* For addresses that have no memory. */
#define MAP_RESERVED (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)
