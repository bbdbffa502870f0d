/* The pass over a memory's requests, in their order of service.
 *
 * Nothing is labelled as set aside. Each pass adds up what those ahead are counting on, and a
 * request may use only what is left beyond that. One that is blocked rests until something that
 * could help it has happened, so a long queue costs the others little. */
#pragma once

#include "daemon/broker/core/books.h"

void queue_serve(struct memory *memory);
