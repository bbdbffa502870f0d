/* The actor's pool and its numbered blocks, each filled with a pattern that nobody else uses. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/bytes.h"
#include "common/clock.h"
#include "tests/system/actor/actor.h"

enum { CHUNK_BYTES = 256 };

static unsigned host_mismatches;

static size_t host_step(const struct block *block) {
    if (block->is_dense)
        return sizeof block->pattern;
    return block_stride(block) ? block_stride(block) : CHUNK_BYTES;
}

static void host_fill(const struct block *block) {
    for (size_t at = 0; at + sizeof block->pattern <= block->size; at += host_step(block))
        memcpy((char *)block->address + at, &block->pattern, sizeof block->pattern);
}

static void host_check(const struct block *block) {
    for (size_t at = 0; at + sizeof block->pattern <= block->size; at += host_step(block))
        host_mismatches +=
            memcmp((char *)block->address + at, &block->pattern, sizeof block->pattern) != 0;
}

static unsigned host_finish(void) {
    return host_mismatches;
}

static void host_wander(uint64_t dice) {
    (void)dice;
}

static void host_follow(struct block *block) {
    (void)block;
}

static const struct engine host_engine = {host_fill, host_check, host_finish, host_wander,
                                          host_follow};

void block_fill_anew(struct block *block) {
    /* Processes of different namespaces may have one pid, so the time sets them apart. */
    static uint32_t serial;
    serial = serial ? serial + 1 : (uint32_t)clock_ms() << 10;
    block->pattern = ((uint32_t)getpid() << 20 ^ serial) << 1 | 1;
    actor.engine->fill(block);
}

int block_allocate(struct block *block, size_t size) {
    *block = (struct block){.size = size, .stream = actor.stream};
    const int r = gpucache_pool_alloc(actor.pool, &block->address, size, actor.stream);
    if (r == 0)
        block_fill_anew(block);
    return r;
}

int block_free(struct block *block) {
    if (block->pattern) {
        actor.engine->follow(block);
        actor.engine->check(block);
        block_fill_anew(block);
    }
    const int r = gpucache_pool_free(actor.pool, block->address, actor.stream);
    *block = (struct block){0};
    return r;
}

unsigned blocks_check(void) {
    for (struct block *block = actor.blocks; block < actor.blocks + BLOCKS_MAX; block++)
        if (block->pattern)
            actor.engine->check(block);
    if (actor.buffer.pattern)
        actor.engine->check(&actor.buffer);
    return actor.engine ? actor.engine->finish() : 0;
}

void blocks_disown(void) {
    for (struct block *block = actor.blocks; block < actor.blocks + BLOCKS_MAX; block++)
        block->pattern = 0;
    actor.buffer.pattern = 0;
    actor.engine = &host_engine;
}

/* ---- Commands ---- */

static struct block *named_block(const struct words *words) {
    if (words->number[0] < 0 || words->number[0] >= BLOCKS_MAX)
        actor_fail(words->text[0], "no such block");
    return &actor.blocks[words->number[0]];
}

static long long open_pool(const struct words *words) {
    const char *ordinal = strchr(words->text[0], ':');
    actor.engine = ordinal ? gpu_engine((int)strtol(ordinal + 1, NULL, 10)) : &host_engine;
    snprintf(actor.memory, sizeof actor.memory, "%s", words->text[0]);
    return gpucache_pool_open(&actor.pool, words->text[0], words->text[1]);
}

static long long close_pool(const struct words *words) {
    (void)words;
    const int r = gpucache_pool_close(actor.pool);
    actor.pool = NULL;
    memset(actor.blocks, 0, sizeof actor.blocks);
    return r;
}

static long long allocate(const struct words *words) {
    return block_allocate(named_block(words), (size_t)words->number[1] * MIB);
}

static long long allocate_labelled(const struct words *words) {
    int r = 0;
    for (long long i = 0; i < words->number[0] && r == 0; i++) {
        char label[256];
        snprintf(label, sizeof label, *words->text[2] ? "%s" : "%s%lld", words->text[2], i);
        r = gpucache_pool_alloc_ex(actor.pool, &(void *){NULL}, (size_t)words->number[1] * KIB,
                                   actor.stream, 0, label);
    }
    return r;
}

static long long move_in(const struct words *words) {
    struct block *block = named_block(words);
    *block = (struct block){
        .size = (size_t)words->number[1] * MIB, .stream = actor.stream, .is_dense = true};
    const int r = gpucache_pool_alloc(actor.pool, &block->address, block->size, actor.stream);
    if (r < 0)
        return r;
    actor.engine->check(block);
    const unsigned mismatches = actor.engine->finish();
    block_fill_anew(block);
    actor.engine->finish();
    return mismatches;
}

static long long fill_pools(const struct words *words) {
    int r = 0;
    for (long long i = 0; i < words->number[0] && r == 0; i++) {
        gpucache_pool *pool;
        if ((r = gpucache_pool_open(&pool, actor.memory, "daemon=require")) == 0)
            r = gpucache_pool_alloc(pool, &(void *){NULL}, (size_t)words->number[1] * MIB,
                                    actor.stream);
    }
    return r;
}

static long long free_one(const struct words *words) {
    return block_free(named_block(words));
}

static long long free_all(const struct words *words) {
    (void)words;
    int r = 0;
    for (size_t i = 0; i < BLOCKS_MAX && r == 0; i++)
        r = block_free(&actor.blocks[i]);
    return r;
}

static long long check(const struct words *words) {
    (void)words;
    return blocks_check();
}

static long long refill(const struct words *words) {
    named_block(words)->is_dense = true;
    block_fill_anew(named_block(words));
    return 0;
}

static long long put_to_sleep(const struct words *words) {
    (void)words;
    return gpucache_pool_sleep(actor.pool);
}

static long long wake(const struct words *words) {
    (void)words;
    return gpucache_pool_wake(actor.pool);
}

static long long trim(const struct words *words) {
    (void)words;
    return gpucache_pool_trim(actor.pool);
}

static long long available_bytes(const struct words *words) {
    (void)words;
    size_t available, total;
    const int r = gpucache_memory_available(actor.memory, &available, &total);
    return r < 0 ? r : (long long)available;
}

static long long local_bytes(const struct words *words) {
    (void)words;
    struct gpucache_stats stats = {.size = sizeof stats};
    const int r = gpucache_pool_stats(actor.pool, &stats);
    return r < 0 ? r : (long long)stats.local;
}

static long long is_readable(const struct words *words) {
    int ends[2];
    if (pipe(ends) < 0)
        actor_fail("readable", "no pipe");
    const bool readable = write(ends[1], named_block(words)->address, 1) == 1;
    close(ends[0]);
    close(ends[1]);
    return readable;
}

const struct command block_commands[] = {
    {"open", open_pool}, /* MEMORY OPTIONS */
    {"close", close_pool},
    {"alloc", allocate},  /* BLOCK MIB */
    {"move-in", move_in}, /* BLOCK MIB: gives 0 if it finds only zeros, and then fills every byte */
    {"label", allocate_labelled}, /* COUNT KIB [LABEL]: never freed; by default, numbered */
    {"pools", fill_pools},        /* COUNT MIB: further pools, each with a block for good */
    {"free", free_one},           /* BLOCK */
    {"free-all", free_all},
    {"check", check},   /* waits for all kernels, and gives the mismatches so far */
    {"refill", refill}, /* BLOCK: gives every byte a new pattern */
    {"sleep", put_to_sleep},
    {"wake", wake},
    {"trim", trim},
    {"local", local_bytes}, /* gives the pool's bytes that are not from a daemon */
    {"available", available_bytes},
    {"readable", is_readable}, /* BLOCK: gives 1 if the CPU can read it */
    {0},
};
