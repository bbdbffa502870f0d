/* A memory: one GPU, or the host, as this process sees it. */
#pragma once

#include "client/include/gpucache.h"
#include "client/src/gpu/gpu.h"
#include "common/list.h"
#include "proto/wire.h"

enum { MEMORIES_MAX = 2 + 2 * GPU_DEVICES_MAX };

/* An IPC event of the daemon's, and the stream of ours on which it is recorded. */
struct slot {
    gpu_context context; /* of both */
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

struct shrink {
    uint64_t id; /* 0 if nothing */
    uint64_t session, bytes;
    bool is_own;
};

enum memory_kind { MEMORY_HOST, MEMORY_PINNED, MEMORY_CUDA, MEMORY_MANAGED };

struct peaks {
    uint64_t live, requested, leased;
    uint64_t leased_at_live;
};

/* As in the message Sleeper. */
struct sleep_figures {
    bool is_gated;
    uint64_t consented, resident, copied_out, copied_in;
    char reason[128];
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

    /* Under the lock. */
    int index; /* in the daemon's list, or -1 if it is not served now */
    uint64_t capacity, lease_timeout_ms;
    uint64_t room;              /* as in the last grant, or 0 */
    uint64_t held_at_loss;      /* when the last session ended */
    uint32_t failed_transports; /* in this session */
    bool told_local, owes_give_back;
    bool counts_pages, has_vmm; /* by the daemon's word */
    struct list outgoing;       /* mappings on their way back, waiting for a fence or a slot */
    uint64_t handbacks;         /* those, and those that we are closing unasked */
    uint64_t returns;           /* rises whenever a segment has got further on its way back */
    struct reclaim reclaim;
    bool may_sleep; /* so the daemon is told these: */
    struct sleep_figures sleep;
    uint64_t asleep;
    struct shrink shrink;
    uint64_t slot_retry_ms;
    struct slot slots[WIRE_SLOTS_MAX];
};

/* KIND_UNKNOWN if no daemon serves such memory. */
Wire__Kind memory_wire_kind(const struct memory *memory);
/* Whether a daemon means this one. `uuid` is read only for a GPU. */
bool memory_is(const struct memory *memory, Wire__Kind kind, const uint8_t *uuid);

/* What the driver, or for host memory the kernel, has free; 0 if it cannot tell. */
uint64_t memory_driver_free(const struct memory *memory);

/* Waits for each context that may use the memory. Returns 0, -EBUSY during an announced capture, or
 * -EIO. */
int memory_synchronize(const struct memory *memory, struct error *error);
