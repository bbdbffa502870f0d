/* What the shim beneath the CUDA runtime asks of the library: counting memory that the program gets
 * from the driver itself. It is no public interface, and changes with SHIM_INTERFACE_VERSION. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "client/src/api/shim_swap.h"

enum { SHIM_INTERFACE_VERSION = 2 };

struct mapping;

struct shim_setup {
    bool may_start_daemon;
    /* Called on a thread of the library's for each GPU that has been reported on: about once a
     * second with 0, and with the bytes that the daemon wants when it asks for idle memory. */
    void (*tend)(int device, uint64_t wanted);
    /* Called on the thread of the pressure callbacks, before and after each call for a GPU. */
    void (*enter_callback)(int device, bool is_to_free);
    void (*leave_callback)(void);
};

struct grant_request {
    int device;
    uint64_t size;      /* a multiple of SEGMENT_UNIT */
    bool only_if_spare; /* it takes only what is free, or idle in other processes, and quietly */
    bool can_make_room; /* it gets -EAGAIN where it would wait for a daemon to come back */
    bool is_prompt;     /* it does not wait for live memory, and a refusal is quiet */
    /* NULL, or gets the memory from the driver. After -ENOMEM room is made and it is called again;
     * after -EIO the request fails. */
    int (*claim)(void *context);
    void *context;
};

/* As in the message Room. */
struct shim_room {
    uint64_t available, reclaimable, withheld, total;
};

struct shim_interface {
    /* Before any grant. It starts no thread. */
    void (*start)(const struct shim_setup *setup);
    /* The most to cache of a GPU of that size, and for how long. */
    uint64_t (*cache_limit)(uint64_t total, uint64_t *idle_ms);
    /* Returns 0, or a negative errno value that last_error() explains. */
    int (*grant)(const struct grant_request *request, struct mapping **lease);
    void (*end_grant)(struct mapping *lease);
    /* How much of the grants is in use. The rest counts as idle. */
    void (*report)(int device, uint64_t live, uint64_t requested);
    /* For a GPU as NVML names it, and with no CUDA call. Returns whether a daemon has answered. */
    bool (*room)(const char *uuid, bool waits_for_sleep, struct shim_room *room);
    const char *(*last_error)(void);
    const struct shim_swap *swap;
    /* As in base/callbacks.h. */
    void (*pause_callbacks)(bool is_for_capture);
    void (*resume_callbacks)(void);
    bool (*begin_drain)(bool may_wait);
    void (*end_drain)(void);
    /* During one, the library neither fences a whole context nor closes or frees anything. */
    void (*observe_capture)(bool begins);
    /* Gives the cudaIpc handle of a segment that a pool has imported, which the driver would not.
     */
    bool (*export_import)(uint64_t base, void *handle);
    /* The program has enabled peer access, which does not cover such segments by itself. */
    void (*open_imports_on_peers)(void);
};

#pragma GCC visibility push(default)
/* NULL if the library has another version. */
const void *gpucache_shim_interface(unsigned version);
#pragma GCC visibility pop
