#include "tests/swap/tenant.h"

enum { STATE = 2 * MIB, SMALL_COUNT = 3, SLICE = 4096 };

/* The weights, the state, and the small ones, which share the last 2 MiB. */
static struct block {
    char *address;
    size_t size;
} blocks[2 + SMALL_COUNT];
static struct block *const weights = &blocks[0], *const state = &blocks[1];

long long load(void) {
    uint32_t pattern = 1;
    for (size_t i = 0; i < 2 + SMALL_COUNT; i++) {
        struct block *block = &blocks[i];
        block->size = i == 0 ? (size_t)(argument - 4) * MIB : i == 1 ? STATE : i * SLICE;
        const int result = tenant_allocate(&block->address, block->size);
        if (result != 0)
            return result;
        for (size_t done = 0; done < block->size; done += MIB)
            tenant_fill(block->address + done, block->size < MIB ? block->size : MIB,
                        pattern *= 2654435761U);
    }
    tenant_wait();
    return 0;
}

/* Each request leaves a trace that depends on those before it. */
long long serve(void) {
    const size_t number = (size_t)argument, place = number * SLICE % STATE;
    const struct block *small = &blocks[2 + number % SMALL_COUNT];
    tenant_copy(state->address + place, weights->address + number * 7919 * SLICE % weights->size,
                SLICE);
    tenant_copy(state->address + place, small->address, SLICE / 2);
    tenant_fill(small->address, small->size, (uint32_t)number);
    tenant_wait();
    return 0;
}

long long sum(void) {
    static uint64_t words[MIB / sizeof(uint64_t)];
    uint64_t total = 0;
    for (const struct block *block = blocks; block < blocks + 2 + SMALL_COUNT; block++) {
        for (size_t done = 0; done < block->size; done += MIB) {
            const size_t size = block->size < MIB ? block->size : MIB;
            tenant_read(words, block->address + done, size);
            for (size_t i = 0; i < size / sizeof *words; i++)
                total = (total ^ total >> 29) * 0x9e3779b97f4a7c15U + words[i];
        }
    }
    return (long long)((total ^ total >> 63) & INT64_MAX);
}
