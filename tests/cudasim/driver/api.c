#include "api.h"

#include "capture.h"
#include "context.h"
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
static _Thread_local bool is_quiet;
static _Thread_local uint64_t thread_calls[FUNCTION_COUNT];
static uint64_t calls[FUNCTION_COUNT];
static bool joined, initialized, unloading, forked;

const char *api_name(void) {
    return names[current_function];
}

enum function function_named(const char *name) {
    for (enum function f = 0; f < FUNCTION_COUNT; f++)
        if (strcmp(names[f], name) == 0)
            return f;
#define AS_TWIN(call, version, suffix, counter) {#call, FUNCTION_##counter},
    static const struct {
        const char *name;
        enum function counter;
    } twins[] = {DRIVER_CALLS(AS_TWIN)};
    for (size_t i = 0; i < sizeof twins / sizeof *twins; i++)
        if (strcmp(twins[i].name, name) == 0)
            return twins[i].counter;
    fatal("no function is named \"%s\"", name);
}

uint64_t api_calls(enum function function) {
    return calls[function];
}

uint64_t api_thread_calls(enum function function) {
    return thread_calls[function];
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

/* The driver ends the contexts that are left. A forked child has none of its own. */
static void begin_unloading(void) {
    lock();
    unloading = true;
    if (!forked)
        contexts_abandon();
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
    current_function = function;
    calls[function]++;
    calls[FUNCTION_ANY]++;
    thread_calls[function]++;
    thread_calls[FUNCTION_ANY]++;
    ++*node_counter(function);
    ++*node_counter(FUNCTION_ANY);
}

/* The errors that no call escapes. */
static cudaError_t driver_state(void) {
    if (forked || !initialized)
        return cudaErrorInitializationError;
    if (unloading)
        return cudaErrorCudartUnloading;
    if (!settings.has_driver)
        return cudaErrorStubLibrary;
    if (!settings.is_ready)
        return cudaErrorSystemNotReady;
    return settings.visible_count ? cudaSuccess : cudaErrorNoDevice;
}

static cudaError_t check_captures(enum needs needs) {
    return needs >= (settings.is_strict ? NEEDS_NO_CAPTURE_IF_STRICT : NEEDS_NO_CAPTURE)
               ? capture_check_unsafe_call()
               : cudaSuccess;
}

cudaError_t api_enter(enum function function, enum needs needs, bool uses_context) {
    lock();
    sim_start();
    if (!is_quiet)
        count(function);
    if (function == FUNCTION_cuInit && !initialized) {
        initialized = true;
        /* Exit handlers from before the first call run too late. */
        atexit(begin_unloading);
        context_join_mps();
    }
    cudaError_t error = driver_state();
    if (error)
        return error;
    if (in_host_function && !is_quiet)
        return MISUSE(cudaErrorNotPermitted, "called from a host function");
    /* A call that stalls has begun, so it belongs to the context that it found. */
    const uint64_t found = context_current() ? context_current()->id : 0;
    if (!is_quiet)
        error = faults_apply(function);
    if (!error && needs >= NEEDS_CONTEXT)
        error = sticky_error;
    if (!error && needs >= NEEDS_CONTEXT && uses_context)
        error = context_check_current(found);
    return error ? error : check_captures(needs);
}

CUresult api_leave(cudaError_t error) {
    unlock();
    return (CUresult)error;
}

CUresult cuInit(unsigned Flags) {
    API(cuInit, NEEDS_DRIVER, Flags ? cudaErrorInvalidValue : cudaSuccess);
}

static CUresult count_for_runtime(enum function function, bool may_fail) {
    if (may_fail)
        return api_leave(api_enter(function, NEEDS_DRIVER, false));
    lock();
    sim_start();
    count(function);
    return api_leave(cudaSuccess);
}

static void set_quiet(bool quiet) {
    is_quiet = quiet;
}

const struct cudasim_tally cudasim_tally = {count_for_runtime, set_quiet};
