/* A look for idle memory visits every client, so requests with the same obstacle share theirs. */
#pragma once

#include "daemon/broker/schedule/turn.h"

/* Of a request that has begun to rest. */
void look_note(const struct turn *turn);
/* How much more than the waiter another has found since; UINT64_MAX if none has looked so lately.
 */
uint64_t look_gain(const struct waiter *waiter, uint64_t age_ms);
