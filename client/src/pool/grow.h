/* Getting a pool new memory for a block: whole segments while there is room, and pages when there
 * is not. */
#pragma once

#include "client/src/pool/placement.h"
#include "client/src/source/request.h"

enum urgency {
    ONLY_IF_SPARE, /* as in struct lease_request */
    WITHOUT_WAITING,
    WAITING, /* for what is left of wait_ms */
};

/* Only policy=paged has pages where the program may count on cudaMalloc's memory: with no daemon,
 * or with a transport of its choice. */
bool pool_may_have_pages(const gpucache_pool *pool);
/* Gives the placement its block. */
int pool_grow(struct placement *placement, enum urgency urgency, struct error *error);
/* Gives the pool a segment for which there is no request yet. */
int pool_reserve(gpucache_pool *pool, uint64_t size, struct error *error);
/* Gives the asker's arena a segment and carves the block, or hands the segment back. */
bool placement_take_segment(struct placement *placement, struct mapping *mapping);
/* For a segment that would serve the placement. */
struct lease_request placement_request(struct placement *placement);
