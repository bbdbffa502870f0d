/* Where segments come from and go back to: the daemon, or this process's own calls to the driver.
 */
#pragma once

#include "client/include/gpucache.h"
#include "client/src/fence/stream.h"
#include "client/src/heap/shape.h"
#include "client/src/source/patience.h"
#include "proto/page.h"
#include "proto/wire.h"

/* An IPC event of the daemon's, and the stream of ours on which it is recorded. */
struct slot {
    gpu_event event;
    gpu_stream stream;
    uint64_t instance; /* of the daemon that made the event */
    uint64_t session;  /* it is open only in this one */
    bool busy;         /* from a release until RELEASED, whatever the event itself says */
};

/* What the daemon has asked for. */
struct reclaim {
    uint64_t id; /* 0 if nothing */
    uint64_t session, bytes, wanted_size;
    uint64_t started_ms; /* or 0 */
};

enum memory_kind { MEMORY_HOST, MEMORY_PINNED, MEMORY_CUDA, MEMORY_MANAGED };

struct peaks {
    uint64_t live, requested, leased;
    uint64_t leased_at_live;
};

/* The caller's own functions, in the driver's place. */
struct custom_source {
    struct gpucache_source functions; /* its texts are not kept */
    char out_of_memory_advice[768], too_large_advice[768];
    uint64_t segments; /* under the source's lock */
    bool is_closed;    /* under close_lock: the functions may not be called any more */
};

/* Something to allocate from. There is one of each for the life of the process. */
struct memory {
    char name[16];
    enum memory_kind kind;
    int device; /* -1 for host and pinned memory */
    struct gpu_description gpu;
    uint64_t total_bytes;

    /* Under the lock of the list of pools. */
    struct peaks peaks;
    struct gpucache_stats closed; /* the counts of pools that are gone */

    /* Under the source's lock. */
    int index; /* in the daemon's list, or -1 if it is not served now */
    uint64_t capacity, lease_timeout_ms;
    uint32_t failed_transports; /* in this session */
    bool told_local;
    struct list outgoing; /* mappings on their way back, waiting for a fence or a slot */
    uint64_t handbacks;   /* those, and those that we are closing unasked */
    uint64_t returns;     /* rises whenever a segment has got further on its way back */
    struct reclaim reclaim;
    uint64_t slot_retry_ms;
    struct slot slots[WIRE_SLOTS_MAX];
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
    bool is_local;                  /* no daemon granted it */
    bool is_counted;                /* by a daemon, or by the next one that comes */
    struct custom_source *custom;   /* or NULL */
    int device;                     /* that was current when it was opened */
    uint64_t instance, id, session; /* a local one has only an id, of our own */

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
    uint64_t peers, peers_tried;       /* other devices that have it open; under peer_lock */
    struct list link, queue_link;
    struct map_entry entry; /* by id, while it is of the current session */
};

/* ---- Memories (memory.c) ---- */

int memory_by_name(const char *name, struct memory **memory, struct error *error);
/* Each that has been named, and then NULL. */
struct memory *source_memory_number(unsigned i);
/* The daemon's capacity if that is asked for and there is one; else the memory's size. */
uint64_t memory_capacity(const struct memory *memory, bool of_daemon);
/* What the driver, or for host memory the kernel, has free; 0 if it cannot tell. */
uint64_t memory_driver_free(const struct memory *memory);

/* The device whose default stream a call means: for pinned memory the current one, as it may be
 * used on any; -1 for host memory, which has no streams. */
static inline int memory_stream_device(const struct memory *memory) {
    if (memory->kind != MEMORY_PINNED)
        return memory->device;
    const int device = gpu_current_device();
    return device >= 0 && device < GPU_DEVICES_MAX ? device : 0;
}

/* ---- Ranges (range.c) ---- */

/* Addresses that pages are mapped into. It lasts until its heap and its last page have dropped it.
 */
struct range {
    struct memory *memory;
    void *reservation;
    uintptr_t address;
    uint64_t size, page_size;
    atomic_size_t references;
    _Atomic(struct mapping *) pages[];
};

/* NULL if there is no memory, or there are no addresses. */
struct range *range_new(struct memory *memory, uint64_t size, uint64_t page_size,
                        struct error *error);
void range_drop(struct range *range);

static inline _Atomic(struct mapping *) *range_page(struct range *range, uintptr_t address) {
    return &range->pages[(address - range->address) / range->page_size];
}

/* ---- Getting segments (obtain.c) ---- */

/* One of a block's pages, and where it goes. */
struct page_order {
    struct range *range;
    uintptr_t address;
    uint64_t following; /* bytes of pages still to come */
    bool is_continued;  /* it is not the first */
};

struct order {
    struct memory *memory;
    struct custom_source *custom;
    enum daemon_mode mode;
    enum transport transport;
    struct lease_sizes sizes;
    const struct page_order *page; /* or NULL */
    struct patience *patience;
    bool only_if_spare; /* it takes nothing of this process's, and waits for no kernel */
    bool may_wait; /* it does not wait for memory, but another order that does follows a shortage */
    bool was_local; /* set by source_obtain() */
};

static inline uint64_t order_wait_ms(const struct order *order) {
    return order->may_wait ? 0 : patience_left_ms(order->patience);
}

/* Whether a failure can end when memory is freed. */
static inline bool is_shortage(int code) {
    return code == -ENOMEM || code == -EDQUOT;
}

/* Starts the background threads. */
int source_start(struct error *error);
/* Also connects, if the options say so. */
int source_open(struct memory *memory, const struct options *options, struct error *error);
int source_obtain(struct order *order, struct mapping **mapping, struct error *error);

/* ---- Giving them back (handback.c) ---- */

/* For the process's own kernels, where there is no daemon to say or a capture may be in the way. */
enum { KERNEL_WAIT_MS = 5000 };

/* Queues a segment that has left its heap, and takes over the set. */
void source_hand_back(struct mapping *mapping, struct fence_set *fences);
/* Queues one that still had live blocks. It is closed, so it can harm no later holder. */
void source_abandon(struct mapping *mapping);
/* Releases what can be released now, and queues for closing what can be closed. */
void source_flush(struct memory *memory, bool use_slots);
bool source_has_handbacks(const struct memory *memory);
/* Flushes and closes on the caller's thread until nothing is left or the time is up. */
void source_finish(struct memory *memory, uint64_t deadline_ms);

/* Waits until the functions have all their segments back, and frees `custom`. What the GPU still
 * uses at the deadline is leaked. */
void source_close_custom(struct memory *memory, struct custom_source *custom, uint64_t deadline_ms);

/* ---- Waiting for what is on its way back (giveback.c) ---- */

/* Waits until what is queued has been released or closed, or until then. */
void source_send_back(struct memory *memory, uint64_t deadline_ms);
/* Has what was queued, and what this process has left in the daemon's cache, go to the driver. It
 * waits for that at most trim_wait_ms, and not during a capture. */
void source_give_back(struct memory *memory, const struct options *options);
/* The process's last act: the same for all its GPU memory, live or not. */
void source_leave(void);

uint64_t source_returns(const struct memory *memory);
/* After a shortage, which came when source_returns() was `before`. If the process's own kernels
 * hold up enough memory, it waits for them. Returns one of these, or -EINTR. */
enum { RETURNS_NONE, RETURNS_AWAITED, RETURNS_JUST_MISSED };
int source_await_returns(const struct order *order, uint64_t before, struct error *error);

/* ---- Other GPUs (peers.c) ---- */

/* Lets each of `devices` reach the segments that came by cudaIpc. */
void source_open_on_peers(uint64_t devices);

/* ---- Room (room.c) ---- */

/* No mapping is closed during a capture, so the daemon cannot then turn the segments that this
 * process has released into ones of another size. Where they may be needed, this has them freed. */
void source_make_room_for_capture(int device);

/* ---- The session (session.c) ---- */

/* Returns once the daemon has handled all that was sent, or is gone. */
void session_synchronize(void);
/* Whether a daemon would now serve this memory, and this segment is not from its session. */
bool mapping_is_outdated(const struct mapping *mapping);

/* A place for an arena's counters in the shared page, or NULL. */
struct page_counters *counters_claim(struct memory *memory);
void counters_release(struct page_counters *counters);
/* After a new session has begun: says again which memory the counters are about. */
void counters_label(struct page_counters *counters, struct memory *memory);

/* ---- Mappings (mapping.c) ---- */

bool source_has_address(const void *address);
/* Whether the address was in a segment of the process that this one was forked from. */
bool source_inherited(const void *address);

void source_before_fork(void);
void source_after_fork(bool is_child);
