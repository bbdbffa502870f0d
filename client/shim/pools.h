/* The driver's stream-ordered pools, each charged what it has reserved, and graphs' memory. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "client/shim/entry.h"

/* A handle for a default stream that means the same to every form of a call. */
CUstream stream_name(const struct call *call, CUstream stream);
bool stream_is_captured(CUstream stream);

/* Graphs take their memory unasked. Returns false if they hold more than the daemon will grant. */
bool graphs_are_covered(int device);

/* Brings the device's grants in line with what the driver holds now, since a pool shrinks unseen at
 * a synchronization. With `must_trim` the pools first give up what they do not use. Returns the
 * bytes of the grants that ended. */
uint64_t pools_settle(int device, bool must_trim);
/* Whether one is still granted a segment's worth more than its blocks take. */
bool pools_have_unused(int device);
