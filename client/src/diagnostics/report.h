/* What a pool prints: statistics, live blocks and settings. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "client/include/gpucache.h"
#include "common/error.h"

struct printer {
    gpucache_pool *pool;
    FILE *out; /* or NULL for stderr */
    struct gpucache_print how;
    int failure; /* an errno value */
};

/* These two return 0 or -ENOMEM. */
int print_stats(struct printer *printer, struct error *error);
int print_blocks(struct printer *printer, bool as_leaks, struct error *error);
void print_settings(struct printer *printer);

/* Counts an allocation that needed a new segment, for "+N new". */
void report_count_new(gpucache_pool *pool, uint64_t size);
void report_forget_news(gpucache_pool *pool);
/* What the options ask for at close; at exit, only the statistics. */
void report_at_end(gpucache_pool *pool, bool is_closing);
