/* Events, within a process and between processes. */
#pragma once

#include <cuda.h>

void events_reset(CUcontext context);
unsigned events_alive(void);
