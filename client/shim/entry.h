/* What each stub stands for, and a call on its way to the driver. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "client/shim/stubs.h"

/* The sections of calls.txt. */
enum call_class {
    CLASS_OTHER,
    CLASS_HARMLESS,
    CLASS_ENDING,
    CLASS_LAUNCH,
    CLASS_LOAD,
    CLASS_SUBMIT,
    CLASS_CAPTURE,
    CLASS_SHARING,
    CLASS_INTEROP,
    CLASS_MEMORY,
};

typedef CUresult (*driver_function)(PARAMETERS);
/* In truth it takes the call and then the call's own first arguments, which are all integers or
 * pointers, and returns a CUresult. */
typedef void (*hook_function)(void);

struct entry {
    _Atomic driver_function real; /* set last */
    _Atomic hook_function hook;   /* or NULL */
    _Atomic(enum call_class) class;
    atomic_bool is_per_thread, is_gated;
};

extern struct entry entries[STUB_COUNT];

struct call {
    const struct entry *entry;
    word words[WORD_COUNT];
    double reals[REAL_COUNT];
};

/* Makes the call as the program made it. */
CUresult call_driver(const struct call *call);

/* Fills the entry of a stub that has a name. Returns false if the driver lacks it. */
bool entry_bind(unsigned number);
