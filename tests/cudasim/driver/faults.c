#include "faults.h"

#include "context.h"
#include "queue.h"
#include "settings.h"
#include "tests/cudasim/cudasim.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct fault {
    cudaError_t error;
    uint64_t calls_to_spare;
    bool onwards;
    bool must_tell; /* which call fails first */
    int stall_ms;
} faults[FUNCTION_COUNT];

void faults_set_error(enum function function, uint64_t nth, cudaError_t error, bool onwards) {
    if (error && nth == 0)
        fatal("calls to fail are counted from 1");
    faults[function].error = error;
    faults[function].calls_to_spare = nth - 1;
    faults[function].onwards = onwards;
}

void faults_set_stall(enum function function, int ms) {
    faults[function].stall_ms = ms;
}

static bool read_error(char *item) {
    const char *name = strsep(&item, ":");
    char *nth = strsep(&item, ":");
    if (!item || !*nth)
        fatal("CUDASIM_FAIL: write FUNCTION:N:CODE or FUNCTION:N+:CODE");
    char *last = nth + strlen(nth) - 1;
    const bool onwards = *last == '+';
    if (onwards)
        *last = '\0';
    faults_set_error(function_named(name), settings_number("CUDASIM_FAIL", nth),
                     (cudaError_t)settings_number("CUDASIM_FAIL", item), onwards);
    faults[FUNCTION_ANY].must_tell |= function_named(name) == FUNCTION_ANY;
    return true;
}

static bool read_stall(char *item) {
    const char *name = strsep(&item, ":");
    if (!item)
        fatal("CUDASIM_STALL: write FUNCTION:MS or FUNCTION:sync");
    const bool sync = strcmp(item, "sync") == 0;
    faults_set_stall(function_named(name),
                     sync ? CUDASIM_STALL_SYNC : (int)settings_number("CUDASIM_STALL", item));
    return true;
}

void faults_read(void) {
    memset(faults, 0, sizeof faults);
    settings_each(getenv("CUDASIM_FAIL"), read_error);
    settings_each(getenv("CUDASIM_STALL"), read_stall);
}

/* By number, because older toolkits lack some of the names. */
static bool is_sticky(int code) {
    return code == 226 || code == 700 || code == 702 || code == 710 ||
           (code >= 714 && code <= 719) || code == 721 || code == 810 || code == 911;
}

static cudaError_t apply(struct fault *fault) {
    if (fault->stall_ms == CUDASIM_STALL_SYNC)
        queue_wait_context(context_current());
    else if (fault->stall_ms > 0)
        api_sleep_us((uint64_t)fault->stall_ms * 1000);

    const cudaError_t error = fault->error;
    if (!error)
        return cudaSuccess;
    if (fault->calls_to_spare > 0) {
        fault->calls_to_spare--;
        return cudaSuccess;
    }
    if (fault->must_tell)
        fprintf(stderr, "cudasim: failing %s\n", api_name());
    fault->must_tell = false;
    if (!fault->onwards)
        fault->error = cudaSuccess;
    if (is_sticky((int)error))
        queue_fail(error);
    return error;
}

cudaError_t faults_apply(enum function function) {
    const cudaError_t named = apply(&faults[function]);
    const cudaError_t any = apply(&faults[FUNCTION_ANY]);
    return named ? named : any;
}
