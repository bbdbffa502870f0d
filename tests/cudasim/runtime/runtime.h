/* The runtime, on top of whichever libcuda.so.1 the loader finds. */
#pragma once

#include "tests/cudasim/calls.h"

#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

#define AS_MEMBER(name, version, suffix, counter) PFN_##name##_v##version name##_;
extern struct driver { DRIVER_CALLS_OF_RUNTIME(AS_MEMBER) } drivers[2];

/* Set for the length of a _ptsz or _ptds call, which uses the driver's forms of that kind. */
extern _Thread_local bool is_per_thread;
#define DRIVER(name) (drivers[is_per_thread].name##_)

enum needs { NEEDS_DRIVER, NEEDS_CONTEXT };

/* For a call that is one call of the driver, which counts it. */
#define FORWARD(needs, name, ...)                                                                  \
    const cudaError_t entry_error = runtime_enter(needs);                                          \
    return runtime_leave(entry_error ? entry_error                                                 \
                                     : (cudaError_t)drivers[is_per_thread].name##_(__VA_ARGS__))

/* For any other. It counts under its own name, and the driver's calls in `work` do not. */
#define COMPOSE(name, needs, work)                                                                 \
    const cudaError_t entry_error = runtime_enter_as(FUNCTION_##name, needs);                      \
    return runtime_leave(entry_error ? entry_error : (cudaError_t)(work))

cudaError_t runtime_enter(enum needs needs);
cudaError_t runtime_enter_as(enum function function, enum needs needs);
cudaError_t runtime_leave(cudaError_t error);
void runtime_set_quiet(bool is_quiet);
/* A symbol of the driver's library, which this loads but does not start. */
void *runtime_find_symbol(const char *name);

/* device.c. Makes sure that a live context is current, by default device 0's primary one. */
cudaError_t device_bind(void);
/* At exit. */
void devices_release(void);
