#include "client/preload/blocks.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct map blocks;
static _Atomic uint64_t used_devices;

static void acquire(void) {
    pthread_mutex_lock(&lock);
}

static void release(void) {
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(acquire, release, release);
}

static uint64_t bit_of(int device) {
    return (uint64_t)1 << (unsigned)device % 64;
}

bool blocks_add(void *address, struct block block) {
    struct block *kept = malloc(sizeof *kept);
    if (!kept)
        return false;
    *kept = block;
    used_devices |= bit_of(block.device);
    acquire();
    map_insert(&blocks, &kept->address, (uintptr_t)address);
    release();
    return true;
}

bool blocks_take(const void *address, bool is_pinned, struct block *block) {
    acquire();
    struct block *found = MAP_FIND(&blocks, (uintptr_t)address, struct block, address);
    const bool is_taken = found && found->is_pinned == is_pinned;
    if (is_taken)
        map_remove(&blocks, &found->address);
    release();
    if (is_taken) {
        *block = *found;
        free(found);
    }
    return is_taken;
}

void blocks_free_device(const struct libraries *real, int device) {
    struct map doomed = {0};
    acquire();
    MAP_FOR_EACH (struct block, block, &blocks, address) {
        if (block->device == device) {
            map_remove(&blocks, &block->address);
            map_insert(&doomed, &block->address, block->address.key);
        }
    }
    release();
    MAP_FOR_EACH (struct block, block, &doomed, address) {
        real->gpucache_pool_free(block->pool, (void *)(uintptr_t)block->address.key,
                                 GPUCACHE_STREAM_ANY);
        map_remove(&doomed, &block->address);
        free(block);
    }
    map_clear(&doomed);
}

bool blocks_use_device(int device) {
    return used_devices & bit_of(device);
}
