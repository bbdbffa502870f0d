/* The CPU versions of a few of PyTorch's kernels, which are known by their mangled names. */
#pragma once

#include "queue.h"

/* Amends `work`, which does nothing, to describe the launch. False for any other kernel. */
bool torch_twin_prepare(const char *name, void **arguments, struct work *work);
