/* A backend turns the broker's jobs into driver calls, on a worker thread. */
#pragma once

#include <stdbool.h>

#include "common/error.h"
#include "common/list.h"
#include "proto/wire.h"

/* A segment or an IPC event, as the driver knows it. */
struct resource {
    void *object;   /* a device pointer or an event */
    int descriptor; /* or -1 */
    uint8_t handle[WIRE_HANDLE_BYTES];
};

enum job_kind {
    JOB_ALLOCATE,
    JOB_FREE,
    JOB_MEASURE,
    JOB_CREATE_EVENT,
    JOB_QUERY_EVENT,
    JOB_DESTROY_EVENT,
};

#define FREE_BYTES_UNKNOWN UINT64_MAX

/* Belongs to the worker from submission to completion. A memory's jobs complete in order. */
struct job {
    struct list link;
    enum job_kind kind;
    uint64_t size;
    struct resource *resource;

    int result;          /* 0, -ENOMEM, -EAGAIN for an event that is not complete, or -EIO */
    const char *reason;  /* of a failure; static */
    uint64_t free_bytes; /* on the device, after the job */
};

struct device;

struct backend {
    const char *name;
    Wire__Kind kind;
    void (*run)(const struct device *device, struct job *job);
};

/* Something to allocate from. */
struct device {
    const struct backend *backend;
    int ordinal;
    char name[16];     /* "host", "cuda:0" */
    char product[256]; /* empty for host memory */
    uint8_t uuid[WIRE_UUID_BYTES];
    uint64_t total_bytes;
};

enum { DEVICES_MAX = 66 };

void memfd_find_device(struct device *device, bool is_pinned);

/* Returns how many GPUs it found, at most `room`, and says in `why_not` why others are missing.
 * It creates no context. */
unsigned ipc_find_devices(struct device *devices, unsigned room, struct error *why_not);

/* Returns a memfd whose size cannot change, or a negative errno value. */
int memfd_create_sealed(const char *name, uint64_t size);
