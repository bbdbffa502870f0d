/* The threads' cache entries are all dropped at once, by changing this number, whenever what they
 * assume may have changed. */
#pragma once

#include <stdint.h>

extern _Atomic uint64_t tcache_generation __attribute__((visibility("hidden")));
void tcache_invalidate(void);
