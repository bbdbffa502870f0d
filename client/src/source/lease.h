/* Leasing a segment from the daemon, by the best transport that works. */
#pragma once

#include "client/src/remote/session.h"
#include "client/src/source/request.h"

/* Returns 0 or -ENODEV. */
int transport_choose(const struct memory *memory, enum transport option, const struct terms *terms,
                     Wire__Transport *chosen, struct error *error);
/* Also returns -ENOTCONN if no daemon serves the memory, and -ECONNRESET if it was lost meanwhile.
 */
int lease_segment(const struct lease_request *request, struct mapping **mapping,
                  struct error *error);
