/* Getting a segment: a lease from the daemon, or with no daemon the driver's own allocation. */
#pragma once

#include "client/src/source/request.h"

/* Starts the background threads, and connects if the options say so. */
int source_open(struct memory *memory, const struct options *options, struct error *error);
/* Of several pages it gives the first. */
int source_obtain(struct lease_request *request, struct mapping **mapping, struct error *error);
