#include "client/src/diagnostics/checks.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "client/src/diagnostics/blocks.h"
#include "client/src/gpu/failure.h"
#include "client/src/heap/hit.h"
#include "client/src/pool/idle.h"
#include "client/src/pool/pool.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"

enum {
    POISON_BYTE = 0xff, /* NaN as a half, float or double, and -1 as an integer */
    GUARD_BYTE = 0xfd,
    HELD_BLOCKS_MAX = 1024,
    HELD_BYTES_MAX = 64 << 20, /* but the newest block is held whatever its size */
    CHUNK_BYTES = 1 << 20,
};

/* A freed block that is not reused yet, so that a late write shows. */
struct held {
    struct list link;
    struct block_ref ref;
    uint64_t bytes; /* that it keeps from reuse */
};

/* ---- Reading and writing a pool's memory, with check_lock held. Each returns 0 or a CUDA error.
 * ---- */

/* Copies from `ptr` to `out`, or with no `out` fills it. */
static int on_device(gpucache_pool *pool, void *ptr, uint64_t size, void *out, int byte) {
    struct gpu_scope scope;
    gpu_stream stream = pool->check_stream;
    gpu_enter(&scope, pool->context);
    int status = stream ? 0 : gpu_stream_create(&stream);
    if (status == 0) {
        pool->check_stream = stream;
        status = out ? gpu_memcpy(out, ptr, size, stream) : gpu_fill(ptr, byte, size, stream);
    }
    gpu_leave(&scope);
    return status;
}

static int fill(gpucache_pool *pool, void *ptr, int byte, uint64_t size) {
    if (pool->memory->device >= 0)
        return on_device(pool, ptr, size, NULL, byte);
    memset(ptr, byte, size);
    return 0;
}

/* Sets *changed to the offset of the first other byte, or to `size`. */
static int compare(gpucache_pool *pool, uint8_t *ptr, int byte, uint64_t size, uint64_t *changed) {
    const bool must_copy = pool->memory->device >= 0;
    uint8_t *copy = must_copy ? malloc(min_u64(size, CHUNK_BYTES)) : NULL;
    int status = must_copy && !copy ? GPU_OUT_OF_MEMORY : 0;
    uint64_t at = 0;
    for (uint64_t end = 0; status == 0 && at == end && at < size;) {
        const uint64_t start = at;
        end = min_u64(size, start + CHUNK_BYTES);
        status = must_copy ? on_device(pool, ptr + start, end - start, copy, 0) : 0;
        const uint8_t *bytes = must_copy ? copy : ptr + start;
        while (status == 0 && at < end && bytes[at - start] == byte)
            at++;
    }
    free(copy);
    *changed = at;
    return status;
}

/* ---- Checks. Each logs what it finds, as a failed free is often ignored. ---- */

static int check_range(gpucache_pool *pool, const struct block_copy *block, int64_t start,
                       uint64_t size, int byte, const char *kind, struct error *error) {
    uint64_t changed;
    const int status = compare(pool, (uint8_t *)block->ptr + start, byte, size, &changed);
    if (status != 0)
        return cuda_failure(error, "the block cannot be checked", status);
    if (changed == size)
        return 0;
    error_set(error, 0,
              "%s: %s of the block \"%s\" (%" PRIu64 " bytes at %p): the byte at offset %" PRId64
              " was written",
              pool->name, kind, block->label && *block->label ? CLEAN(block->label) : "(no label)",
              block->requested, block->ptr, start + (int64_t)changed);
    log_error("%s", error->text);
    return -EFAULT;
}

static int check_guards(gpucache_pool *pool, const struct block_copy *block, struct error *error) {
    if (!pool->options.guard)
        return 0;
    const int r = check_range(pool, block, (int64_t)block->requested, GUARD_BYTES, GUARD_BYTE,
                              "overrun", error);
    return r < 0
               ? r
               : check_range(pool, block, -GUARD_BYTES, GUARD_BYTES, GUARD_BYTE, "underrun", error);
}

static struct block_copy view_of(const struct block *block) {
    return (struct block_copy){.ptr = (void *)block->address,
                               .requested = block->requested,
                               .label = (char *)block_label(block)};
}

static int check_poison(const struct block_ref *ref, struct error *error) {
    const struct block_copy block = view_of(ref->block);
    return check_range(ref->pool, &block, 0, block.requested, POISON_BYTE, "use after free", error);
}

int checks_prepare(gpucache_pool *pool, void *ptr, uint64_t size, struct error *error) {
    pthread_mutex_lock(&pool->check_lock);
    int status = pool->options.poison ? fill(pool, ptr, POISON_BYTE, size) : 0;
    if (status == 0 && pool->options.guard)
        status = fill(pool, (uint8_t *)ptr - GUARD_BYTES, GUARD_BYTE, GUARD_BYTES);
    if (status == 0 && pool->options.guard)
        status = fill(pool, (uint8_t *)ptr + size, GUARD_BYTE, GUARD_BYTES);
    pthread_mutex_unlock(&pool->check_lock);
    return status ? cuda_failure(error, "the new block cannot be filled", status) : 0;
}

/* ---- Holding freed blocks back ---- */

/* A held block is free as far as the statistics go. `sign` is 1 or -1. */
static void recount(const struct block_ref *ref, uint64_t sign) {
    ref->arena->live += sign * ref->block->size;
    ref->arena->requested += sign * ref->block->requested;
}

static int release_oldest(gpucache_pool *pool, struct error *error) {
    struct held *held = LIST_POP(&pool->held, struct held, link);
    const struct block_ref ref = held->ref;
    pool->held_count--;
    pool->held_bytes -= held->bytes;
    free(held);
    const int r = check_poison(&ref, error);
    lock_acquire(&ref.arena->lock);
    recount(&ref, 1); /* not mirrored, or the statistics could take it for a peak */
    block_put_locked(&ref, NO_FENCE);
    lock_release(&ref.arena->lock);
    pool_shed(pool, ref.arena, NULL);
    return r;
}

/* Damage to an older block is logged, and is no failure of this free. */
static bool hold_back(const struct block_ref *ref) {
    gpucache_pool *pool = ref->pool;
    struct held *held = malloc(sizeof *held);
    if (!held || fill(pool, (void *)ref->block->address, POISON_BYTE, ref->block->requested) != 0) {
        free(held);
        return false;
    }
    const bool has_own_segment =
        pool->sizing.splitting == SPLIT_NEVER && ref->block->size >= pool->sizing.small_below;
    held->ref = *ref;
    held->bytes = has_own_segment ? ref->block->segment->size : ref->block->size;
    list_append(&pool->held, &held->link);
    pool->held_count++;
    pool->held_bytes += held->bytes;
    lock_acquire(&ref->arena->lock);
    recount(ref, UINT64_MAX);
    arena_mirror(ref->arena);
    lock_release(&ref->arena->lock);
    struct error logged;
    while (pool->held_count > HELD_BLOCKS_MAX ||
           (pool->held_count > 1 && pool->held_bytes > HELD_BYTES_MAX))
        release_oldest(pool, &logged);
    return true;
}

int checks_free(const struct block_ref *ref, struct fence fence, struct error *error) {
    gpucache_pool *pool = ref->pool;
    if (!fences_await(&(struct fence_set){&fence, 1, 1}, TIME_NEVER))
        return cuda_failure(error, "the block's stream has failed",
                            stream_failure(stream_of(fence.timeline)));
    const struct block_copy block = view_of(ref->block);
    pthread_mutex_lock(&pool->check_lock);
    const int r = check_guards(pool, &block, error);
    if (r != -EIO && !(pool->options.poison && hold_back(ref)))
        block_put(ref, NO_FENCE);
    pthread_mutex_unlock(&pool->check_lock);
    return r;
}

void checks_forget(gpucache_pool *pool) {
    pthread_mutex_lock(&pool->check_lock);
    for (struct held *held; (held = LIST_POP(&pool->held, struct held, link)); free(held)) {
        lock_acquire(&held->ref.arena->lock);
        recount(&held->ref, 1);
        block_put_locked(&held->ref, NO_FENCE);
        lock_release(&held->ref.arena->lock);
    }
    pool->held_count = pool->held_bytes = 0;
    pool->check_stream = NULL;
    pthread_mutex_unlock(&pool->check_lock);
}

void checks_drain(gpucache_pool *pool) {
    struct error logged;
    pthread_mutex_lock(&pool->check_lock);
    while (pool->held_count > 0)
        release_oldest(pool, &logged);
    pthread_mutex_unlock(&pool->check_lock);
}

/* With check_lock held no block is freed, so the copies stay true. A block that is still being
 * allocated has no extras yet, and no guards. */
static int verify_live(gpucache_pool *pool, struct error *error) {
    struct block_copies live = {0};
    struct error later;
    int r = blocks_copy(pool, false, &live, error);
    for (size_t i = 0; i < live.count; i++) {
        const int found =
            live.items[i].label ? check_guards(pool, &live.items[i], r ? &later : error) : 0;
        r = r ? r : found;
    }
    blocks_clear(&live);
    return r;
}

static int verify(gpucache_pool *pool, struct error *error) {
    struct error later;
    int r = verify_live(pool, error);
    LIST_FOR_EACH (struct held, held, &pool->held, link) {
        const int found = check_poison(&held->ref, r ? &later : error);
        r = r ? r : found;
    }
    return r;
}

void checks_close(gpucache_pool *pool) {
    struct error logged;
    if ((pool->watchers & WATCH_CHECKS) && pool->segments > 0 &&
        memory_synchronize(pool->memory, &logged) == 0) {
        pthread_mutex_lock(&pool->check_lock);
        verify_live(pool, &logged);
        pthread_mutex_unlock(&pool->check_lock);
    }
    checks_drain(pool);
    if (pool->check_stream) {
        struct gpu_scope scope;
        gpu_enter(&scope, pool->context);
        gpu_stream_destroy(pool->check_stream);
        gpu_leave(&scope);
    }
}

int checks_verify(gpucache_pool *pool, struct error *error) {
    if (!(pool->watchers & WATCH_CHECKS))
        return error_set(error, -EINVAL,
                         "the pool has nothing to check; open it with guard=on or poison=on");
    int r = memory_synchronize(pool->memory, error);
    if (r == 0) {
        pthread_mutex_lock(&pool->check_lock);
        r = verify(pool, error);
        pthread_mutex_unlock(&pool->check_lock);
    }
    return r;
}
