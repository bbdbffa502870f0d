/* GPUCACHE_JOB: the jobs of gpucachectl run that a process is in, outermost first. */
#pragma once

#include "proto/wire.h"

#define JOBS_VARIABLE "GPUCACHE_JOB"

struct jobs {
    uint64_t numbers[WIRE_JOBS_MAX];
    size_t count;
};

/* Ignores what is not a hexadecimal number of 64 bits, and numbers past the limit. */
struct jobs jobs_from_environment(void);
