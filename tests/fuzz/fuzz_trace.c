/* The trace reader. A trace that it accepts must be safe to replay without any further check. */
#include "client/ctl/replay/rmm_log.h"
#include "client/ctl/replay/turns.h"
#include "common/bytes.h"
#include "tests/fuzz/fuzz.h"

static void check_operations(const struct trace *trace) {
    uint64_t *sizes = calloc(trace->slot_count, sizeof *sizes), bytes = 0, peak = 0;
    EXPECT(sizes && trace->count > 0);
    for (size_t i = 0; i < trace->count; i++) {
        const struct trace_operation *operation = &trace->operations[i];
        EXPECT(operation->slot < trace->slot_count && operation->thread < trace->thread_count &&
               operation->stream < trace->stream_count);
        EXPECT((operation->slot == TRACE_SLOT_EMPTY) == (operation->size == 0));
        EXPECT(sizes[operation->slot] == (operation->is_free ? operation->size : 0));
        sizes[operation->slot] = operation->is_free ? 0 : operation->size;
        EXPECT(operation->is_free || bytes + operation->size >= bytes);
        bytes = trace_use_after(operation, bytes);
        peak = max_u64(peak, bytes);
    }
    EXPECT(peak == trace->peak_bytes);
    free(sizes);
}

static void check_turns(const struct trace *trace) {
    const struct turns turns = turns_cut(trace);
    size_t end = 0;
    for (const struct turn *turn = turns.turn; turn < turns.turn + TURN_COUNT; turn++) {
        EXPECT(turn->begin == end && turn->end >= end);
        end = turn->end;
    }
    EXPECT(end == trace->count && turns_joint_peak(&turns, 1) == trace->peak_bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    FILE *file = size ? fmemopen((void *)data, size, "r") : fopen("/dev/null", "re");
    EXPECT(file);
    struct trace trace;
    struct error error = {""};
    if (rmm_log_read(&trace, file, &error) == 0) {
        check_operations(&trace);
        check_turns(&trace);
        trace_clear(&trace);
    } else {
        EXPECT(error.text[0]);
    }
    fclose(file);
    return 0;
}
