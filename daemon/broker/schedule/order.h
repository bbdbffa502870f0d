/* The order of service: by priority, and then by age. Each level of priority counts as having
 * waited `priority_step_ms` longer, so a low one is ahead of all that come late enough, and the
 * order of two requests never changes. */
#pragma once

#include "daemon/broker/core/books.h"

/* Gives a request that has just arrived its place in the queue. */
void order_insert(struct waiter *waiter);
