/* Devices and contexts. */
#pragma once

#include "api.h"

int device_current(void);
cudaError_t device_make_context(int device);
