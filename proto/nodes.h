/* Showing the daemon that this process may open a GPU. */
#pragma once

#include "proto/wire.h"

/* Opens each device node that the welcome lists for the memory at `index`, and sends it, or else
 * why it does not open. Returns 0, -EACCES if one did not open, or -ECONNRESET if the socket is now
 * useless. */
int nodes_show(int socket, const Wire__Welcome *welcome, uint32_t index);
