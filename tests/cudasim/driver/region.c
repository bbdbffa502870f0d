#include "region.h"

#include <string.h>

/* Sorted by address. */
static struct region *regions;
static size_t count, room;

static size_t first_ending_after(uintptr_t address) {
    size_t low = 0, high = count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if ((uintptr_t)regions[middle].address + regions[middle].size <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void region_add(const struct region *region) {
    const size_t index = first_ending_after((uintptr_t)region->address);
    if (count == room) {
        room = 2 * room + 16;
        regions = resize(regions, room, sizeof *regions);
    }
    memmove(&regions[index + 1], &regions[index], (count++ - index) * sizeof *regions);
    regions[index] = *region;
}

void region_remove(const struct region *region) {
    const size_t index = (size_t)(region - regions);
    memmove(&regions[index], &regions[index + 1], (--count - index) * sizeof *regions);
}

struct region *region_find(const void *address, size_t size) {
    struct region *region = region_at(first_ending_after((uintptr_t)address));
    return region && (uintptr_t)region->address < (uintptr_t)address + size ? region : NULL;
}

struct region *region_after(const struct region *region) {
    struct region *next = region_at((size_t)(region - regions) + 1);
    return next && region->kind == REGION_MAPPING && next->kind == REGION_MAPPING &&
                   next->address == region->address + region->size &&
                   next->bytes == region->bytes + region->size
               ? next
               : NULL;
}

bool region_covers(const struct region *region, const char *address, size_t size) {
    while (region && size > (size_t)(region->address + region->size - address))
        region = region_after(region);
    return region;
}

struct region *region_at(size_t index) {
    return index < count ? &regions[index] : NULL;
}
