/* Dense contents for tests of sleep, in which every byte counts and no two places are alike. */
#pragma once

#include "tests/api/device.h"

/* A `seed` of 0 means zeros. Both wait, and need the device to be able to reach the block. */
void write_contents(void *block, size_t size, uint64_t seed);
bool has_contents(const void *block, size_t size, uint64_t seed);
/* On the simulator's first GPU, by all processes. */
uint64_t device_bytes(void);
