/* Giving back what the process holds and does not use. No lock may be held. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* For the library's thread: see struct shim_setup. */
void tend(int device, uint64_t wanted);
/* All of it, for a call that has run out; of every device with -1. Returns whether there was any.
 */
bool give_back(int device);
/* Settles for the contexts that have ended, and returns whether there were any. */
bool end_lost_blocks(void);
