#include "client/shim/block.h"

#include <stdlib.h>
#include <string.h>

#include "client/shim/start.h"

static struct map tables[BLOCK_KINDS];

CUresult block_allocate(const struct block *draft, const void *out, const struct call *call) {
    struct block *block = malloc(sizeof *block);
    if (!block)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *block = *draft;
    const CUresult result = charge_take(&block->charge, draft->context.device, draft->charge.size,
                                        draft->charge.meter, call);
    if (result != CUDA_SUCCESS) {
        free(block);
        return result;
    }
    memcpy(&block->entry.key, out, sizeof block->entry.key);
    /* Its last holder went unseen, as with a context that the runtime ended by a private call. */
    struct block *stale = block_take(block->kind, block->entry.key);
    if (stale)
        block_end(stale);
    block_add(block);
    return CUDA_SUCCESS;
}

void block_add(struct block *block) {
    books_lock();
    map_insert(&tables[block->kind], &block->entry, block->entry.key);
    books_unlock();
}

struct block *block_take(enum block_kind kind, uint64_t key) {
    books_lock();
    struct block *block = MAP_FIND(&tables[kind], key, struct block, entry);
    if (block)
        map_remove(&tables[kind], &block->entry);
    books_unlock();
    return block;
}

CUresult block_free(struct block *block, const struct call *call) {
    const CUresult result = call_driver(call);
    if (block && result == CUDA_SUCCESS)
        block_end(block);
    else if (block)
        block_add(block);
    return result;
}

bool block_free_in_driver(const struct block *block) {
    if (context_has_ended(&block->context))
        return true;
    if (cuda.context_push(block->context.handle) != CUDA_SUCCESS)
        return false;
    const CUresult result = cuda.deallocate(block->entry.key);
    cuda.context_pop(&(CUcontext){NULL});
    return result == CUDA_SUCCESS;
}

/* In this order the daemon never takes it for idle. */
void block_end(struct block *block) {
    charge_end(&block->charge);
    charge_set_live(&block->charge, false);
    free(block);
}

void block_forbid_reuse(CUdeviceptr address) {
    books_lock();
    struct block *block = MAP_FIND(&tables[BLOCK_LINEAR], address, struct block, entry);
    if (block)
        block->is_reusable = false;
    books_unlock();
}

void blocks_end_with(const struct context *context) {
    struct list ended = LIST_INIT(ended);
    books_lock();
    for (struct map *table = tables; table < tables + BLOCK_KINDS; table++) {
        MAP_FOR_EACH (struct block, block, table, entry) {
            if (block->context.handle && block->context.id == context->id) {
                map_remove(table, &block->entry);
                list_append(&ended, &block->by_age);
            }
        }
    }
    books_unlock();
    for (struct block *block; (block = LIST_POP(&ended, struct block, by_age));)
        block_end(block);
}
