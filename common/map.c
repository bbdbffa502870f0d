#include "common/map.h"

#include <stdlib.h>

static size_t position_of(const struct map *map, uint64_t key) {
    return map->bits ? map_hash(key) >> (64 - map->bits) : 0;
}

static struct map_entry **bucket_at(struct map *map, size_t position) {
    return map->buckets ? &map->buckets[position] : &map->only_bucket;
}

static void link_entry(struct map *map, struct map_entry *entry) {
    struct map_entry **bucket = bucket_at(map, position_of(map, entry->key));
    entry->next = *bucket;
    *bucket = entry;
}

static void grow(struct map *map) {
    struct map old = *map;
    const unsigned bits = old.bits ? old.bits + 1 : 4;
    struct map_entry **buckets = calloc((size_t)1 << bits, sizeof *buckets);
    if (!buckets)
        return;
    *map = (struct map){.buckets = buckets, .count = old.count, .bits = bits};
    for (size_t i = 0; i < (size_t)1 << old.bits; i++) {
        for (struct map_entry *entry = *bucket_at(&old, i), *next; entry; entry = next) {
            next = entry->next;
            link_entry(map, entry);
        }
    }
    free(old.buckets);
}

void map_insert(struct map *map, struct map_entry *entry, uint64_t key) {
    if (map->count++ >= (size_t)1 << map->bits)
        grow(map);
    entry->key = key;
    link_entry(map, entry);
}

void map_remove(struct map *map, struct map_entry *entry) {
    struct map_entry **link = bucket_at(map, position_of(map, entry->key));
    while (*link != entry)
        link = &(*link)->next;
    *link = entry->next;
    map->count--;
}

void map_clear(struct map *map) {
    free(map->buckets);
    *map = (struct map){0};
}

void *map_find_(struct map *map, uint64_t key, size_t offset) {
    for (struct map_entry *e = *bucket_at(map, position_of(map, key)); e; e = e->next)
        if (e->key == key)
            return (char *)e - offset;
    return NULL;
}

void *map_next_(struct map *map, const struct map_entry *after, size_t offset) {
    struct map_entry *entry = after ? after->next : NULL;
    size_t position = after ? position_of(map, after->key) + 1 : 0;
    while (!entry && position < (size_t)1 << map->bits)
        entry = *bucket_at(map, position++);
    return entry ? (char *)entry - offset : NULL;
}
