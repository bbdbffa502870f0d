/* Giving up what has been idle too long. */
#pragma once

#include <stdint.h>

/* Returns when to call it again, or TIME_NEVER. */
uint64_t pools_decay(uint64_t now_ms);
