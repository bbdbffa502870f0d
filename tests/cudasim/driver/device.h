/* Devices, and what they can do. */
#pragma once

#include "api.h"

enum { COMPUTE_MAJOR = 7, COMPUTE_MINOR = 5, BLOCK_THREADS_MAX = 1024 };

/* That of the current context. */
int device_current(void);
bool device_exists(int device);
bool device_has_vmm(void);
