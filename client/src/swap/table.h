/* What the engine keeps to itself: its sets and pieces, and the lock over them. */
#pragma once

#include "client/src/swap/copy.h"
#include "client/src/swap/swap.h"
#include "common/bytes.h"

struct swap_set {
    const struct swap_front *front;
    void *owner;
    enum daemon_mode mode;
    bool uses_digests, is_closed;
    atomic_bool is_quiet;
    bool has_waker;   /* one thread at a time leases for it */
    char hold[128];   /* why none of it may sleep, or "" */
    uint64_t devices; /* on which it has had pieces */
    uint64_t piece_count;
    struct list link;
};

/* A mapping that the front has asked for. */
struct view {
    struct list link;
    char *address;
    uint64_t size;
    struct gpu_access access;
    bool is_mapped, has_access; /* as far as the driver goes */
};

/* Where a piece's contents are. A piece that has no handle has them elsewhere. One that has a
 * handle may too: it is being filled, or a call has failed on its way out. */
enum contents { ON_DEVICE, IN_COPY, ALL_ZERO, DISCARDED };

struct piece {
    struct swap_set *set;
    struct memory *memory;
    uint64_t size, serial;
    struct gpu_properties properties;
    _Atomic gpu_handle handle;
    struct mapping *lease;
    bool owns_lease;
    struct list views;
    struct view scratch; /* the engine's own, if no other lets it copy; or it has no address */

    enum piece_tag tag;
    const char *pinned_for; /* or NULL */
    enum contents contents;
    uint64_t filled_in;    /* the round of its GPU's mover in which its fill was started, or 0 */
    struct copy *copy;     /* or NULL */
    bool copy_is_constant; /* it was made under PIECE_CONSTANT, and nothing has changed since */
    bool wants_no_copy;    /* ahead of need, that is */
    struct list link;
};

/* All of the engine is under its lock, which comes after close_lock and before send_lock. It is
 * held across CUDA calls, but never while a lease is waited for. */
extern struct engine {
    pthread_mutex_t lock;
    pthread_cond_t waker_left;
    struct list sets, pieces;
    struct memory *memories[GPU_DEVICES_MAX]; /* that have had pieces */
    uint64_t copied_out[GPU_DEVICES_MAX], copied_in[GPU_DEVICES_MAX];
    uint64_t last_serial;
} engine;

void engine_init(void);
void engine_lock(void);
void engine_unlock(void);
/* Has the engine's thread tell the daemon, and get copies ready, in a moment. */
void engine_note_change(void);
/* Tells the daemon now. */
void engine_report(void);

static inline bool piece_stays(const struct piece *piece) {
    return piece->tag == PIECE_RESIDENT || piece->pinned_for || piece->set->hold[0];
}

static inline uint64_t piece_parts(const struct piece *piece) {
    return piece->size / PART_BYTES;
}

/* For whoever has let go of the lock; NULL if it has been freed meanwhile. */
struct piece *piece_by_serial(uint64_t serial);
/* Not so if its pool has given it up, and only waits to free it. */
bool piece_is_wanted(const struct piece *piece);
void piece_set_handle(struct piece *piece, gpu_handle handle);
void piece_drop_copy(struct piece *piece);
void set_free_if_done(struct swap_set *set);
