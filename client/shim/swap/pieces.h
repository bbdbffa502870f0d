/* Getting the engine's pieces for the program. */
#pragma once

#include "client/shim/grant.h"
#include "client/src/api/shim_swap.h"

/* It guards all that is served from pieces, and comes before the upkeep lock. It is held across
 * calls of the driver and the engine, but never while memory or work is waited for. */
void served_lock(void);
void served_unlock(void);

/* The process may sleep while this waits, and is awake again when it succeeds. The piece counts as
 * live. `properties` may be NULL. No lock may be held. */
CUresult piece_take(int device, uint64_t size, const CUmemAllocationProp *properties,
                    enum urgency urgency, struct piece **piece);

struct piece_slot {
    struct piece *piece;
    uint64_t offset, size;
};

/* A reservation of addresses, with pieces mapped all over it. */
struct extent {
    CUdeviceptr base;
    uint64_t size;
    int device;
    uint64_t users; /* the devices that have access */
    struct piece_slot *slots;
    size_t count;
};

/* As piece_take(). `size` is a multiple of SEGMENT_UNIT. */
CUresult extent_open(struct extent *extent, int device, uint64_t size, enum urgency urgency);
/* Its own device keeps its access. */
CUresult extent_set_users(struct extent *extent, uint64_t peers);
/* No work may use it. It leaves the books alone. */
void extent_close(struct extent *extent);
