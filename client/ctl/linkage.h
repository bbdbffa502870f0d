/* How a program gets its CUDA runtime, read from its ELF file. */
#pragma once

#include <stdbool.h>

struct linkage {
    bool is_static;  /* it has a copy of the runtime inside */
    unsigned shared; /* the N of the libcudart.so.N that it names, or 0 */
};

/* Finds `command` as execvp() does. All zeros for a script, or a file that cannot be read. */
struct linkage linkage_of(const char *command);
