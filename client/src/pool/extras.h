/* What only some blocks need, and a block on its way to being free. */
#pragma once

#include "client/include/gpucache.h"
#include "client/src/heap/arena.h"

enum { LABEL_BYTES_MAX = 255 };

/* In `uses`: whatever is on that lazy stream when the block is freed. */
#define FENCE_AT_FREE UINT64_MAX

/* A block that has one never takes the fast path. */
struct block_extras {
    uint64_t graph;  /* a capture of this graph allocated or used it; or 0 */
    bool is_shared;  /* with another stream of that capture, so the capture may not reuse it */
    uint64_t offset; /* the padding in front; while the block is live, its address is past that */
    struct fence_set uses; /* on other streams */
    unsigned uses_left;    /* when the finished ones were last dropped */
    enum gpucache_tag mark;
    char label[];
};

/* A block that is out of its arena's table and not yet free. */
struct block_ref {
    gpucache_pool *pool;
    struct arena *arena;
    struct block *block;
};

/* `label` may be NULL. Returns NULL if memory runs out. */
struct block_extras *extras_new(const char *label);
void extras_free(struct block_extras *extras);

static inline const char *block_label(const struct block *block) {
    return block->extras ? block->extras->label : "";
}

/* Frees the block behind the fence. Each returns false, with the block still claimed, if memory
 * runs out. The first needs the arena's lock, and leaves the pool's limit on idle bytes to the
 * caller. */
bool block_put_locked(const struct block_ref *ref, struct fence fence);
bool block_put(const struct block_ref *ref, struct fence fence);
