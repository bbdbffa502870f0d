/* Telling the debug log, the trace and the caller's callback of each allocation and free. */
#pragma once

#include "client/src/diagnostics/observation.h"

/* Comes before the block can be reused, so that a trace has its rows in a possible order. */
void observe_in_order(gpucache_pool *pool, const struct observation *observation);
void observe_afterwards(gpucache_pool *pool, const struct observation *observation);
/* Ends the live blocks in the trace, which later pools continue, and writes it out. */
void observe_close(gpucache_pool *pool);
