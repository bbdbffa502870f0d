/* The table of the segments that are open in this process. */
#pragma once

#include <pthread.h>

#include "client/src/backing/memory.h"
#include "client/src/base/fence.h"
#include "common/map.h"

/* The caller's own functions, in the driver's place. */
struct custom_source {
    struct gpucache_source functions; /* its texts are not kept */
    char out_of_memory_advice[768], too_large_advice[768];
    uint64_t segments; /* under the lock */
    bool is_closed;    /* under close_lock: the functions may not be called any more */
};

enum mapping_state {
    MAPPING_HELD, /* by a heap */
    MAPPING_OUTGOING,
    MAPPING_SPARE, /* released, and kept open so that leasing it again is cheap */
    MAPPING_CLOSING,
};

/* A segment that is open in this process. */
struct mapping {
    struct memory *memory;
    void *address;
    uint64_t size;
    Wire__Transport transport;
    bool is_local;                /* no daemon granted it */
    bool is_counted;              /* by a daemon, or by the next one that comes */
    bool began_local;             /* which its pool goes by, as a wake changes its lease */
    struct custom_source *custom; /* or NULL */
    gpu_context context;          /* that it was opened in */
    bool ends_with_context;
    uint64_t instance, id, session; /* a local one has only an id, of our own */

    /* For a page whose memory a higher layer provides. */
    const struct backing *backing;
    void *owner;
    struct piece *piece;
    bool is_asleep;   /* it has no memory, and no daemon counts it as a segment */
    bool is_fixed;    /* it stands for memory that the program has from the driver itself */
    bool is_for_wake; /* until it is taken over, so its bytes still sleep if it is discarded */

    enum mapping_state state;
    bool is_handback;
    bool is_trimmed;        /* so it is for the driver, not the daemon's cache */
    bool needs_synchronize; /* it had live blocks, for which there is no fence */
    unsigned failed_closes;
    /* Kept after a release: if the session ends, only these tell when it can be closed. */
    struct fence_set fences;
    struct range *range;               /* that it is a page of, while it is mapped there; or NULL */
    int descriptor;                    /* from the grant until it is mapped, or -1 */
    uint8_t handle[WIRE_HANDLE_BYTES]; /* under ipc */
    _Atomic uint64_t peers, peers_tried; /* other devices that have it open; under peer_lock */
    struct list link, queue_link;
    struct map_entry entry; /* by id, while it is of the current session */
};

struct mapping_table {
    pthread_mutex_t flush_lock, close_lock, peer_lock;
    uint64_t peers_tried; /* the devices that were last given the imported segments */
    gpu_context peer_contexts[GPU_DEVICES_MAX]; /* in which they opened them */

    /* Under the lock. */
    struct list all, closing;
    struct map current; /* those of this session, by id */
    uint64_t last_own_id;
};

extern struct mapping_table mappings;

void mappings_init(void);
/* In a forked child: forgets the parent's, without a CUDA call. */
void mappings_after_fork(void);

/* These need the lock. */
struct mapping *mapping_at(const void *address);
struct mapping *mapping_new(struct memory *memory, uint64_t size);
void mapping_delete(struct mapping *mapping);
/* Its lease has ended, so a grant may have that id. */
void mapping_forget_id(struct mapping *mapping);
void mapping_set_state(struct mapping *mapping, enum mapping_state next);
void mapping_queue_outgoing(struct mapping *mapping);
void mapping_queue_closing(struct mapping *mapping);

/* Takes the lock, and closes the descriptor. */
void mapping_set_address(struct mapping *mapping, void *address);
bool mappings_have(const void *address);
/* Whether the address was in a segment of the process that this one was forked from. */
bool mappings_inherited(const void *address);
