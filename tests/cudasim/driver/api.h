/* What each entry point does before and after its own work. One lock guards all of a process's
 * simulated state; it is held from api_enter() to api_leave(), except while waiting. */
#pragma once

#include "node.h"
#include "tests/cudasim/calls.h"

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <pthread.h>

/* Declares and begins a form of a call that cuda.h may hide, or lack, by the toolkit's version. */
#define FORM(symbol, parameters)                                                                   \
    CUresult form_##symbol parameters __asm__(#symbol);                                            \
    CUresult form_##symbol parameters

/* Each level includes the one before. */
enum needs {
    NEEDS_DRIVER,
    NEEDS_CONTEXT,              /* a live one must be current; reports sticky errors */
    NEEDS_NO_CAPTURE_IF_STRICT, /* the next level, but for a call that a GPU lets pass */
    NEEDS_NO_CAPTURE, /* is unsafe while a stream captures, unless the thread is relaxed */
};

/* The driver's codes have the numbers of the runtime's, and the work is written in those. */
#define API(name, needs, work)                                                                     \
    cudaError_t api_error = api_enter(FUNCTION_##name, needs, true);                               \
    return api_leave(api_error ? api_error : (work))

/* For a call that works whatever context is current, and with none. */
#define CONTEXT_FREE_API(name, needs, work)                                                        \
    cudaError_t api_error = api_enter(FUNCTION_##name, needs, false);                              \
    return api_leave(api_error ? api_error : (work))

cudaError_t api_enter(enum function function, enum needs needs, bool uses_context);
CUresult api_leave(cudaError_t error);

/* Stores a result, unless `out` is NULL. */
#define GIVE(out, value)                                                                           \
    ((cudaError_t)((out) ? (*(out) = (value), cudaSuccess) : cudaErrorInvalidValue))

extern pthread_mutex_t sim_lock;
extern _Thread_local bool in_host_function;
/* Once set, every call that needs a context fails with it, and queued work is dropped. */
extern cudaError_t sticky_error;

/* Reads the environment and joins the node, once. */
void sim_start(void);
/* The name of the call that this thread is in. */
const char *api_name(void);
enum function function_named(const char *name);
uint64_t api_calls(enum function function);
uint64_t api_thread_calls(enum function function);
/* Lets other threads in meanwhile. */
void api_sleep_us(uint64_t us);

/* Records a violation by the current call, and gives the error to return. */
#define MISUSE(error, what) (violation("%s: %s", api_name(), what), (error))
