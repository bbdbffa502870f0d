/* Devices, and what they can do. */
#pragma once

#include "api.h"

enum { COMPUTE_MAJOR = 7, COMPUTE_MINOR = 5, BLOCK_THREADS_MAX = 1024 };

int device_current(void);
/* Makes the device current, and binds its context, new if need be, to this thread. */
cudaError_t device_bind(int device);
/* -1 unless the handle is that of a context which exists. */
int device_of_context(CUcontext context);
bool device_exists(int device);
bool device_has_vmm(void);
