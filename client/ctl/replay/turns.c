#include "client/ctl/replay/turns.h"

#include "common/bytes.h"

enum { WINDOW_COUNT = TURN_COUNT + 1 };

static size_t window_begin(const struct trace *trace, size_t window) {
    return trace->count * window / WINDOW_COUNT;
}

struct turns turns_cut(const struct trace *trace) {
    struct turns turns = {0};
    uint64_t bytes = 0;
    size_t i = 0;
    for (size_t window = 1; window < TURN_COUNT; window++) {
        for (; i < window_begin(trace, window); i++)
            bytes = trace_use_after(&trace->operations[i], bytes);
        size_t cut = i;
        for (uint64_t lowest = UINT64_MAX; i < window_begin(trace, window + 1); i++) {
            bytes = trace_use_after(&trace->operations[i], bytes);
            if (bytes < lowest) {
                lowest = bytes;
                cut = i + 1;
            }
        }
        turns.turn[window - 1].end = turns.turn[window].begin = cut;
    }
    turns.turn[TURN_COUNT - 1].end = trace->count;

    bytes = 0;
    for (struct turn *turn = turns.turn; turn < turns.turn + TURN_COUNT; turn++) {
        turn->peak_bytes = bytes;
        for (i = turn->begin; i < turn->end; i++) {
            bytes = trace_use_after(&trace->operations[i], bytes);
            turn->peak_bytes = max_u64(turn->peak_bytes, bytes);
        }
        turn->bytes_after = bytes;
    }
    return turns;
}

uint64_t turns_joint_peak(const struct turns *traces, size_t count) {
    uint64_t peak = 0, held = 0;
    for (size_t round = 0; round < TURN_COUNT; round++) {
        for (size_t i = 0; i < count; i++) {
            const struct turn *turn = &traces[i].turn[round];
            held -= round ? turn[-1].bytes_after : 0;
            peak = max_u64(peak, held + turn->peak_bytes);
            held += turn->bytes_after;
        }
    }
    return peak;
}
