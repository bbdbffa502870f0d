/* Events for all the work that the process has queued, on whatever stream. */
#pragma once

#include "client/src/gpu/gpu.h"

/* Enters the gate unless a capture may be open, which such an event would spoil, as may a wait for
 * the device. It asks CUDA, so neither a stream's lock nor the state's may be held. */
bool contexts_enter_gate(void);

/* In a scope on `own`, whose event it is. It covers every context, since a kernel may use another's
 * memory. */
int contexts_record(gpu_event event, gpu_context own);
