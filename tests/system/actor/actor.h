/* The actor: a client process that a system test scripts.
 *
 * It reads one command a line, such as "alloc 0 80", and answers each with a line that holds a
 * number and, after a failure, gpucache_last_error(). Between commands it sleeps in read(). At the
 * end of its input it exits, with status 0 only if no block was ever found changed. The commands
 * are in the tables that end each file. */
#pragma once

#include <gpucache.h>
#include <stdbool.h>

/* The words after a command's name, and the same as numbers. Those left out are "" and 0. */
struct words {
    const char *text[3];
    long long number[3];
};

struct command {
    const char *name; /* NULL ends a table */
    long long (*run)(const struct words *words);
};
extern const struct command block_commands[], buffer_commands[], churn_commands[], gpu_commands[],
    process_commands[], roam_commands[];

_Noreturn void actor_fail(const char *what, const char *why);
void actor_answer(long long result);

/* ---- Blocks ---- */

enum {
    BLOCKS_MAX = 32,
    /* Patterns cover 256 bytes in each stride. Larger blocks are multiples of it, so that two which
     * overlap write the same bytes. */
    PATTERN_STRIDE = 256 << 10,
    DENSE_BUFFER_BYTES_MAX = 2 << 20,
};

struct block {
    void *address;
    size_t size;
    uint32_t pattern;
    gpucache_stream stream; /* of the last work on it */
    bool is_dense;          /* the pattern covers every byte */
};

/* Whoever touches the blocks: the CPU at once, or kernels, in their stream's order. */
struct engine {
    void (*fill)(const struct block *block);
    void (*check)(const struct block *block);
    /* Waits for all work, and returns how many mismatches the checks have found so far. */
    unsigned (*finish)(void);
    /* Moves to a stream chosen by `dice`, and may hold it up for a moment. */
    void (*wander)(uint64_t dice);
    /* Orders the current stream after the block's last work, and makes it the block's. */
    void (*follow)(struct block *block);
};

struct actor {
    gpucache_pool *pool;
    char memory[16];
    const struct engine *engine;
    gpucache_stream stream;
    struct block blocks[BLOCKS_MAX];
    struct block buffer; /* it has a pattern once it is whole */
};
extern struct actor actor;

static inline size_t block_stride(const struct block *block) {
    return block->is_dense || block->size < PATTERN_STRIDE ? 0 : PATTERN_STRIDE;
}

void block_fill_anew(struct block *block);
/* Allocates, and fills the block with a pattern of its own. */
int block_allocate(struct block *block, size_t size);
/* Checks the pattern, writes another over it, and frees the block without waiting for either. */
int block_free(struct block *block);
/* Checks all live blocks and the buffer, waits, and returns the mismatches so far. */
unsigned blocks_check(void);
/* For a forked child, which can neither read its parent's blocks nor use CUDA. */
void blocks_disown(void);

/* Gives 1 to the writer, who has then written half of it; 0 to a reader; or an error. */
int buffer_acquire(const char *name, size_t size, const char *options);
int buffer_publish(void);
/* Checks it first. */
int buffer_close(void);

/* Makes the device current and readies the kernels. */
const struct engine *gpu_engine(int device);
/* The simulator's count of this process's open cudaIpc handles. */
long long gpu_mappings(void);
