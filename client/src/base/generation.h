/* The threads' routes are all dropped at once, by changing this number, whenever what they assume
 * may have changed. */
#pragma once

#include <stdint.h>

extern _Atomic uint64_t route_generation __attribute__((visibility("hidden")));
void routes_invalidate(void);
