/* GPUCACHE_JOB: the jobs of gpucachectl run that a process is in, outermost first. */
#pragma once

#include "proto/wire.h"

#define JOBS_VARIABLE "GPUCACHE_JOB"
#define LIMITED_VARIABLE "GPUCACHE_JOB_LIMITED"

/* The words of the second, by Wire__Kind. */
extern const char *const kind_words[WIRE__KIND__KIND_PINNED + 1];

struct jobs {
    uint64_t numbers[WIRE_JOBS_MAX];
    size_t count;
    unsigned limited_kinds; /* a bit for each Wire__Kind in which one of them has a limit */
};

/* Ignores what is not a hexadecimal number of 64 bits, and numbers past the limit. */
struct jobs jobs_from_environment(void);
