/* Cutting traces into turns. */
#include <stdlib.h>

#include "client/ctl/replay/rmm_log.h"
#include "client/ctl/replay/turns.h"
#include "tests/ctl/shipped.h"
#include "tests/support/runner.h"

/* Each change is an allocation, or a free if it is negative. */
static struct turns cut(const int *changes, size_t count) {
    struct trace_operation operations[32];
    for (size_t i = 0; i < count; i++)
        operations[i] =
            (struct trace_operation){.size = (uint64_t)abs(changes[i]), .is_free = changes[i] < 0};
    return turns_cut(&(struct trace){.operations = operations, .count = count});
}

static void cuts_follow_the_first_low_of_the_inner_windows(void) {
    /* In use: 5 0 9 | 4 8 6 | 7 3 3 | 9 8 2 | 2 2 2 | 6 1 7 | 0 20 0 */
    static const int changes[] = {5,  -5, 9, -5, 4, -2, 1, -4, 0,  6,  -1,
                                  -6, 0,  0, 0,  4, -5, 6, -7, 20, -20};
    static const struct turn expected[] = {{0, 4, 9, 4},   {4, 8, 8, 3},   {8, 12, 9, 2},
                                           {12, 13, 2, 2}, {13, 17, 6, 1}, {17, 21, 20, 0}};
    const struct turns turns = cut(changes, LENGTH(changes));
    for (size_t i = 0; i < TURN_COUNT; i++) {
        CHECK_EQ(turns.turn[i].begin, expected[i].begin);
        CHECK_EQ(turns.turn[i].end, expected[i].end);
        CHECK_EQ(turns.turn[i].peak_bytes, expected[i].peak_bytes);
        CHECK_EQ(turns.turn[i].bytes_after, expected[i].bytes_after);
    }
    CHECK_EQ(turns_joint_peak(&turns, 1), 20);
    /* The first copy peaks while the second waits with 1. */
    CHECK_EQ(turns_joint_peak((const struct turns[]){turns, turns}, 2), 21);
}

static void short_traces_run_each_operation_once(void) {
    static const int changes[] = {1, 1, 1, 1, 1, 1, 1, 1, 1};
    for (size_t count = 1; count <= LENGTH(changes); count++) {
        const struct turns turns = cut(changes, count);
        size_t next = 0;
        for (size_t i = 0; i < TURN_COUNT; i++) {
            CU_ASSERT(turns.turn[i].begin == next && turns.turn[i].end >= next);
            next = turns.turn[i].end;
        }
        CHECK_EQ(next, count);
        CHECK_EQ(turns_joint_peak(&turns, 1), count);
    }
}

static void the_shipped_traces_have_their_known_peaks(void) {
    struct turns turns[LENGTH(shipped)];
    for (size_t i = 0; i < LENGTH(shipped); i++) {
        FILE *file = fopen(shipped[i].path, "rb");
        REQUIRE(file);
        struct trace trace;
        struct error error;
        CHECK_EQ(rmm_log_read(&trace, file, &error), 0);
        fclose(file);
        CHECK_EQ(trace.peak_bytes, shipped[i].peak);
        turns[i] = turns_cut(&trace);
        trace_clear(&trace);
    }
    CHECK_EQ(turns_joint_peak(turns, LENGTH(turns)), SHIPPED_JOINT_PEAK);
}

static const struct test tests[] = {
    TEST(cuts_follow_the_first_low_of_the_inner_windows),
    TEST(short_traces_run_each_operation_once),
    TEST(the_shipped_traces_have_their_known_peaks),
};
TESTS_MAIN("turns", tests)
