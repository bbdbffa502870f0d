/* Finding a block when the asker's own free blocks have none. In order of cost:
 *
 *   1. blocks that other streams have finished with;
 *   2. idle segments of other arenas;
 *   3. new memory, from what is free or that other processes have idle;
 *   4. a wait for other streams, which comes before 3 beyond max_fenced_bytes;
 *   5. new memory in place of what the process itself has idle;
 *   6. any free range of the pool, against the placement rules;
 *   7. a wait for the process's own kernels, however long, if they hold up enough memory;
 *   8. a wait for other processes.
 *
 * No arena's lock is held during a CUDA call or a message. */
#pragma once

#include "client/src/pool/grow.h"

/* Finds the request a block, by any means. */
int pool_place(struct placement *placement, struct error *error);
