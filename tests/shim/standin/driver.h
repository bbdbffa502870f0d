/* A libcuda.so.1 that has every entry point of the toolkit, and only notes how each is called. It
 * answers lookups, its version and cuInit, and refuses all else with STANDIN_RESULT. */
#pragma once

#include <stdbool.h>

#include "client/shim/stubs.h"

#define STANDIN_RESULT CUDA_ERROR_NOT_SUPPORTED
/* A call of a later driver. It can be looked up, and is exported. */
#define STANDIN_NEW_NAME "cuNotYetInvented"

enum { STANDIN_LOOKUPS_MAX = 8192 };

struct standin_call {
    word words[WORD_COUNT];
    double reals[REAL_COUNT];
};

struct standin_lookup {
    char name[64];
    int version;
    cuuint64_t flags;
};

struct standin {
    char (*functions)[STUB_BYTES];
    struct standin_call last[STUB_COUNT]; /* of each function */
    unsigned calls, calls_past_shim;
    void *behind;          /* the driver that STANDIN_BEHIND names, which then answers lookups */
    void (*on_call)(void); /* or NULL */
    bool succeeds;         /* in place of refusing */
    unsigned lookup_count;
    struct standin_lookup lookups[STANDIN_LOOKUPS_MAX];
};
