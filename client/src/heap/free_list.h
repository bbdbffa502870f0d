/* The free list: an index of the free blocks that wait on one stream.
 *
 * A free list has a list per size class, 32 classes to each power of two, under a two-level bitmap,
 * so finding, adding and removing a block take the same time however many there are. */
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
    FREE_LIST_SCAN_MAX = 8, /* blocks looked at in one class */
    FAST_BIN_BITS = 9,
    FAST_BIN_COUNT = 1 << FAST_BIN_BITS,
};

/* Binned blocks of one size. A closed fast bin is empty, and has the complement of the last size
 * that was offered to it. */
struct fast_bin {
    uint64_t size;
    struct block *top;
};

struct free_list {
    struct fast_bin bins[FAST_BIN_COUNT + 1]; /* the last is never opened */
    struct timeline *timeline; /* NULL in the clean free list, whose blocks wait on nothing */
    uint64_t newest, oldest;   /* bounds on its blocks' fence numbers */
    bool takes_clean;          /* a block freed here swallows its clean neighbours */
    bool permanent;            /* a thread may have its address, so it stays while it is empty */
    struct map_entry entry;    /* by timeline */
    uint64_t summary;          /* a bit for each word that has one */
    uint64_t words[CLASS_WORDS];
    unsigned open_count;
    uint64_t open[FAST_BIN_COUNT / 64]; /* a bit for each fast bin that is open */
    struct block *heads[CLASS_COUNT];
};

/* The exponent and the first five bits of the size as a double, which some processors give much
 * sooner than its leading zeros. Sizes below 32 share classes with those above. */
ALWAYS_INLINE unsigned size_class_of(uint64_t size) {
    const double number = (double)(int64_t)(UNLIKELY(size < 32) ? 32 : size);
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

/* In bytes, among a free list's fast bins. */
ALWAYS_INLINE uint32_t bin_offset_of(uint64_t size) {
    return ((uint32_t)size * 0x9e3779b1U >> (32 - FAST_BIN_BITS)) *
           (uint32_t)sizeof(struct fast_bin);
}

/* The offset of a block that must be merged at its free. Reused where it lies, one in pages would
 * scatter them, and one that is against the placement rules would pin its segment for good. It
 * also keeps a block with extras from the fast bins. */
enum { NO_BIN = FAST_BIN_COUNT * sizeof(struct fast_bin) };

/* For a live block, under its arena's lock. */
static inline void block_set_extras(struct block *block, struct block_extras *extras) {
    block->extras = extras;
    block->bin_offset = NO_BIN;
}

ALWAYS_INLINE struct fast_bin *free_list_bin_at(struct free_list *free_list, size_t offset) {
    return (struct fast_bin *)((char *)free_list->bins + offset);
}

ALWAYS_INLINE struct fast_bin *free_list_bin(struct free_list *free_list, uint64_t size) {
    return free_list_bin_at(free_list, bin_offset_of(size));
}

ALWAYS_INLINE bool fast_bin_is_open(const struct free_list *free_list, const struct fast_bin *bin) {
    const size_t index = (size_t)(bin - free_list->bins);
    return free_list->open[index / 64] >> (index % 64) & 1;
}

/* Opens or closes it. */
ALWAYS_INLINE void fast_bin_toggle(struct free_list *free_list, struct fast_bin *bin) {
    const size_t index = (size_t)(bin - free_list->bins);
    free_list->open[index / 64] ^= (uint64_t)1 << (index % 64);
    bin->size = ~bin->size;
}

/* An open fast bin counts, even with no block on it. */
static inline bool free_list_is_empty(const struct free_list *free_list) {
    return !free_list->summary && free_list->open_count == 0;
}

/* The first class from `size_class` on that has a block, or CLASS_COUNT. */
ALWAYS_INLINE unsigned free_list_class_from(const struct free_list *free_list,
                                            unsigned size_class) {
    unsigned word = size_class / 64;
    uint64_t bits = free_list->words[word] & (UINT64_MAX << (size_class % 64));
    if (!bits) {
        const uint64_t words = free_list->summary & (~(uint64_t)1 << word);
        if (!words)
            return CLASS_COUNT;
        word = (unsigned)__builtin_ctzll(words);
        bits = free_list->words[word];
    }
    return 64 * word + (unsigned)__builtin_ctzll(bits);
}

/* The last class below `size_class` (at most CLASS_COUNT) that has a block, or -1. */
static inline int free_list_class_below(const struct free_list *free_list, unsigned size_class) {
    for (int word = (int)(size_class + 63) / 64 - 1; word >= 0; word--) {
        const unsigned kept = size_class - 64 * (unsigned)word;
        const uint64_t bits =
            free_list->words[word] & (kept < 64 ? ((uint64_t)1 << kept) - 1 : UINT64_MAX);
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

ALWAYS_INLINE void free_list_insert_at(struct free_list *free_list, struct block *block,
                                       unsigned size_class) {
    struct block **head = &free_list->heads[size_class];
    block->free_list = free_list;
    block->size_class = (uint16_t)size_class;
    block->next = *head;
    block_or(*head, block)->back = &block->next;
    block->back = head;
    *head = block;
    free_list->words[size_class / 64] |= (uint64_t)1 << (size_class % 64);
    free_list->summary |= (uint64_t)1 << (size_class / 64);
}

ALWAYS_INLINE void free_list_insert(struct free_list *free_list, struct block *block) {
    free_list_insert_at(free_list, block, block_class(block));
}

ALWAYS_INLINE void free_list_remove(struct free_list *free_list, struct block *block) {
    const unsigned size_class = block->size_class;
    struct block *next = block->next, **back = block->back;
    *back = next;
    block_or(next, block)->back = back;
    const uint64_t word = free_list->words[size_class / 64] ^=
        (uint64_t)!free_list->heads[size_class] << (size_class % 64);
    free_list->summary ^= (uint64_t)!word << (size_class / 64);
}

/* After a block in the free list has changed its size. */
ALWAYS_INLINE void free_list_reclassify(struct free_list *free_list, struct block *block) {
    const unsigned size_class = block_class(block);
    if (size_class != block->size_class) {
        free_list_remove(free_list, block);
        free_list_insert_at(free_list, block, size_class);
    }
}

ALWAYS_INLINE bool block_serves(const struct block *block, uint64_t size) {
    return block->size >= size && block->segment->min_request <= size;
}

static inline struct fence block_fence(const struct block *block) {
    return (struct fence){block->free_list->timeline, block->fence_number};
}
