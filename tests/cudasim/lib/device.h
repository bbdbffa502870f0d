/* Devices, and what they can do. */
#pragma once

#include "api.h"

int device_current(void);
bool device_exists(int device);
bool device_has_vmm(void);
bool device_reaches(int device, int peer);
