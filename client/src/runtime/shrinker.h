/* The thread that runs the program's pressure callbacks, so that one which hangs stops nothing
 * else. */
#pragma once

#include <stdbool.h>

void *shrinker_run(void *unused);
/* See struct shim_setup. */
void shrinker_set_escort(void (*enter)(int device, bool is_to_free), void (*leave)(void));
