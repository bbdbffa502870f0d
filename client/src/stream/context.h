/* Events for all the work that the process has queued, on whatever stream. */
#pragma once

#include "client/src/gpu/gpu.h"

/* Enters the gate unless a capture may be open, which such an event would spoil, as may a wait for
 * the device. It asks CUDA, so neither a stream's lock nor the state's may be held. */
bool contexts_enter_gate(void);

/* In a scope on `device`, whose event it is. It covers each of `devices`, since a kernel may use a
 * peer's memory. */
int contexts_record(gpu_event event, int device, uint64_t devices);
