#include "api.h"

#include "allocation.h"
#include "capture.h"
#include "context.h"
#include "device.h"
#include "faults.h"
#include "settings.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

_Static_assert((int)FUNCTION_COUNT <= (int)NODE_COUNTERS, "each function has a shared counter");

#define AS_NAME(name) "cuda" #name,
#define AS_DRIVER_NAME(name) #name,
static const char *const names[FUNCTION_COUNT] = {"any", FUNCTIONS(AS_NAME)
                                                             DRIVER_FUNCTIONS(AS_DRIVER_NAME)};

pthread_mutex_t sim_lock = PTHREAD_MUTEX_INITIALIZER;
_Thread_local bool in_host_function;
cudaError_t sticky_error;

static _Thread_local enum function current_function;
static _Thread_local cudaError_t last_error;
static uint64_t calls[FUNCTION_COUNT];
static bool joined, initialized, unloading, forked;

const char *api_name(void) {
    return names[current_function];
}

enum function function_named(const char *name) {
    for (enum function f = 0; f < FUNCTION_COUNT; f++)
        if (strcmp(names[f], name) == 0)
            return f;
    fatal("no function is named \"%s\"", name);
}

uint64_t api_calls(enum function function) {
    return calls[function];
}

void api_sleep_us(uint64_t us) {
    struct timespec left = {(time_t)(us / 1000000), (long)(us % 1000000 * 1000)};
    pthread_mutex_unlock(&sim_lock);
    while (nanosleep(&left, &left) < 0 && errno == EINTR) {
    }
    pthread_mutex_lock(&sim_lock);
}

static void lock(void) {
    pthread_mutex_lock(&sim_lock);
}

static void unlock(void) {
    pthread_mutex_unlock(&sim_lock);
}

/* A parent that has used only the extras leaves its child free to start as a new process. */
static void enter_child(void) {
    forked = initialized;
    joined = initialized;
    unlock();
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(lock, unlock, enter_child);
}

/* The runtime releases the primary contexts. A forked child has none of its own. */
static void begin_unloading(void) {
    lock();
    unloading = true;
    if (!forked) {
        queue_abort(cudaErrorCudartUnloading);
        allocations_abandon();
        for (int device = 0; device_exists(device); device++)
            if (context_exists(device))
                context_drop(device);
    }
    unlock();
}

void sim_start(void) {
    if (joined)
        return;
    joined = true;
    settings_read();
    faults_read();
    node_open();
}

static void count(enum function function) {
    sim_start();
    current_function = function;
    calls[function]++;
    calls[FUNCTION_ANY]++;
    ++*node_counter(function);
    ++*node_counter(FUNCTION_ANY);
}

/* The errors that no call escapes and no reading clears. */
static cudaError_t runtime_state(void) {
    if (forked)
        return cudaErrorInitializationError;
    if (unloading)
        return cudaErrorCudartUnloading;
    if (!settings.has_driver)
        return cudaErrorInsufficientDriver;
    return settings.visible_count ? cudaSuccess : cudaErrorNoDevice;
}

static cudaError_t check_captures(enum needs needs) {
    return needs >= (settings.is_strict ? NEEDS_NO_CAPTURE_IF_STRICT : NEEDS_NO_CAPTURE)
               ? capture_check_unsafe_call()
               : cudaSuccess;
}

cudaError_t api_enter(enum function function, enum needs needs) {
    lock();
    count(function);
    if (!initialized) {
        initialized = true;
        /* As in the real runtime, exit handlers from before the first call run too late. */
        atexit(begin_unloading);
        context_join_mps();
    }
    cudaError_t error = runtime_state();
    if (error)
        return error;
    if (in_host_function)
        return MISUSE(cudaErrorNotPermitted, "called from a host function");
    error = faults_apply(function);
    if (!error && needs >= NEEDS_CONTEXT)
        error = sticky_error ? sticky_error : device_bind(device_current());
    return error ? error : check_captures(needs);
}

cudaError_t api_leave(cudaError_t error) {
    unlock();
    if (error && error != cudaErrorNotReady)
        last_error = error;
    return error;
}

cudaError_t api_enter_driver(enum function function, enum needs needs) {
    cudaError_t error = api_enter(function, NEEDS_DRIVER);
    if (!error && needs >= NEEDS_CONTEXT)
        error = sticky_error;
    return error ? error : check_captures(needs);
}

CUresult api_leave_driver(cudaError_t error) {
    unlock();
    return (CUresult)error;
}

static cudaError_t read_last_error(enum function function) {
    lock();
    count(function);
    cudaError_t error = runtime_state();
    if (!error)
        error = sticky_error ? sticky_error : last_error;
    unlock();
    return error;
}

cudaError_t cudaPeekAtLastError(void) {
    return read_last_error(FUNCTION_PeekAtLastError);
}

cudaError_t cudaGetLastError(void) {
    const cudaError_t error = read_last_error(FUNCTION_GetLastError);
    last_error = cudaSuccess;
    return error;
}
