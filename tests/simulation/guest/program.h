/* A program that uses the public header as the manual allows, by chance. */
#pragma once

#include "client/include/gpucache.h"
#include "tests/simulation/guest/cuda.h"

/* One of the memories, as this process names it. */
struct target {
    char name[16];
    unsigned memory;
    int device; /* whose streams use it */
};

struct pool {
    struct target target;
    gpucache_pool *handle;
    unsigned users; /* threads that are in a call on it */
    bool is_busy;   /* being opened or closed */
    bool is_default, fences_context, trims_at_once, can_sleep, is_asleep;
    uint64_t usual_size;
};

struct option_list {
    char text[256];
};

/* What had happened before a call. */
struct before {
    unsigned long refusals, interruptions;
};

/* program.c */
EXPORTED void program_main(void *unused);
struct before program_note(void);
/* Judges the result of a call that may need memory. */
void program_expect_reason(int result, struct before before);
struct option_list program_wait_option(uint64_t wait_ms);
unsigned program_any_stream(int device);

/* program_pools.c */
void program_open_pool(struct pool *pool);
void program_open_default_pool(struct pool *pool);
void program_close_pool(struct pool *pool);
void program_trim(struct pool *pool);
void program_sleep(struct pool *pool);
void program_wake(struct pool *pool);

/* program_blocks.c */
void program_allocate(struct pool *pool);
void program_use_block(struct pool *pool);
void program_free(struct pool *pool);
/* Stops using the pool's blocks, and does not free them. */
void program_abandon_blocks(const struct pool *pool);
void program_check_blocks(const struct pool *pool);
void program_check_stats(const struct pool *pool);

/* program_buffers.c */
void program_use_buffers(const struct target *target);
