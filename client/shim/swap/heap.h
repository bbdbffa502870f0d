/* The blocks that are served from pieces. Each context and each pool has a heap of them. A large
 * block has an extent to itself, and small ones share. All but heap_allocate() need served_lock().
 */
#pragma once

#include "client/shim/swap/drain.h"
#include "client/shim/swap/pieces.h"
#include "client/shim/swap/spans.h"

enum { SLAB_UNIT = 512, SLAB_UNITS = 4096 };

struct usage {
    uint64_t current, high;
};

/* It outlives its owner, as blocks may, and then serves another. */
struct heap {
    struct heap *next;
    struct context context; /* a pool's has only the device */
    CUmemoryPool pool;
    bool has_owner;
    uint64_t peers;    /* other devices that may use its blocks */
    struct usage used; /* by live blocks */
    struct usage reserved;
    struct list chunks, live;
};

struct chunk {
    struct list link;
    struct extent extent;
    unsigned blocks, live_blocks;
    unsigned free_units; /* of a slab, which has the map below */
    bool is_slab;
    uint64_t taken[];
};

struct served {
    struct span span; /* of the size that was asked for */
    struct heap *heap;
    struct chunk *chunk;
    uint64_t serial;
    bool is_live, is_exported;
    struct list link; /* among its heap's live blocks, or the retired ones */
    /* While it is retired. */
    struct drain drain;
    bool needs_drain; /* of the whole process, which a capture has put off */
    unsigned long long stream_id;
    bool has_stream;
};

/* These give NULL if memory runs out. */
struct heap *heap_of_context(const struct context *context);
struct heap *heap_add_pool(CUmemoryPool pool, int device);
/* NULL if it has none. */
struct heap *heap_find_pool(CUmemoryPool pool);
struct heap *heap_find_context(const struct context *context);
CUresult heap_add_peer(struct heap *heap, int device);

/* Inside the gate, with no lock held. */
CUresult heap_allocate(struct heap *heap, uint64_t size, enum urgency urgency,
                       CUdeviceptr *address);
/* The block, live or retired, that has the address; or NULL. */
struct served *served_at(CUdeviceptr address);
void served_set_live(struct served *block, bool is_live);
/* For one that is not live, and that no work uses. Returns the bytes given back. */
uint64_t served_release(struct served *block);
/* Gives back the device's empty slabs, and returns their bytes. */
uint64_t heaps_shrink(int device);
