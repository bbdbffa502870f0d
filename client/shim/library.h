/* Loading libgpucache, which a process that never uses a GPU does without. */
#pragma once

#include "client/src/api/shim.h"

enum shim_mode { SHIM_OFF, SHIM_COUNT, SHIM_CACHE, SHIM_SWAP };

/* By GPUCACHE_SHIM, as it is at the first call or else as it was when the process began. */
enum shim_mode shim_mode(void);
/* NULL if the shim is off, or after a warning. */
const struct shim_interface *library_load(void);
