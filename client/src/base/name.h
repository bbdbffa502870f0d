/* What people call this process. */
#pragma once

#include <stdbool.h>

struct process_name {
    char text[64];
};
/* GPUCACHE_CLIENT_NAME, or else the program's name, with Python's script; then the rank. */
struct process_name process_name(void);

/* Its place in a parallel job, from its launcher's variables. */
struct rank {
    const char *launcher; /* NULL if it has none */
    const char *rank, *size;
};
struct rank process_rank(void);
/* Whether the job has several. */
bool process_has_ranks(void);
