/* Pages are the process's own memory, which the daemon only counts: they need no descriptor, and
 * cost far less to make than to export. */
#pragma once

#include "client/src/source/request.h"

/* Maps all that have come for the request: `first`, and those on its queue_link. Or it discards
 * them all, and returns -ENOMEM or -EIO. */
int pages_open(const struct lease_request *request, struct mapping *first, struct error *error);
