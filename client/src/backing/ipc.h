/* Other GPUs' access to segments that came by cudaIpc. */
#pragma once

#include "client/src/backing/mapping.h"

/* Lets the devices in use reach a new one. */
void mapping_open_on_peers(struct mapping *mapping);
/* Lets each of `devices` reach the segments that came by cudaIpc. */
void mappings_open_on_peers(uint64_t devices);
