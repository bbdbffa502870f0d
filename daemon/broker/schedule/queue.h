/* The queue of requests for memory. A request must first be allowed, by its limits and by others'
 * reservations. Then it tries, in order and taking no more than it needs: the cache, the driver,
 * freeing cached segments, pending segments, reclaim, evictable buffers, and waiting.
 *
 * Nothing is labelled as set aside. Each pass walks the queue from the oldest request and adds up
 * what those ahead are counting on; a request may use only what is left beyond that. */
#pragma once

#include "daemon/broker/core/books.h"

void queue_serve(struct memory *memory);
