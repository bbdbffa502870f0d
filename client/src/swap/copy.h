/* Host memory for the contents of pieces. Under the engine's lock, unless it says otherwise. */
#pragma once

#include "client/src/gpu/swap.h"
#include "common/list.h"

#define PART_BYTES ((uint64_t)DIGEST_PART_CHUNKS * DIGEST_CHUNK_BYTES)

/* What some bytes are known to be. */
struct part {
    enum { PART_UNKNOWN, PART_ZERO, PART_DIGESTED } kind;
    uint64_t low, high;
};

static inline bool parts_are_equal(struct part a, struct part b) {
    return a.kind != PART_UNKNOWN && a.kind == b.kind && a.low == b.low && a.high == b.high;
}

struct copy {
    char *bytes;
    uint64_t size;
    bool was_offered; /* for pinning, in this context */
    bool is_pinned;
    gpu_context context;
    struct list link;    /* among the dropped ones */
    struct part parts[]; /* of `bytes`, whichever piece they came from */
};

/* These four need no lock. How much more may be taken for copies. If that is less than `bytes`,
 * `why_less` says why. The daemon keeps it for this process until copies_report(). */
uint64_t copies_reserve(uint64_t bytes, bool is_early, struct error *why_less);
void copies_report(void);

/* Zeroed and touched, or NULL. Neither a forked child nor a core dump gets it. */
struct copy *copy_new(uint64_t size);
/* In a scope on that context. A copy that cannot be pinned works too, more slowly. */
void copy_pin(struct copy *copy, gpu_context context);
static inline bool copy_needs_pinning(const struct copy *copy) {
    return !copy->was_offered || gpu_context_has_ended(copy->context);
}

/* No work may use it. It may be NULL. Unpinning can wait for kernels, so that is left for later. */
void copy_drop(struct copy *copy);
/* A dropped one of that size, or of any for 0; or NULL. */
struct copy *copy_take_dropped(uint64_t size);
/* Needs no lock. Returns false, with the copy whole, during a capture or if CUDA fails. */
bool copy_free(struct copy *copy);

void copies_after_fork(void);
