/* What the simulated CUDA offers a test beyond CUDA itself. It is found at run time, so
 * the same test binary also runs on the real runtime. See docs/internals/simulator.md. */
#pragma once

#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* What this process has made and not yet destroyed. */
struct cudasim_leaks {
    unsigned allocations; /* device, managed and pinned */
    unsigned imports;
    unsigned registrations;
    unsigned streams;
    unsigned events;
    unsigned graphs;                          /* executable ones included */
    unsigned handles, mappings, reservations; /* of VMM */
};

/* For `stall`: wait for this process's work on the current device instead of for a time. */
#define CUDASIM_STALL_SYNC (-1)

/* A `function` is a name such as "cudaMalloc" or "cuMemMap", or "any". A call of the driver and its
 * twin in the runtime are one function. An unknown name aborts, so
 * that a typing error cannot pass for a count of zero. None of these counts as a call or starts the
 * runtime. */
struct cudasim {
    /* Calls so far, failed ones included: by this process, and by all that share CUDASIM_DIR. */
    uint64_t (*calls)(const char *function);
    uint64_t (*node_calls)(const char *function);
    /* Bytes taken by all processes. `device` is a position in CUDASIM_DEVICES. */
    uint64_t (*bytes_in_use)(int device);
    /* Misuses so far, by all processes. */
    uint64_t (*violations)(void);
    /* Returns the sum of the counts. `leaks` may be NULL. */
    unsigned (*leaks)(struct cudasim_leaks *leaks);
    /* Makes this process's nth call from now (1 is the next) return `error` and do nothing; with
     * `onwards`, each later one too. An `error` of 0 takes that back. */
    void (*fail)(const char *function, unsigned nth, int error, bool onwards);
    /* Makes each call by this process wait first. 0 takes that back. */
    void (*stall)(const char *function, int ms);
    /* How many live processes have a context on the device, and whether this one does. A pid is
     * as the caller's PID namespace sees it. */
    unsigned (*contexts)(int device);
    bool (*has_context)(int device, pid_t pid);
    /* Whether a live process reached the MPS server at its first CUDA call. */
    bool (*is_mps_client)(pid_t pid);
    /* Like `calls`, but only the calling thread's. */
    uint64_t (*thread_calls)(const char *function);
    /* Makes the library's digest kernel blind to the last bit of each chunk. */
    void (*spoil_digests)(void);
};

/* NULL on the real runtime. */
static inline const struct cudasim *cudasim(void) {
    return (const struct cudasim *)dlsym(RTLD_DEFAULT, "cudasim_extras");
}
