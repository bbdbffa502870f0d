/* The simulated GPU: this process's unfinished operations, and the threads that finish them. */
#pragma once

#include "api.h"
#include "client/src/gpu/digest.h"
#include "tests/gpu/kernel_arguments.h"

enum use { USE_NONE, USE_READ, USE_WRITE, USE_ATOMIC };
enum { WORK_SPANS = 4, ELEMENT_BYTES_MAX = 16 };

/* A range that an operation uses. hazard_admit() fills in the fields after `use`. */
struct span {
    const char *address;
    size_t size;
    enum use use;
    bool may_be_pageable;
    char *bytes;
    bool is_registered;
    struct ref allocation;
    struct ref *accesses; /* one for each allocation that it touches */
    size_t access_count;
};

/* What an operation does. It is plain data, so that a graph can keep and repeat it. */
struct work {
    const char *name;
    /* Runs without the lock, and again later if it returns false. NULL for a mere marker. */
    bool (*run)(const struct work *work, uint64_t elapsed_us);
    struct span spans[WORK_SPANS];
    bool is_host_function;
    bool awaits_peer;
    union {
        struct kernel_arguments kernel;
        struct {
            cudaHostFn_t function;
            void *argument;
        } host;
        struct {
            struct ref ref;
            uint64_t serial;
            uint32_t recorder;
        } event;
        struct {
            char bytes[ELEMENT_BYTES_MAX];
            size_t size;
        } element;
        struct digest_key digest_key;
        uint64_t value;
    };
};

struct op {
    struct work work;
    CUcontext context;
    int device;
    bool is_legacy;      /* is on the legacy stream */
    bool is_blocking;    /* is on a stream that the legacy stream waits for */
    bool is_behind_peer; /* follows a wait for another process */
    bool is_done;
    bool is_dropped;  /* its context has ended */
    bool is_ancestor; /* scratch, for hazard_admit() */
    uint64_t serial, due_us, started_us;
    struct op **after;
    size_t after_count;
    unsigned references;
    struct op *previous, *next;
};

/* Make one, name what it follows, then submit it, which hands it to the queue. */
struct op *op_new(const struct work *work, CUcontext context);
void op_follow(struct op *op, struct op *earlier);
void op_submit(struct op *op);
/* Points *slot at `op`, which may be NULL, and keeps it alive while it is there. */
void op_keep(struct op **slot, struct op *op);

static inline bool op_is_pending(const struct op *op) {
    return op && !op->is_done;
}

/* The unfinished operations are linked in the order of submission. */
struct op *queue_newest(void);
/* Submits a marker that follows all of the context's unfinished operations. */
struct op *queue_join_context(CUcontext context);
/* These let other threads in while they wait. */
void queue_wait(struct op *op);
void queue_wait_context(CUcontext context);
void queue_wait_device(int device);
/* Raises a sticky error. */
void queue_fail(cudaError_t error);
/* Returns once no operation of the context will touch memory again, or claims any. */
void queue_drop(CUcontext context);
