/* The CPU versions of the kernels in tests/gpu/kernels.cu. */
#pragma once

#include "queue.h"

/* Describes a launch of the kernel with that name. False if it has no twin. */
bool twin_prepare(const char *name, void **arguments, struct work *work);
/* Lasts for the `ms` of its kernel arguments. */
bool twin_run_delay(const struct work *work, uint64_t elapsed_us);
void twin_spoil_digests(void);
