/* The shim's dlopen() and dlmopen(). Whoever opens the driver by another name than its SONAME, such
 * as a path, gets the shim as well, and so passes the hooks and the gate. */
#pragma once

#include <stdbool.h>

/* Whether the program's calls come here. They do not if the shim was loaded after libc. */
bool loader_is_watched(void);
