/* What the shim does on the thread of the program's pressure callbacks. These free memory at a
 * moment that the program has not chosen, and often under a lock that its other threads need. */
#pragma once

#include "client/shim/block.h"

/* See struct shim_setup. */
void callback_enter(int device, bool is_to_free);
void callback_leave(void);
bool is_in_callback(void);

/* These do nothing on other threads. The first returns whether it has taken the block. */
bool callback_defer_free(struct block *block);
void callback_before_unmap(void);
