/* Allocating blocks, running kernels on them, and freeing them in each of the ways that are safe.
 */
#include "tests/simulation/guest/program.h"

enum { BLOCKS_MAX = 24 };

struct held {
    const struct pool *pool; /* NULL if the entry is unused */
    bool is_taken;           /* by a thread */
    struct range_of_bytes bytes;
    unsigned stream; /* which is ordered after all its unrecorded uses */
    bool is_on_stream_of_alloc;
};

static struct held blocks[BLOCKS_MAX];

static struct held *take_any(const struct pool *pool) {
    const uint64_t first = below(BLOCKS_MAX);
    for (unsigned i = 0; i < BLOCKS_MAX; i++) {
        struct held *held = &blocks[(first + i) % BLOCKS_MAX];
        if (held->pool == pool && !held->is_taken) {
            held->is_taken = true;
            return held;
        }
    }
    return NULL;
}

static void *pointer_to(const struct held *held) {
    return (void *)held->bytes.address;
}

/* Only the CPU touches host memory. */
static bool has_kernels(const struct pool *pool) {
    return pool->target.memory != HOST;
}

static void launch(const struct held *held, unsigned stream, unsigned unordered_on) {
    if (!has_kernels(held->pool) || held->pool->is_asleep)
        return;
    if (stream != held->stream)
        cuda_order(held->stream, stream);
    struct kernel kernel = cuda_launch(stream);
    kernel.unordered_on = unordered_on;
    uses_launch(held->bytes, kernel);
    TRACE("place %u runs a kernel on %p in stream %u, for %d ms", world.running->place,
          pointer_to(held), stream, (int)(kernel.end_ms - world.now_ms));
}

/* ---- Allocating ---- */

/* Only sizes that repeat reach the fast bins. */
static uint64_t any_size(struct pool *pool) {
    static const uint64_t limits[] = {KIB,     MIB,      MIB,      4 * MIB,
                                      4 * MIB, 12 * MIB, 30 * MIB, 80 * MIB};
    const uint64_t size = 1 + below(ANY_OF(limits));
    if (!pool->usual_size || below(16) == 0)
        pool->usual_size = size;
    return below(2) ? size : pool->usual_size;
}

void program_allocate(struct pool *pool) {
    struct held *held = take_any(NULL);
    if (!held)
        return;
    const uint64_t size = any_size(pool);
    const unsigned stream = program_any_stream(pool->target.device);
    const bool is_for_any = below(12) == 0;
    gpu_stream handle = is_for_any ? GPUCACHE_STREAM_ANY : cuda_handle(stream);
    const struct before before = program_note();
    const unsigned long grants = world.running->grants;
    void *ptr;
    TRACE("place %u wants %s of %s", world.running->place, BYTES(size), pool->target.name);
    guest_thread.wanted = align_up(size, 16 * MIB); /* in the largest pages */
    const int result = pool->is_default ? gpucache_malloc(&ptr, size, handle)
                                        : gpucache_pool_alloc(pool->handle, &ptr, size, handle);
    guest_thread.wanted = 0;
    program_expect_reason(result, before);
    *held = (struct held){0};
    if (result < 0)
        return;
    TRACE("place %u gets %p for stream %d", world.running->place, ptr,
          is_for_any ? -1 : (int)stream);
    *held = (struct held){.pool = pool,
                          .bytes = {(uintptr_t)ptr, size},
                          .stream = stream,
                          .is_on_stream_of_alloc = !is_for_any};
    /* The CPU may touch pinned memory at once. */
    const unsigned unordered =
        uses_claim(held->bytes, pool->target.memory, stream,
                   is_for_any || pool->target.memory >= HOST ? NULL : cuda_frontier(stream));
    for (unsigned other = 0; other < STREAMS; other++)
        if (unordered & BIT(other))
            cuda_order(other, stream);
    launch(held, stream, 0);
    seen.block_reused += world.running->grants == grants && world.running->has_session;
    seen.block_without_daemon += !world.broker;
}

/* ---- Using ---- */

/* Now and then one of another device. */
static unsigned any_other_stream(const struct held *held) {
    const int own = held->pool->target.device;
    return program_any_stream(machine.used & BIT(!own) && below(4) == 0 ? !own : own);
}

static void use_and_record(const struct held *held) {
    const unsigned other = any_other_stream(held);
    const int device = guest_thread.device;
    launch(held, other, 0);
    guest_thread.device = (int)(other / STREAM_KINDS);
    EXPECT(gpucache_record_stream(pointer_to(held), cuda_handle(other)) == 0);
    guest_thread.device = device;
}

static void move_to(struct held *held, unsigned stream) {
    launch(held, stream, 0);
    held->is_on_stream_of_alloc &= stream == held->stream;
    held->stream = stream;
}

void program_use_block(struct pool *pool) {
    struct held *held = take_any(pool);
    if (!held)
        return;
    if (has_kernels(pool) && below(2))
        use_and_record(held);
    else
        move_to(held, program_any_stream(pool->target.device));
    held->is_taken = false;
}

/* ---- Freeing ---- */

static int free_on(const struct held *held, gpu_stream stream) {
    return held->pool->is_default
               ? gpucache_free(pointer_to(held), stream)
               : gpucache_pool_free(held->pool->handle, pointer_to(held), stream);
}

static int free_after_event(const struct held *held) {
    const unsigned other = program_any_stream(held->pool->target.device);
    gpu_event event;
    launch(held, other, 0);
    EXPECT(gpu_event_create(&event) == 0 && gpu_event_record(event, cuda_handle(other)) == 0);
    const int result = gpucache_pool_free_after(held->pool->handle, pointer_to(held),
                                                cuda_handle(held->stream), &event, 1);
    gpu_event_destroy(event);
    return result;
}

static int free_somehow(struct held *held) {
    const uint64_t dice = below(16);
    launch(held, held->stream, 0);
    if (dice == 0) {
        launch(held, any_other_stream(held), 0);
        return free_on(held, GPUCACHE_STREAM_ANY);
    }
    if (dice == 1 && has_kernels(held->pool))
        return free_after_event(held);
    if (dice < 4)
        move_to(held, program_any_stream(held->pool->target.device));
    /* As in PyTorch, it is the program that must order the block's own stream after such a use. */
    if (dice >= 10 && held->pool->fences_context) {
        launch(held, any_other_stream(held), BIT(held->stream));
        seen.use_known_to_context++;
    }
    return free_on(held, held->is_on_stream_of_alloc && below(4) == 0 ? GPUCACHE_STREAM_OF_ALLOC
                                                                      : cuda_handle(held->stream));
}

void program_free(struct pool *pool) {
    struct held *held = take_any(pool);
    if (!held)
        return;
    TRACE("place %u frees %p", world.running->place, pointer_to(held));
    seen.free_asleep += pool->is_asleep;
    uses_drop(held->bytes);
    if (free_somehow(held) < 0)
        world_fail(gpucache_last_error(), __FILE__, __LINE__);
    *held = (struct held){0};
}

void program_abandon_blocks(const struct pool *pool) {
    for (struct held *held; (held = take_any(pool)); *held = (struct held){0})
        uses_drop(held->bytes);
}

/* ---- The pool's books ---- */

void program_check_blocks(const struct pool *pool) {
    for (const struct held *held = blocks; held < blocks + BLOCKS_MAX; held++)
        if (held->pool == pool)
            uses_expect_whole(held->bytes);
}

void program_check_stats(const struct pool *pool) {
    struct gpucache_stats stats = {.size = sizeof stats};
    const bool is_alone = world.running->calls == 1;
    const unsigned long turns = world.running->turns;
    EXPECT(gpucache_pool_stats(pool->handle, &stats) == 0);
    if (!is_alone || world.running->turns != turns)
        return;
    uint64_t requested = 0, count = 0;
    for (const struct held *held = blocks; held < blocks + BLOCKS_MAX; held++) {
        requested += held->pool == pool ? held->bytes.size : 0;
        count += held->pool == pool;
    }
    EXPECT(stats.blocks == count);
    /* Under fence=context a freed block's bytes count until its recorded uses are over. */
    EXPECT(stats.requested == requested || (stats.requested > requested && pool->fences_context));
    EXPECT(stats.requested <= stats.live && stats.live <= stats.leased);
    seen.stats_checked++;
}
