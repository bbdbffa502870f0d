/* Ranges of addresses, and putting pages into them and taking them out. */
#pragma once

#include "client/src/backing/mapping.h"

/* Addresses that pages are mapped into. It lasts until its heap and its last page have dropped it.
 */
struct range {
    struct memory *memory;
    void *reservation;
    uintptr_t address;
    uint64_t size, page_size;
    atomic_size_t references;
    _Atomic(struct mapping *) pages[];
};

/* NULL if there is no memory, or there are no addresses. */
struct range *range_new(struct memory *memory, uint64_t size, uint64_t page_size,
                        struct error *error);
void range_drop(struct range *range);

static inline _Atomic(struct mapping *) *range_page(struct range *range, uintptr_t address) {
    return &range->pages[(address - range->address) / range->page_size];
}

/* The first returns 0, -ENOMEM or -EIO, and the second is nonzero if the page stays.
 */
int range_place(struct mapping *mapping, struct range *range, uintptr_t address,
                struct error *error);
int range_vacate(struct mapping *mapping);
