/* The thread that answers reclaims and lets idle segments decay while the application sleeps or
 * computes. It may call CUDA, but never waits for a kernel. */
#pragma once

void *keeper_run(void *unused);
/* A pool has a new segment, so there is something to decay. */
void keeper_start_ticking(void);
/* At exit: has idle segments released, and our threads kept out of CUDA. The wait is bounded. */
void keeper_finish(void);
