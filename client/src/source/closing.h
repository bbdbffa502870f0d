/* Closing the mappings that are queued for it, and telling the daemon. */
#pragma once

#include "client/src/backing/mapping.h"

/* Closes what is queued of that memory, or with NULL of any. Returns false if a capture, a failure
 * or another thread's close that has stalled holds some of it back. */
bool mappings_close_queued(const struct memory *memory);
/* Leaves what is queued to the closer, and waits for that only briefly. */
void mappings_await_closed(void);
/* Forgets one of the local transport that is not open, and tells the daemon. */
void mapping_discard(struct mapping *mapping);
/* Counts a failure to close. Its cause may pass, as an unannounced capture does, or last. */
bool close_may_be_retried(unsigned *failures, uint64_t size);
