/* The program's live allocations that have an address or an array's handle. */
#pragma once

#include "client/shim/books.h"
#include "client/shim/context.h"
#include "common/map.h"

enum block_kind { BLOCK_LINEAR, BLOCK_ARRAY, BLOCK_KINDS };

struct block {
    struct map_entry entry; /* by its address or handle */
    enum block_kind kind;
    struct charge charge;
    struct context context; /* that it ends with; a pool's block has no handle here */
    bool is_reusable;
    /* While it is cached. */
    struct map_entry by_size;
    struct list by_age;
    uint64_t freed_ms;
};

/* Makes a call that stores an allocation of the draft's kind, context and charge.size in `*out`,
 * charges that as charge_take() does, and notes it. */
CUresult block_allocate(const struct block *draft, const void *out, const struct call *call);
void block_add(struct block *block);
/* Takes it out of the table before its free, after which another thread may get the same address.
 * NULL if it is not there. */
struct block *block_take(enum block_kind kind, uint64_t key);
/* Makes the call that frees a block which was taken, or NULL. If that fails it is put back. */
CUresult block_free(struct block *block, const struct call *call);
/* For one that was taken, and whose memory is gone. */
void block_end(struct block *block);
void block_forbid_reuse(CUdeviceptr address);
/* Ends those that went with a context. */
void blocks_end_with(const struct context *context);
/* By a call of the shim's own. Returns false if the driver still has the block. */
bool block_free_in_driver(const struct block *block);
