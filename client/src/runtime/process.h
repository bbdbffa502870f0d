/* The library's part in the life of the process: start, fork and exit. */
#pragma once

#include <stdbool.h>

#include "common/error.h"

/* Every public function but a hit begins with it. */
void process_init(void);
/* Whether that has succeeded. Returns 0 or -ENOMEM. */
int process_check(struct error *error);
/* Registers the exit handler. Handlers run last in, first out, and ours must run before CUDA's, so
 * it is registered again once CUDA has started. */
void process_watch_exit(bool cuda_has_started, bool has_stats_to_print);
