/* Finds requests that wait for each other's live memory, and ends as few as it takes.
 *
 * Suppose that every client that does not wait will free all that it has. A request that would fit
 * then is not stuck, and nor is a client with only such requests, which may set others free in
 * turn. What remains at the end is a deadlock. Whoever waits for a stuck writer's buffer is stuck
 * too. */
#pragma once

#include "daemon/broker/core/books.h"

void deadlock_check(struct broker *broker);
