/* The library and guest/ are linked into one module. Each worker's place has a copy of it, so that
 * each process has its own global variables. */
#pragma once

#include <stddef.h>

enum { MODULE_LOCALS_BYTES_MAX = 256, MODULE_HEAP_BYTES = 256 << 20 };

struct module {
    void (*main)(void *unused);
    void (**destructors)(void);
    size_t destructor_count;
    /* Its variables, global and thread-local, and their first values. */
    char *globals, *first_globals, *locals;
    const char *first_locals;
    size_t globals_bytes, locals_bytes;
    /* Always at the same address, since the library's hash tables are ordered by pointers. */
    char *heap;
};

/* The place's copy, as if it had just been loaded. */
const struct module *module_reset(unsigned place);
