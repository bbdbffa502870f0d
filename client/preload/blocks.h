/* The blocks that the program has from gpucache. Any other pointer is the runtime's business. */
#pragma once

#include "client/preload/libraries.h"
#include "common/map.h"

struct block {
    struct map_entry address;
    gpucache_pool *pool;
    int device; /* the current one at the allocation, whose reset frees it */
    bool is_pinned;
};

/* Returns false if host memory runs out. */
bool blocks_add(void *address, struct block block);
/* Removes the block, if there is one of that kind. */
bool blocks_take(const void *address, bool is_pinned, struct block *block);
/* Frees all of a device's blocks, on which no work may be pending. */
void blocks_free_device(const struct libraries *real, int device);
/* Whether the device ever had one. */
bool blocks_use_device(int device);
