#include "client/src/pool/sleep.h"

#include <assert.h>
#include <stdlib.h>

#include "client/src/backing/backing.h"
#include "client/src/base/generation.h"
#include "client/src/base/state.h"
#include "client/src/gpu/failure.h"
#include "client/src/pool/deferred.h"
#include "client/src/pool/extras.h"
#include "client/src/remote/call.h"
#include "client/src/stream/context.h"
#include "client/src/stream/gate.h"
#include "common/clock.h"

static_assert((int)PIECE_KEEP == GPUCACHE_KEEP && (int)PIECE_CONSTANT == GPUCACHE_CONSTANT &&
                  (int)PIECE_DISCARDABLE == GPUCACHE_DISCARDABLE &&
                  (int)PIECE_RESIDENT == GPUCACHE_RESIDENT,
              "a block's mark is a piece's tag");

int swap_fit_options(struct options *options, const struct memory *memory, bool is_custom,
                     struct error *error) {
    /* So that one GPUCACHE_OPTIONS serves all pools. */
    options->swap = options->swap && memory->kind == MEMORY_CUDA && !is_custom;
    if (!options->swap)
        return 0;
    if (options->transport == TRANSPORT_IPC || options->transport == TRANSPORT_VMM)
        return error_set(error, -EINVAL,
                         "swap=on needs memory of the process's own; leave transport at auto");
    if (!gpu_has_vmm(memory->device))
        return error_set(error, -ENODEV,
                         "%s has no virtual memory management, which swap=on needs; set swap=off",
                         memory->name);
    options->transport = TRANSPORT_LOCAL;
    if (options->policy == POLICY_POOL)
        options->policy = POLICY_PAGED;
    return 0;
}

/* ---- Pages ---- */

static int open_page(struct piece *piece, const struct mapping *mapping, void *address) {
    struct error ignored;
    const uint64_t own = (uint64_t)1 << mapping->memory->device;
    const struct gpu_access all = {UINT64_MAX, UINT64_MAX};
    int status = piece_map(piece, address, mapping->size);
    if (status == 0)
        status = piece_set_access(piece, address, own, all);
    /* A device with no path to the memory refuses, which is no error. */
    for (int peer = gpu_device_count(&ignored); status == 0 && peer-- > 0;)
        if (peer != mapping->memory->device)
            piece_set_access(piece, address, (uint64_t)1 << peer, all);
    return status;
}

static int map_page(struct mapping *mapping, void *address, struct error *error) {
    struct piece *piece = NULL;
    int status = piece_create_leased(mapping->owner, mapping, &piece);
    if (status == 0 && (status = open_page(piece, mapping, address)) != 0)
        piece_abandon(piece);
    mapping->piece = status ? NULL : piece;
    return status ? gpu_call_failed("the vmm mapping", mapping->size, status, error) : 0;
}

static int unmap_page(struct mapping *mapping) {
    return piece_free(mapping->piece);
}

static const struct backing backing_piece = {.map_page = map_page, .unmap_page = unmap_page};

/* It is opened on first use, which a forked child has anew. */
static int find_set(gpucache_pool *pool, struct swap_set **set, struct error *error) {
    static const struct swap_front front;
    struct swap_set *none = NULL;
    if ((*set = pool->swap_set))
        return 0;
    pthread_mutex_lock(&pool->lock);
    const struct options options = pool->options;
    pthread_mutex_unlock(&pool->lock);
    const int r = swap_set_open(set, &front, pool, &options, error);
    if (r == 0 && !atomic_compare_exchange_strong(&pool->swap_set, &none, *set)) {
        swap_set_close(*set);
        *set = none;
    }
    return r;
}

int pool_swap_pages(gpucache_pool *pool, struct page_request *pages, struct error *error) {
    struct swap_set *set = NULL;
    const int r = pool->options.swap ? find_set(pool, &set, error) : 0;
    pages->backing = set ? &backing_piece : NULL;
    pages->owner = set;
    return r;
}

int mapping_keep_awake(const struct mapping *mapping, struct error *error) {
    return !mapping->piece || piece_pin(mapping->piece, "it has been exported")
               ? 0
               : pool_explain_asleep(error);
}

/* ---- From marks to tags ---- */

static unsigned marks_of(const struct block *block) {
    if (block->free_list || block->is_hole || block_is_binned(block))
        return 0;
    return 1U << (block->extras ? block->extras->mark : GPUCACHE_KEEP);
}

/* A piece gets the tag that is safe for all its blocks. One that a graph holds counts as live. */
static enum piece_tag tag_for(unsigned marks) {
    if (marks & 1U << PIECE_RESIDENT)
        return PIECE_RESIDENT;
    if (marks & 1U << PIECE_KEEP)
        return PIECE_KEEP;
    return marks & 1U << PIECE_CONSTANT ? PIECE_CONSTANT : PIECE_DISCARDABLE;
}

/* An arena's lock may not be held while the engine's is taken, and without it a piece may go. So
 * pieces are tagged by their addresses. */
struct tagging {
    struct tagged {
        uintptr_t address;
        uint64_t size;
        enum piece_tag tag;
    } * items;
    size_t count, capacity;
};

static bool add_tag(struct tagging *tagging, uintptr_t address, uint64_t size, unsigned marks) {
    if (tagging->count == tagging->capacity) {
        const size_t capacity = 2 * tagging->capacity + 64;
        struct tagged *items = realloc(tagging->items, capacity * sizeof *items);
        if (!items)
            return false;
        *tagging = (struct tagging){items, tagging->count, capacity};
    }
    tagging->items[tagging->count++] = (struct tagged){address, size, tag_for(marks)};
    return true;
}

static bool tag_segment(struct tagging *tagging, const struct segment *segment) {
    unsigned marks = 0;
    for (const struct block *block = segment->first; block; block = block->right)
        marks |= marks_of(block);
    return add_tag(tagging, (uintptr_t)segment->mapping->address, segment->mapping->size, marks);
}

/* A block's address may be past its padding, so each is taken to end where the next begins. */
static uintptr_t start_of(const struct block *block) {
    return block->address - (marks_of(block) && block->extras ? block->extras->offset : 0);
}

static bool tag_range(struct tagging *tagging, struct range *range) {
    const struct block *first = range->blocks.first;
    bool has_all = true;
    for (uintptr_t page = range->address; has_all && page < range->address + range->size;
         page += range->page_size) {
        if (range_page(range, page)->state != PAGE_RESIDENT)
            continue;
        while (first->right && start_of(first->right) <= page)
            first = first->right;
        unsigned marks = 0;
        for (const struct block *block = first; block && start_of(block) < page + range->page_size;
             block = block->right)
            marks |= marks_of(block);
        has_all = add_tag(tagging, page, range->page_size, marks);
    }
    return has_all;
}

static int tag_pieces(gpucache_pool *pool, struct swap_set *set, struct error *error) {
    struct tagging tagging = {0};
    bool has_all = true;
    POOL_FOR_EACH_ARENA (arena, pool) {
        lock_acquire(&arena->lock);
        LIST_FOR_EACH (struct segment, segment, &arena->segments, link)
            has_all = has_all && tag_segment(&tagging, segment);
        LIST_FOR_EACH (struct range, range, &arena->ranges, link)
            has_all = has_all && tag_range(&tagging, range);
        lock_release(&arena->lock);
    }
    for (size_t i = 0; has_all && i < tagging.count; i++)
        swap_set_tag(set, (const void *)tagging.items[i].address, tagging.items[i].tag);
    free(tagging.items);
    return has_all ? 0 : out_of_host_memory(error);
}

/* ---- Sleeping and waking ---- */

int pool_explain_asleep(struct error *error) {
    return error_set(error, -EBUSY, "the pool is asleep; call gpucache_pool_wake() first");
}

static int check_swap(const gpucache_pool *pool, struct error *error) {
    if (pool->options.swap)
        return 0;
    return error_set(error, -EINVAL,
                     pool->memory->kind == MEMORY_CUDA && !pool->custom
                         ? "the pool was not opened with swap=on; add that to its options, or for "
                           "a default pool to GPUCACHE_OPTIONS"
                         : "only a pool of \"cuda:N\" can sleep, and no custom one");
}

/* While it sleeps it keeps no idle page, so that a free drops the copy. */
static void set_asleep(gpucache_pool *pool, bool is_asleep) {
    pthread_mutex_lock(&pool->lock);
    pool->is_asleep = is_asleep;
    pool_update_idle_limit(pool);
    pool_update_watchers(pool);
    pthread_mutex_unlock(&pool->lock);
    tcache_invalidate();
    pool_share_idle_limit(pool);
}

static const char *why_it_stays(const gpucache_pool *pool) {
    if (pool->watchers & WATCH_CHECKS)
        return "its pool has guard or poison on";
    /* Their registrations would go on pointing at the old memory. */
    return reach_has_ranks() ? "it is a rank of a job, or has MPI loaded" : NULL;
}

/* Waiting for the device would spoil a capture, announced or not. */
static int await_work(struct error *error) {
    if (!contexts_enter_gate())
        return error_set(error, -EBUSY, "a graph capture is under way; end it first");
    const int status = streams_synchronize();
    gate_leave();
    return status ? cuda_failure(error, "the device cannot be synchronized", status) : 0;
}

int pool_sleep(gpucache_pool *pool, struct error *error) {
    struct swap_set *set = NULL;
    int r = check_swap(pool, error);
    if (r < 0 || pool->is_asleep || (r = find_set(pool, &set, error)) < 0 ||
        (r = await_work(error)) < 0)
        return r;
    deferred_collect(pool);
    if ((r = tag_pieces(pool, set, error)) < 0)
        return r;
    set_asleep(pool, true);
    swap_set_hold(set, why_it_stays(pool));
    swap_set_quiet(set);
    swap_report();
    session_synchronize();
    return 0;
}

int pool_wake(gpucache_pool *pool, struct error *error) {
    int r = check_swap(pool, error);
    if (r < 0 || !pool->is_asleep)
        return r;
    struct deadline deadline =
        deadline_start(pool->options.wait_ms ? pool->options.wait_ms : TIME_NEVER);
    if ((r = swap_wake(pool->swap_set, &deadline, error)) < 0)
        return error_prefix(error, r, "the pool is still asleep: ");
    set_asleep(pool, false);
    return 0;
}
