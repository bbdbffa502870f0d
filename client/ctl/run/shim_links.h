/* The folder of links through which a command loads the shim, and the shim the real driver. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "common/error.h"

/* For the forwarders in the folder `home`. It is made once for each user, installation and driver,
 * and then stays, since a job's processes may outlive gpucachectl. Returns 0, -ENODEV if there is
 * no driver, or another negative errno value. It is not `lasting` among temporary files. */
int shim_links_make(char folder[PATH_MAX], bool *is_lasting, const char *home, struct error *error);
