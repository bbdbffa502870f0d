/* Which pieces sleep. It makes no CUDA call. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct candidate {
    uint64_t size;
    uint64_t cost; /* the bytes that its sleep and its wake would copy, weighted */
    struct piece *piece;
    struct part *parts; /* what it holds now */
};

/* Moves to the front, cheapest first, those that make up `bytes`, and returns their number. They
 * exceed it by at most a tenth, where their sizes allow that. */
size_t candidates_choose(struct candidate *candidates, size_t count, uint64_t bytes);
