/* The default pools, which are made on first use. */
#pragma once

#include "client/include/gpucache.h"
#include "common/error.h"

int pool_of_current_device(gpucache_pool **pool, struct error *error);
