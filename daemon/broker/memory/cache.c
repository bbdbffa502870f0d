#include "daemon/broker/memory/cache.h"

#include "daemon/broker/memory/segment.h"

enum { EXACT_FITS_SEEN_MAX = 32 }; /* while looking for one that the client still has mapped */

/* Eight bins to each power of two. */
static unsigned bin_of(uint64_t size) {
    const uint64_t units = min_u64(size, BYTES_MAX) / SEGMENT_UNIT;
    const unsigned power = 63 - (unsigned)__builtin_clzll(units);
    return 8 * power + (unsigned)((units << 3 >> power) & 7);
}

void cache_insert(struct segment *segment) {
    /* Newest first, so that a surplus stays unused and decays. */
    list_append(segment->memory->bins[bin_of(segment->size)].next, &segment->place_link);
}

/* The smallest that the client has mapped, since opening one costs most; else the smallest. */
struct segment *cache_find(const struct waiter *waiter, uint64_t max_size) {
    const struct account *account = waiter->account;
    const struct memory *memory = account->memory;
    const uint64_t min_size = waiter->size;
    struct segment *best = NULL;
    bool best_is_mapped = false;
    unsigned exact_fits = 0;
    for (unsigned bin = bin_of(min_size); bin <= bin_of(max_size); bin++) {
        LIST_FOR_EACH (struct segment, segment, &memory->bins[bin], place_link) {
            if (segment->resource.transport != waiter->transport ||
                !identity_in_domain(waiter->payer->identity, segment->domain))
                continue;
            const struct import *import = import_find(segment, account);
            /* The UNMAPPED that is still to come would clear the new lease's import. */
            if (segment->size < min_size || segment->size > max_size || (import && import->closing))
                continue;
            const bool is_mapped = import && segment_suits(segment->size, min_size);
            if (!best || (is_mapped != best_is_mapped ? is_mapped : segment->size < best->size)) {
                best = segment;
                best_is_mapped = is_mapped;
            }
            if (segment->size == min_size && (is_mapped || ++exact_fits == EXACT_FITS_SEEN_MAX))
                return best;
        }
    }
    return best;
}

uint64_t cache_evictable(const struct memory *memory) {
    uint64_t bytes = 0;
    LIST_FOR_EACH (struct segment, segment, &memory->segments[SEGMENT_CACHED], state_link)
        bytes += segment_is_pinned(segment) ? 0 : segment->size;
    return bytes;
}

/* Takes the oldest, but spares those that a large one among them makes needless. */
void cache_evict(struct memory *memory, uint64_t bytes) {
    uint64_t chosen = 0;
    LIST_FOR_EACH (struct segment, segment, &memory->segments[SEGMENT_CACHED], state_link) {
        if (chosen >= bytes)
            break;
        chosen += segment_is_pinned(segment) ? 0 : segment->size;
    }
    uint64_t surplus = excess(chosen, bytes);
    LIST_FOR_EACH (struct segment, segment, &memory->segments[SEGMENT_CACHED], state_link) {
        if (chosen == 0)
            break;
        if (segment_is_pinned(segment))
            continue;
        chosen -= segment->size;
        if (segment->size <= surplus)
            surplus -= segment->size;
        else
            segment_retire(segment);
    }
}

/* What was released last is what is not kept. While a request is gathering memory the cache may be
 * over its limit, as that memory is not idle. */
static void keep_limit(struct memory *memory) {
    struct list *cached = &memory->segments[SEGMENT_CACHED], *link = cached->prev;
    while (link != cached && memory->bytes[SEGMENT_CACHED] > memory->cache_limit &&
           list_is_empty(&memory->waiters)) {
        struct segment *segment = CONTAINER_OF(link, struct segment, state_link);
        link = link->prev;
        if (!segment_is_pinned(segment))
            segment_retire(segment);
    }
}

void cache_decay(struct memory *memory) {
    struct broker *broker = memory->broker;
    keep_limit(memory);
    LIST_FOR_EACH (struct import, import, &memory->unused_imports, unused_link) {
        if (!is_due(broker, time_after(import->unused_since_ms, memory->options.idle_ms)))
            break;
        import_close(import);
    }
    LIST_FOR_EACH (struct segment, segment, &memory->segments[SEGMENT_CACHED], state_link) {
        if (!is_due(broker, time_after(segment->since_ms, memory->options.cache_idle_ms)))
            break;
        if (!segment_is_pinned(segment))
            segment_retire(segment);
    }
}
