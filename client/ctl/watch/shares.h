/* How a memory's capacity is divided. */
#pragma once

#include "proto/wire.h"

struct shares {
    uint64_t live, unused; /* of what clients hold */
    uint64_t outside;      /* what others than this memory's holders take of the capacity */
    uint64_t taken;        /* from the driver, by anybody */
    uint64_t withheld, free;
};

struct shares shares_of(const Wire__MemoryStats *memory);
