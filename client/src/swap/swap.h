/* The engine of sleep: it copies GPU memory to the host, gives the memory up and keeps its
 * addresses, and later maps new memory there and copies back. It knows nothing of pools.
 *
 * A front keeps its pieces in a set, and says when the set is quiet. From then until swap_wake()
 * has returned 0, the engine's thread may take any of them away, as far as the daemon asks. No
 * function here waits for a lease with a lock held, so a set can sleep while a thread waits in
 * one. Those that take an error return 0 or a negative errno value; the others 0 or a CUDA error.
 */
#pragma once

#include "client/src/backing/mapping.h"
#include "client/src/base/deadline.h"
#include "client/src/gpu/swap.h"
#include "common/options.h"

/* One allocation of cuMemCreate's, with its mappings and its lease. It sleeps whole. */
struct piece;
/* Pieces, on any GPUs, that are quiet together and wake together. */
struct swap_set;

enum piece_tag {
    PIECE_KEEP,
    PIECE_CONSTANT,    /* it does not change while it has this tag, so one copy serves for good */
    PIECE_DISCARDABLE, /* it may wake with any contents */
    PIECE_RESIDENT,    /* it does not sleep */
};

/* Either function may be NULL. */
struct swap_front {
    /* For a gate: the daemon wants memory, so make the set quiet if the program has made no call
     * for `idle_ms` and its work ends within `drain_ms`; or say why not. It runs on the engine's
     * thread with no lock held, and only while the set is not quiet.
     *
     * Close the gate and call swap_set_quiet() under one lock of the gate's. A thread that finds
     * the gate closed calls swap_wake() without that lock, and then, with it, opens the gate unless
     * swap_set_is_quiet(). Nothing else opens it, even if no piece has moved. */
    void (*pause)(void *owner, uint64_t idle_ms, uint64_t drain_ms, struct error *why_not);
    /* A piece has another handle, or 0 while it sleeps. It must not call the engine. */
    void (*replaced)(void *owner, struct piece *piece, gpu_handle handle);
};

/* ---- Sets ---- */

/* `front` lasts for good, and so does a set that has a gate. Of the options, `daemon` and
 * `swap_digests` count. A forked child must forget its parent's sets and pieces. */
int swap_set_open(struct swap_set **set, const struct swap_front *front, void *owner,
                  const struct options *options, struct error *error);
/* It goes with its last piece. */
void swap_set_close(struct swap_set *set);

/* No work uses its pieces, and none will until the wake. */
void swap_set_quiet(struct swap_set *set);
/* It takes no lock. */
bool swap_set_is_quiet(const struct swap_set *set);
/* Brings all its pieces back, and ends the quiet. Several threads may call it at once. After a
 * failure the set is still quiet, and nothing is lost. */
int swap_wake(struct swap_set *set, struct deadline *deadline, struct error *error);
/* None of it sleeps from now on, for a reason that is shown to people; NULL ends that. */
void swap_set_hold(struct swap_set *set, const char *reason);
/* Has a daemon hear now what has changed, and not in a moment. */
void swap_report(void);

/* ---- Pieces ---- */

struct piece_request {
    struct memory *memory;
    uint64_t size;                           /* a multiple of SEGMENT_UNIT */
    const struct gpu_properties *properties; /* NULL for the usual ones */
    struct deadline *deadline;
    bool only_if_spare;
    int status; /* set to the driver's error, if that is why it fails */
};

/* The size of the next piece of a block of which `left` bytes have none, on a GPU of that size.
 * Large pieces take few calls, and the small ones at the end let any shortfall be met closely. */
uint64_t piece_size_for(uint64_t left, uint64_t total_bytes);
/* Leases and makes one, with no mapping. A gate's waits for as long as others' sleep would serve
 * it.
 */
int piece_create(struct swap_set *set, struct piece_request *request, struct piece **piece,
                 struct error *error);
/* Makes one for a lease of the local transport that the caller has, and ends after the piece. */
int piece_create_leased(struct swap_set *set, struct mapping *lease, struct piece **piece);
/* Unmaps it and frees it, which wakes nothing. No work may use it. After a failure it stays. */
int piece_free(struct piece *piece);
/* The same for one that could not be set up. If that fails, its memory stays with the process. */
void piece_abandon(struct piece *piece);

/* As the driver's calls, for one mapping, into addresses that the caller keeps reserved. While the
 * piece sleeps they are only noted. */
int piece_map(struct piece *piece, void *address, uint64_t size);
int piece_set_access(struct piece *piece, void *address, uint64_t devices,
                     struct gpu_access access);
int piece_unmap(struct piece *piece, void *address);
/* The engine owns this reference. It is 0 while the piece sleeps. */
gpu_handle piece_handle(const struct piece *piece);

/* Gives each piece that is mapped wholly in the range the tag. All that the range touches count as
 * changed, constant or not. */
void swap_tag_range(const void *address, uint64_t size, enum piece_tag tag);
/* These two leave a constant piece unchanged. The second is for one that is mapped at `address`. */
void piece_tag(struct piece *piece, enum piece_tag tag);
void swap_set_tag(struct swap_set *set, const void *address, enum piece_tag tag);
/* It never sleeps again, as when it is exported or registered. `reason` lasts for good. The second
 * does that to all that the range touches. Each returns false, and does nothing, to a quiet set. */
bool piece_pin(struct piece *piece, const char *reason);
bool swap_pin_range(const void *address, uint64_t size, const char *reason);

/* ---- The process ---- */

/* Puts that much of the quiet sets to sleep, as the daemon would have it; for tests of a front.
 * Returns how much, and if that is less says why. */
uint64_t swap_sleep(struct memory *memory, uint64_t bytes, struct error *why_less);
/* Between these two no piece moves, and the engine is not to be called. */
void swap_stop_moves(void);
void swap_resume_moves(void);
/* For a process with a gate: the lease is for memory that is no piece's. NULL says that one such
 * has ended. */
void swap_note_fixed(struct mapping *lease);
/* Between these two the process can be put to sleep even at its exit, so that two exit handlers
 * which wait for memory do not hold each other up. */
void swap_begin_wait(void);
void swap_end_wait(void);
/* At the exit: returns once the engine's thread makes no more CUDA calls. */
void swap_finish(void);
void swap_after_fork(void);
