/* Which processes have a context on which device, and which of them are MPS clients. */
#pragma once

#include "api.h"

enum { CONTEXT_ANY_PID = -1 };

/* Does nothing if there is one already. */
cudaError_t context_make(int device);
bool context_exists(int device);
void context_drop(int device);
/* Whether exclusive-process mode keeps this process off the device. */
bool context_is_locked_out(int device);
unsigned context_count(int physical, pid_t pid);

/* At the first CUDA call, whether or not that makes a context. */
void context_join_mps(void);
bool context_is_mps_client(pid_t pid);
