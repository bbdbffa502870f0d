/* What runs inside a simulated process, beside the library: the program, a GPU, and the parts of
 * libc that would reach outside. The linker binds the library's calls to these. */
#pragma once

/* Its inline functions would be in the way of those that are defined here. */
#undef _FORTIFY_SOURCE
#pragma GCC diagnostic ignored "-Wunused-parameter"

#include "tests/simulation/fiber.h"
#include "tests/simulation/world.h"

#define EXPORTED __attribute__((visibility("default")))

enum { KEYS_MAX = 4 };

struct guest_thread {
    int id, device;
    struct gpu_scope *scope; /* the innermost, or NULL */
    unsigned naps;           /* since it last waited for anything else */
    uint64_t wanted;         /* by the allocation that it is in */
    void *values[KEYS_MAX];
};
extern EXPORTED __thread struct guest_thread guest_thread;

static inline struct space *own_space(void) {
    return &world.running->space;
}

/* threads.c: makes the calling fiber a thread. */
void guest_run_thread(void *(*run)(void *), void *argument);

/* system.c: the two halves of exit(). */
void guest_run_exit_handlers(void);
void guest_run_destructors(void);
