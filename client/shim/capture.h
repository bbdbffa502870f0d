/* Keeps what the shim frees of its own accord apart from the program's captures, which a free may
 * spoil, and from the end of a context or a pool, after which an address may be another block's. */
#pragma once

#include <cuda.h>
#include <stdbool.h>

/* It comes before the books' lock, and may be held across calls of the driver. */
void upkeep_lock(void);
void upkeep_unlock(void);
/* On any stream. With the lock above held, none begins. */
bool is_capturing(void);
/* By the result of cuStreamEndCapture. */
bool capture_ends_with(CUresult result);
