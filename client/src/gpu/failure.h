/* The words for a CUDA call that has failed. */
#pragma once

#include <stdint.h>

#include "common/error.h"

/* Returns -EIO. */
int cuda_failure(struct error *error, const char *what, int status);
/* For a call on a segment. Returns -ENOMEM or -EIO. */
int gpu_call_failed(const char *call, uint64_t size, int status, struct error *error);
