/* The words of a failure: which device, which rank of a job, and what the process uses. */
#pragma once

#include <stdint.h>

#include "client/include/gpucache.h"
#include "common/error.h"

/* Completes the text of a failed allocation. */
int failure_explain(gpucache_pool *pool, int code, uint64_t requested, const char *label,
                    struct error *error);
/* After a GPU fault every call fails, and only the first failure names the cause. */
int failure_keep_first(gpucache_pool *pool, struct error *error);
