/* The answer to the daemon's survey: live bytes by label.
 *
 * A hit counts nothing for it. The sweeper walks each arena's table instead, and holds the lock for
 * only a few buckets at a time, so the sums are of no single instant. */
#pragma once

#include <stdint.h>

/* Answers the daemon's survey. No lock may be held. */
void labels_send(uint64_t session, uint64_t id);
