/* What a memory needs without any request: headroom, limits, and the daemon's context. */
#pragma once

#include "daemon/broker/core/books.h"

void headroom_keep(struct memory *memory);
void context_keep(struct memory *memory);
void context_make(struct memory *memory);
/* `limited` may be broker_gpus(). */
void limits_enforce(struct memory *limited);
