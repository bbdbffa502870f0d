/* A backend turns the broker's work items into driver calls, on a worker thread. */
#pragma once

#include <stdbool.h>

#include "common/error.h"
#include "common/list.h"
#include "proto/wire.h"

/* A segment or an IPC event, as the driver knows it. */
struct resource {
    Wire__Transport transport;
    bool is_for_buffer; /* its memfd can still be sealed, so it must never serve a lease */
    const struct resource *original; /* a vmm one of its size, to fill it from; or NULL */
    void *object;                    /* a device pointer or an event */
    int descriptor;                  /* or -1 */
    uint8_t handle[WIRE_HANDLE_BYTES];
};

enum work_kind {
    WORK_ALLOCATE,
    WORK_FREE,
    WORK_MEASURE,
    WORK_CREATE_EVENT,
    WORK_QUERY_EVENT,
    WORK_DESTROY_EVENT,
    WORK_DROP_CONTEXT,
    WORK_LIST_PROCESSES, /* needs no context; only if the device `lists_processes` */
};

#define FREE_BYTES_UNKNOWN UINT64_MAX
#define DEVICE_IS_FULL "the GPU is full: contexts and programs outside gpucache hold the rest"

enum { DEVICE_PROCESSES_MAX = 256, PROCESS_NAME_BYTES = 64 };
#define UID_UNKNOWN UINT32_MAX

/* A process that holds memory of a GPU, whether or not it is a client. */
struct device_process {
    uint32_t pid, uid;
    uint64_t bytes;
    char name[PROCESS_NAME_BYTES]; /* printable; empty if unknown */
};

/* The largest, if there are more; each pid once. */
struct process_list {
    unsigned count;
    struct device_process entries[DEVICE_PROCESSES_MAX];
};

/* Belongs to the worker from submission to completion. A memory's work items complete in order. */
struct work_item {
    struct list link;
    enum work_kind kind;
    uint64_t size;
    struct resource *resource;
    struct process_list *processes; /* to fill */
    bool must_zero;

    /* 0, -ENOMEM, -EAGAIN for an event that is not complete, -EIO, or -ENOTRECOVERABLE if CUDA is
     * of no more use in this process. */
    int result;
    const char *reason;  /* of a failure; static */
    uint64_t free_bytes; /* on the device, after the work item */
};

/* Which file it is, and how it is open. */
struct open_file {
    uint64_t device, inode; /* the second is 0 for a character device */
    unsigned access;        /* R_OK and W_OK */
};

enum { DEVICE_NODES_MAX = 3, NODE_PATH_BYTES = 512 };

/* A file that a process must have open, in that way, to use a GPU. */
struct device_node {
    char path[NODE_PATH_BYTES];
    struct open_file file;
};

/* Something to allocate from. */
struct device {
    void (*run)(const struct device *device, struct work_item *work);
    Wire__Kind kind;
    int ordinal;
    char name[16];     /* "host", "cuda:0" */
    char product[256]; /* empty for host memory */
    uint8_t uuid[WIRE_UUID_BYTES];
    uint64_t total_bytes;
    unsigned transports;        /* a set of Wire__Transport */
    const char *transport_note; /* why a GPU's lacks one, or "" */
    bool can_rdma;
    bool lists_processes;
    struct nvmlDevice_st *nvml; /* if it does */
    bool is_integrated;         /* a GPU whose memory is the host's */
    bool is_host_node;          /* one with its own, which the kernel counts as a part of the RAM */
    unsigned node_count;
    struct device_node nodes[DEVICE_NODES_MAX];
    char no_nodes_reason[400]; /* of a GPU that has none */
};

enum { DEVICES_MAX = 66 };

void memfd_find_device(struct device *device, bool is_pinned);

/* Returns how many GPUs it found, at most `room`, and says in `why_not` why others are missing.
 * With none, `is_pending` says that the driver is not ready, and a later process may find some.
 * It creates no context, and must come before any CUDA call, and any thread that reads the
 * environment. */
unsigned cuda_find_devices(struct device *devices, unsigned room, struct error *why_not,
                           bool *is_pending);

/* Returns a memfd whose size cannot change, or a negative errno value. Unless it `is_final`,
 * whoever has it can seal it further. */
int memfd_create_sized(const char *name, uint64_t size, bool is_final);
/* From now on it cannot be written, except through a mapping that exists. */
int memfd_seal_contents(int descriptor);
