/* Allocating, registering, exporting and importing memory. */
#pragma once

/* Drops all that this process holds on the device. */
void allocations_reset(int device);
