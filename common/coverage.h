/* Whether gpucache counts a process's GPU memory, as far as /proc shows. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* NULL if it does, if the process has no CUDA context, or if it cannot be seen; otherwise why not,
 * and after "; " the fix. A `pid` of 0 means this process. One that is not known to be in a job is
 * judged only if it has the shim. */
const char *coverage_gap(pid_t pid, bool is_in_job);
