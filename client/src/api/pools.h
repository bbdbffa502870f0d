/* The default pools, which are made on first use. */
#pragma once

#include "client/include/gpucache.h"
#include "common/error.h"

/* The default pool of the context that a call on the stream works in. */
int pool_of_call(gpucache_pool **pool, gpucache_stream handle, struct error *error);
