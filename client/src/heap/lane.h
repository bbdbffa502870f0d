/* The lane: an index of the free blocks that wait on one stream.
 *
 * A lane has a list per size class, 32 classes to each power of two, under a two-level bitmap, so
 * finding, adding and removing a block take the same time however many there are. */
#pragma once

#include <string.h>

#include "client/src/base/fence.h"
#include "client/src/heap/block.h"
#include "common/map.h"

enum {
    STRANDED_CLASS =
        0, /* blocks below their segment's min_request; only a last resort finds them */
    SMALL_CLASS_FIRST = 1408,
    CLASS_COUNT = SMALL_CLASS_FIRST + 576,
    CLASS_WORDS = CLASS_COUNT / 64,
    LANE_SCAN_MAX = 8, /* blocks looked at in one class */
    STACK_BITS = 9,
    STACK_COUNT = 1 << STACK_BITS,
};

/* Parked blocks of one size. A closed stack is empty, and has the complement of the last size that
 * was offered to it. */
struct stack {
    uint64_t size;
    struct block *top;
};

struct lane {
    struct timeline *timeline; /* NULL in the clean lane, whose blocks wait on nothing */
    uint64_t newest, oldest;   /* bounds on its blocks' fence numbers */
    bool takes_clean;          /* a block freed here swallows its clean neighbours */
    bool permanent;            /* a thread may have its address, so it stays while it is empty */
    struct map_entry entry;    /* by timeline */
    uint64_t summary;          /* a bit for each word that has one */
    uint64_t words[CLASS_WORDS];
    unsigned open_count;
    uint64_t open[STACK_COUNT / 64]; /* a bit for each stack that is open */
    struct stack stacks[STACK_COUNT];
    struct block *heads[CLASS_COUNT];
};

/* The exponent and the first five bits of the size as a double, which some processors give much
 * sooner than its leading zeros. Sizes below 32 share classes with those above. */
ALWAYS_INLINE unsigned size_class_of(uint64_t size) {
    const double number = (double)(int64_t)(size < 32 ? 32 : size);
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    return (unsigned)(bits >> 47) - 32 * (1023 + 4);
}

/* Which way a test for NULL goes is as good as random here, and a wrong guess costs more than all
 * the rest. So what is meant for a missing block goes to one that it does no harm. */
ALWAYS_INLINE struct block *block_or(struct block *block, struct block *harmless) {
    block = block ? block : harmless;
    __asm__("" : "+r"(block)); /* or the compiler would make it a branch again */
    return block;
}

/* In bytes, among a lane's stacks. */
ALWAYS_INLINE size_t stack_offset_of(uint64_t size) {
    return ((uint32_t)size * 0x9e3779b1U >> (32 - STACK_BITS)) * sizeof(struct stack);
}

ALWAYS_INLINE struct stack *lane_stack_at(struct lane *lane, size_t offset) {
    return (struct stack *)((char *)lane->stacks + offset);
}

ALWAYS_INLINE struct stack *lane_stack(struct lane *lane, uint64_t size) {
    return lane_stack_at(lane, stack_offset_of(size));
}

/* An open stack counts, even with no block on it. */
static inline bool lane_is_empty(const struct lane *lane) {
    return !lane->summary && lane->open_count == 0;
}

/* The first class from `size_class` on that has a block, or CLASS_COUNT. */
ALWAYS_INLINE unsigned lane_class_from(const struct lane *lane, unsigned size_class) {
    unsigned word = size_class / 64;
    uint64_t bits = lane->words[word] & (UINT64_MAX << (size_class % 64));
    if (!bits) {
        const uint64_t words = lane->summary & (~(uint64_t)1 << word);
        if (!words)
            return CLASS_COUNT;
        word = (unsigned)__builtin_ctzll(words);
        bits = lane->words[word];
    }
    return 64 * word + (unsigned)__builtin_ctzll(bits);
}

/* The last class below `size_class` (at most CLASS_COUNT) that has a block, or -1. */
static inline int lane_class_below(const struct lane *lane, unsigned size_class) {
    for (int word = (int)(size_class + 63) / 64 - 1; word >= 0; word--) {
        const unsigned kept = size_class - 64 * (unsigned)word;
        const uint64_t bits =
            lane->words[word] & (kept < 64 ? ((uint64_t)1 << kept) - 1 : UINT64_MAX);
        if (bits)
            return 64 * word + 63 - __builtin_clzll(bits);
    }
    return -1;
}

ALWAYS_INLINE unsigned block_class(const struct block *block) {
    const struct segment *segment = block->segment;
    return block->size < segment->min_request ? STRANDED_CLASS
                                              : segment->first_class + size_class_of(block->size);
}

ALWAYS_INLINE void lane_insert_at(struct lane *lane, struct block *block, unsigned size_class) {
    struct block **head = &lane->heads[size_class];
    block->lane = lane;
    block->size_class = size_class;
    block->next = *head;
    block_or(*head, block)->back = &block->next;
    block->back = head;
    *head = block;
    lane->words[size_class / 64] |= (uint64_t)1 << (size_class % 64);
    lane->summary |= (uint64_t)1 << (size_class / 64);
}

ALWAYS_INLINE void lane_insert(struct lane *lane, struct block *block) {
    lane_insert_at(lane, block, block_class(block));
}

ALWAYS_INLINE void lane_remove(struct lane *lane, struct block *block) {
    const unsigned size_class = block->size_class;
    struct block *next = block->next, **back = block->back;
    *back = next;
    block_or(next, block)->back = back;
    const uint64_t word = lane->words[size_class / 64] ^= (uint64_t)!lane->heads[size_class]
                                                          << (size_class % 64);
    lane->summary ^= (uint64_t)!word << (size_class / 64);
}

/* After a block in the lane has changed its size. */
ALWAYS_INLINE void lane_reclassify(struct lane *lane, struct block *block) {
    const unsigned size_class = block_class(block);
    if (size_class != block->size_class) {
        lane_remove(lane, block);
        lane_insert_at(lane, block, size_class);
    }
}

ALWAYS_INLINE bool block_serves(const struct block *block, uint64_t size) {
    return block->size >= size && block->segment->min_request <= size;
}

static inline struct fence block_fence(const struct block *block) {
    return (struct fence){block->lane->timeline, block->fence_number};
}
