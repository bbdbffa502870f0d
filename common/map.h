/* An intrusive hash map from 64-bit keys. Zeroed, it is empty. Inserting cannot fail: without
 * memory to grow, the map only gets slower. It must not be moved while it has entries. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/macros.h"

struct map_entry {
    uint64_t key;
    struct map_entry *next;
};

struct map {
    struct map_entry **buckets;
    struct map_entry *only_bucket; /* serves while `buckets` is NULL */
    size_t count;
    unsigned bits;
};

static inline uint64_t map_hash(uint64_t key) {
    return key * 0x9e3779b97f4a7c15U;
}

void map_insert(struct map *map, struct map_entry *entry, uint64_t key);
void map_remove(struct map *map, struct map_entry *entry);
/* Forgets the entries; it does not own them. */
void map_clear(struct map *map);

void *map_find_(struct map *map, uint64_t key, size_t offset);
void *map_next_(struct map *map, const struct map_entry *after, size_t offset);
#define MAP_FIND(map, key, type, member) ((type *)map_find_(map, key, offsetof(type, member)))

/* Declares `item`. The body may remove it, but no other, and may insert nothing. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a type and a declarator take none */
#define MAP_FOR_EACH(type, item, map, member)                                                      \
    for (type *item = map_next_(map, NULL, offsetof(type, member)), *item##_next;                  \
         item && (item##_next = map_next_(map, &item->member, offsetof(type, member)), 1);         \
         item = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */
