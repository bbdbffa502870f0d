/* The thread that answers reclaims and lets idle segments decay while the application sleeps or
 * computes. It may call CUDA, but never waits for a kernel. */
#pragma once

#include <stdint.h>

void *sweeper_run(void *unused);
/* At exit: has idle segments released, and our threads kept out of CUDA. The wait is bounded. */
void sweeper_finish(void);
