/* What the shim asks of the engine of sleep, for the one set of pieces that lies behind its gate.
 * Functions with no comment are those of client/src/swap/swap.h. They return 0 or a CUDA error. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"

struct piece;

struct gate_calls {
    /* As in struct swap_front. */
    void (*pause)(uint64_t idle_ms, uint64_t drain_ms, struct error *why_not);
    /* Called about a tick of the page after each note_activity(). It must not block. */
    void (*on_tick)(void);
};

struct shim_swap {
    /* Before the rest. It starts no thread, and `calls` lasts for good. */
    void (*start)(const struct gate_calls *calls);
    void (*note_activity)(void);
    void (*quiet)(void);
    bool (*is_quiet)(void);
    /* Waits for room: without end if it `must`, and otherwise as an allocation does. */
    int (*wake)(bool must);
    /* `reason` lasts for good, and the first one stands. */
    void (*hold)(const char *reason);
    /* Puts all to sleep, while the set is quiet. */
    void (*sleep)(void);
    /* Nothing is copied between these two. */
    void (*stop_moves)(void);
    void (*resume_moves)(void);

    uint64_t (*piece_size_for)(uint64_t left, uint64_t total_bytes);
    /* `properties` is a CUmemAllocationProp, or NULL. last_error() explains a failure. */
    int (*create)(int device, uint64_t size, const void *properties, bool only_if_spare,
                  struct piece **piece);
    void (*free)(struct piece *piece);
    int (*map)(struct piece *piece, uint64_t address, uint64_t size);
    /* Each mask has a bit for each device. */
    int (*set_access)(struct piece *piece, uint64_t address, uint64_t devices, uint64_t readers,
                      uint64_t writers);
    int (*unmap)(struct piece *piece, uint64_t address);
    uint64_t (*handle)(const struct piece *piece);
    void (*pin)(struct piece *piece, const char *reason);
    void (*pin_range)(uint64_t address, uint64_t size, const char *reason);
};

/* The rest is for the library alone. */
struct memory;
struct options;
extern const struct shim_swap shim_swap;
/* With the daemon's mode as the shim needs it. */
struct options shim_options(void);
int shim_open_tab(int device, struct memory **memory, struct error *error);
bool shim_has_gate(void);
