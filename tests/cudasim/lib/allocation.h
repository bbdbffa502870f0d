/* Allocating, registering, exporting and importing memory. */
#pragma once

/* Drops all that belongs to this process's context on the device. VMM memory does not. */
void allocations_reset(int device);
