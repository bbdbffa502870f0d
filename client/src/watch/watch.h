/* What watches a pool: statistics, reports, the trace, and the checks for damage. */
#pragma once

#include "client/src/note.h"

/* ---- census.c ---- */

/* For when an arena has passed one of its marks. No arena's lock may be held. */
void census_take(gpucache_pool *pool);
/* The same, never skipped, for when the pool has a new segment. */
void census_count_lease(gpucache_pool *pool);
void census_of_memory(struct memory *memory, struct gpucache_stats *stats);
void census_of_pool(gpucache_pool *pool, struct gpucache_stats *stats);
/* Leaves a closing pool's counts and times with its memory. */
void census_bequeath(gpucache_pool *pool);

/* ---- observe.c: the debug log, the trace and the callback ---- */

struct observation {
    enum gpucache_action action;
    void *ptr;
    uint64_t requested, size;
    gpu_stream stream;
    const char *label;
    bool is_new; /* it needed a new segment */
};

/* The stream as logs and traces show it: 0 for the default one, and where there is none. */
static inline gpu_stream traced_stream(const gpucache_pool *pool, gpu_stream handle) {
    const bool is_none = pool->memory->kind == MEMORY_HOST || handle == GPUCACHE_STREAM_ANY;
    return is_none || handle == GPU_STREAM_LEGACY ? NULL : handle;
}

/* Comes before the block can be reused, so that a trace has its rows in a possible order. */
void observe_in_order(gpucache_pool *pool, const struct observation *observation);
void observe_afterwards(gpucache_pool *pool, const struct observation *observation);
/* Ends the live blocks in the trace, which later pools continue, and writes it out. */
void observe_close(gpucache_pool *pool);

/* ---- trace.c ---- */

int trace_open(struct trace **trace, const char *path, const char *memory, struct error *error);
void trace_write(struct trace *trace, const struct observation *observation);
void traces_flush(void);
void traces_before_fork(void);
void traces_after_fork(bool is_child);

/* ---- damage.c: the `guard` and `poison` options ---- */

enum { GUARD_BYTES = 256 }; /* on each side */

/* Fills a new block, on which no work is pending. */
int damage_prepare(gpucache_pool *pool, void *ptr, uint64_t size, struct error *error);
/* Waits for the fence, checks the block and frees it or holds it back. It takes the claim over, and
 * returns 0, -EFAULT or -EIO. */
int damage_free(const struct claim *claim, struct fence fence, struct error *error);
/* Checks and frees all that is held back. */
void damage_drain(gpucache_pool *pool);
void damage_close(gpucache_pool *pool);

/* ---- blocks.c ---- */

struct block_copy {
    void *ptr;
    uint64_t requested, size;
    char *label; /* or NULL */
    bool is_live;
};

struct block_copies {
    struct block_copy *items;
    size_t count, capacity;
};

/* The live blocks, and perhaps the free ones, in order of address. Returns 0 or -ENOMEM. */
int blocks_copy(gpucache_pool *pool, bool with_free, struct block_copies *copies,
                struct error *error);
void blocks_clear(struct block_copies *copies);

/* ---- labels.c ---- */

/* Answers the daemon's survey. No lock may be held. */
void labels_send(uint64_t session, uint64_t id);

/* ---- report.c ---- */

/* Counts an allocation that needed a new segment, for "+N new". */
void report_count_new(gpucache_pool *pool, uint64_t size);
void report_forget_news(gpucache_pool *pool);
/* What the options ask for at close; at exit, only the statistics. */
void report_at_end(gpucache_pool *pool, bool is_closing);

/* ---- failure.c ---- */

/* Completes the text of a failed allocation. */
int failure_explain(gpucache_pool *pool, int code, uint64_t requested, const char *label,
                    struct error *error);
/* After a GPU fault every call fails, and only the first failure names the cause. */
int failure_keep_first(gpucache_pool *pool, struct error *error);
