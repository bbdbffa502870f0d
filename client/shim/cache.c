#include "client/shim/cache.h"

#include <stdlib.h>

#include "client/shim/capture.h"
#include "client/shim/hooks.h"
#include "client/shim/start.h"
#include "common/bytes.h"
#include "common/clock.h"

enum { BLOCKS_MAX = 4096 }; /* on each device */

/* Under the books' lock. */
static struct map by_address, by_size;
static struct shelf {
    bool is_set_up;
    uint64_t limit, idle_ms;
    uint64_t bytes, count;
    struct list by_age;
} shelves[DEVICES_MAX];

/* Once other contexts' kernels can reach a block, only the driver knows what a free waits for. */
static atomic_bool reach_is_wide;

CUresult on_widen_reach(const struct call *call) {
    const CUresult result = call_driver(call);
    if (result == CUDA_SUCCESS)
        reach_is_wide = true;
    return result;
}

CUresult on_enable_peer(const struct call *call) {
    const CUresult result = on_widen_reach(call);
    if (result == CUDA_SUCCESS)
        library->open_imports_on_peers();
    return result;
}

/* During a capture the driver refuses most allocations and frees, and so it is asked. */
static bool is_in_use(void) {
    return shim_mode() == SHIM_CACHE && !reach_is_wide && !is_capturing();
}

static uint64_t key_of(const struct context *context, uint64_t size) {
    return size ^ map_hash(context->id);
}

static struct shelf *open_shelf(int device) {
    struct shelf *shelf = &shelves[device];
    books_lock();
    const bool is_set_up = shelf->is_set_up;
    books_unlock();
    if (is_set_up)
        return shelf;
    size_t total = 0;
    cuda.total_bytes(&total, device);
    books_lock();
    if (!shelf->is_set_up) {
        shelf->limit = library->cache_limit(total, &shelf->idle_ms);
        list_init(&shelf->by_age);
        shelf->is_set_up = true;
    }
    books_unlock();
    return shelf;
}

/* With the books' lock held. */
static void unshelve(struct block *block) {
    struct shelf *shelf = &shelves[block->context.device];
    map_remove(&by_address, &block->entry);
    map_remove(&by_size, &block->by_size);
    list_remove(&block->by_age);
    shelf->bytes -= charge_bytes(&block->charge);
    shelf->count--;
}

CUdeviceptr cache_reuse(const struct context *context, uint64_t size) {
    if (!is_in_use())
        return 0;
    books_lock();
    struct block *block = MAP_FIND(&by_size, key_of(context, size), struct block, by_size);
    const bool suits = block && block->charge.size == size && block->context.id == context->id;
    if (suits)
        unshelve(block);
    books_unlock();
    if (!suits)
        return 0;
    const CUdeviceptr address = block->entry.key;
    charge_set_live(&block->charge, true);
    block_add(block);
    return address;
}

/* Returns the bytes by which the shelf is now too full. */
static uint64_t shelve(struct shelf *shelf, struct block *block) {
    block->freed_ms = clock_ms();
    books_lock();
    map_insert(&by_address, &block->entry, block->entry.key);
    map_insert(&by_size, &block->by_size, key_of(&block->context, block->charge.size));
    list_append(&shelf->by_age, &block->by_age);
    shelf->bytes += charge_bytes(&block->charge);
    const uint64_t surplus =
        max_u64(excess(shelf->bytes, shelf->limit), ++shelf->count > BLOCKS_MAX);
    books_unlock();
    return surplus;
}

bool cache_keep(struct block *block) {
    unsigned long long current;
    if (!block->is_reusable || !is_in_use() || cuda.context_id(NULL, &current) != CUDA_SUCCESS ||
        current != block->context.id)
        return false;
    const struct charge charge = block->charge;
    struct shelf *shelf = open_shelf(charge.device);
    if (charge_bytes(&charge) > shelf->limit || cuda.context_synchronize() != CUDA_SUCCESS)
        return false;
    const uint64_t surplus = shelve(shelf, block);
    charge_set_live(&charge, false); /* only now can a reclaim find it */
    if (surplus)
        cache_evict(charge.device, surplus);
    return true;
}

/* An address of a context that has ended may be the driver's to free again. */
bool cache_has(CUdeviceptr address) {
    books_lock();
    const struct block *block = MAP_FIND(&by_address, address, struct block, entry);
    const struct context context = block ? block->context : (struct context){0};
    books_unlock();
    return block && !context_has_ended(&context);
}

/* ---- Giving blocks up ---- */

static void forget(struct block *block) {
    charge_end(&block->charge);
    free(block);
}

static struct block *take_oldest(struct shelf *shelf, bool is_wanted) {
    books_lock();
    struct block *block = shelf->count ? LIST_FIRST(&shelf->by_age, struct block, by_age) : NULL;
    if (block && !is_wanted && excess(clock_ms(), block->freed_ms) < shelf->idle_ms)
        block = NULL;
    if (block)
        unshelve(block);
    books_unlock();
    return block;
}

uint64_t cache_evict(int device, uint64_t wanted) {
    uint64_t freed = 0;
    upkeep_lock();
    for (struct block *block;
         !is_capturing() && (block = take_oldest(&shelves[device], freed < wanted));) {
        if (!block_free_in_driver(block)) {
            shelve(&shelves[device], block);
            break;
        }
        freed += charge_bytes(&block->charge);
        forget(block);
    }
    upkeep_unlock();
    return freed;
}

void cache_end_with(const struct context *context) {
    struct list ended = LIST_INIT(ended);
    books_lock();
    MAP_FOR_EACH (struct block, block, &by_address, entry) {
        if (block->context.id == context->id) {
            unshelve(block);
            list_append(&ended, &block->by_age);
        }
    }
    books_unlock();
    for (struct block *block; (block = LIST_POP(&ended, struct block, by_age));)
        forget(block);
}
