/* Cuts traces into the pieces that they run when taking turns. */
#pragma once

#include "client/ctl/replay/trace.h"

enum { TURN_COUNT = 6, TURN_TRACES_MAX = 64 };

struct turn {
    size_t begin, end; /* operations; a short trace has empty turns */
    uint64_t peak_bytes, bytes_after;
};

struct turns {
    struct turn turn[TURN_COUNT];
};

/* Of seven equal windows, each but the first and the last gets one cut: after the first operation
 * that leaves its fewest bytes in use. That is where a job would pause, between two steps. */
struct turns turns_cut(const struct trace *trace);

/* The most bytes in use at once when the traces run their turns round-robin, in this order. */
uint64_t turns_joint_peak(const struct turns *traces, size_t count);
