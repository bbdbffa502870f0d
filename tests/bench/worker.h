/* What the files of bench-worker share. */
#pragma once

#include "client/ctl/replay/trace.h"
#include "common/macros.h"
#include "tests/bench/allocator.h"

extern const struct allocator *allocator;

/* These answer with an error, and end the process. */
_Noreturn void fail(const char *format, ...) PRINTF_LIKE(1);
_Noreturn void allocator_failed(int status);
void *zeroed(size_t count, size_t size);

/* For the result of one of the allocator's functions. */
static inline void check(int status) {
    if (UNLIKELY(status))
        allocator_failed(status);
}

/* ---- workloads.c ---- */

/* What one thread does. */
struct script {
    struct trace trace;
    /* NULL, or replaces the operations with the next ones; it is not timed. */
    void (*advance)(struct script *script);
    bool is_hot_loop; /* then there are no operations, but only their count */
    size_t capacity;
    uint64_t random, pairs, largest;
    uint64_t *sizes; /* of the live blocks, by slot */
};

void script_hot(struct script *script, uint64_t pairs);
void script_mix(struct script *script, uint64_t pairs, uint32_t live, uint64_t largest);
void script_events(struct script *script, uint64_t pairs, uint64_t seed);
void script_mesh(struct script *script, uint64_t pairs, uint32_t live);
/* Returns the file's own count of operations, after which come the frees of what it leaves live. */
size_t script_trace(struct script *script, const char *path, double scale);

/* ---- team.c ---- */

enum { TEAM_MAX = 16 };

/* Gives each script a thread and its streams; the first gets the calling thread. Call it once. */
void team_start(struct script *scripts, unsigned count, bool on_default_stream);
/* Runs all the scripts at once. Returns the nanoseconds from the first start to the last end. */
uint64_t team_run(void);
/* Runs part of the first script. */
uint64_t team_run_part(size_t begin, size_t end);

/* ---- latency.c: each gives the median of `count` tries, in nanoseconds ---- */

uint64_t time_round_trip(size_t count);
/* Allocates and frees a block, and with `trims` gives its segment back. Times the allocation. */
uint64_t time_allocation(size_t count, size_t size, bool trims);

/* Forks clients that each hold a block and sleep, until dispersed. */
void crowd_gather(size_t count, size_t idle_size);
/* Processes that each ask for a block, and end with this one. */
void crowd_queue(size_t count, size_t size);
/* Processes that each hold a block, and then all ask for another and exit. */
uint64_t time_deadlock(size_t count, size_t size, size_t more, size_t *refused);
void crowd_disperse(void);
