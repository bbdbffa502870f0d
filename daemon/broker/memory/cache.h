/* The idle segments of one memory: finding one that fits, and giving them back to the driver. */
#pragma once

#include "daemon/broker/core/books.h"

void cache_insert(struct segment *segment);
struct segment *cache_find(const struct waiter *waiter, uint64_t max_size);
uint64_t cache_evictable(const struct memory *memory);
void cache_evict(struct memory *memory, uint64_t bytes);
void cache_decay(struct memory *memory);
