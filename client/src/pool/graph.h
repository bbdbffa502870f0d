/* The memory of captured graphs. A launch writes to the addresses that were captured, so a block
 * that a capture allocates or frees goes to nobody else until the graph is released. */
#pragma once

#include "client/src/pool/extras.h"
#include "client/src/pool/use.h"

/* Where a capturing stream allocates and frees. */
struct track {
    uint64_t graph;
    /* The graph's own order on this stream; NULL if the stream cannot be told from a later one. */
    struct timeline *timeline;
};
int graphs_find_track(const struct use *use, struct track *track, struct error *error);

/* Each of these takes the block over if it returns 0. The block also waits for `also`. */

int graphs_free_in_capture(const struct block_ref *ref, const struct fence_set *also,
                           const struct track *track, struct error *error);
/* Keeps a block that cannot be fenced during a capture, until its graph is released. Returns
 * -EAGAIN if the capture has ended. */
int graphs_free_unfenced(const struct block_ref *ref, const struct fence_set *also,
                         struct error *error);
/* Frees the block behind the fence, or keeps it if its graph is not released. */
int graphs_free(const struct block_ref *ref, struct fence fence, struct error *error);

int graphs_begin_capture(const struct use *use, gpucache_graph *id, struct error *error);
int graphs_end_capture(gpu_stream stream, struct error *error);
/* `use` has no stream if any may have launched the graph. */
int graphs_release(gpucache_graph id, const struct use *use, struct error *error);

bool graphs_has(uint64_t id);
void graphs_forget_pool(const gpucache_pool *pool);
void graphs_after_fork(void);
