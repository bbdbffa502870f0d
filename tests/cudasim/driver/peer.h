/* Which devices' kernels reach which other devices' memory. */
#pragma once

#include "region.h"

/* Between any two devices, or between none. */
bool peer_path_exists(void);
/* Whether allocated or imported memory is in the device's address space. */
bool peer_maps(int device, const struct region *region);
/* Disables access from the device and to it. */
void peers_reset(int device);
