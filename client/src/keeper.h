/* The thread that answers reclaims and lets idle segments decay while the application sleeps or
 * computes. It may call CUDA, but never waits for a kernel. */
#pragma once

#include <stdint.h>

void *keeper_run(void *unused);
/* Has it look for old idle segments no later than this. */
void keeper_tick_by(uint64_t time_ms);
/* At exit: has idle segments released, and our threads kept out of CUDA. The wait is bounded. */
void keeper_finish(void);
