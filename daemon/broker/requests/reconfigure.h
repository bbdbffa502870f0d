/* A memory's settings, and changing them and the limits while clients hold memory. */
#pragma once

#include "daemon/broker/core/books.h"

void memory_configure(struct memory *memory, const struct options *options);
void capacity_enforce(struct memory *memory);
