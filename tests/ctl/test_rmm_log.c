/* The reader of RMM logs, on buffers. */
#include <errno.h>
#include <lzma.h>
#include <stdlib.h>
#include <string.h>

#include "client/ctl/replay/lines.h"
#include "client/ctl/replay/rmm_log.h"
#include "tests/support/runner.h"

#define HEADER "Thread,Time,Action,Pointer,Size,Stream\n"
#define ALLOCATE "7,23:59:59.999999,allocate,0x7f00,1000,0x55e0\n"
#define FREE "8,00:00:00.000001,free,0x7f00,1000,0\n"

static struct trace trace;
static struct error error;

static int read_bytes(const void *bytes, size_t size) {
    trace_clear(&trace);
    FILE *file = fmemopen((void *)bytes, size, "r");
    REQUIRE(file);
    const int r = rmm_log_read(&trace, file, &error);
    fclose(file);
    return r;
}

static int read_text(const char *text) {
    return read_bytes(text, strlen(text));
}

/* The trace must be ALLOCATE and FREE, and nothing else. */
static void check_pair(void) {
    REQUIRE(trace.count == 2);
    const struct trace_operation *first = &trace.operations[0], *second = &trace.operations[1];
    CU_ASSERT(!first->is_free && first->size == 1000 && first->thread == 0 && first->stream == 1);
    CU_ASSERT(second->is_free && second->slot == first->slot);
    CU_ASSERT(second->thread == 1 && second->stream == 0);
    CHECK_EQ(trace.peak_bytes, 1000);
    CHECK_EQ(trace.blocks_left, 0);
}

static void saved_forms_read_like_the_clean_one(void) {
    static const char *const forms[] = {
        HEADER ALLOCATE FREE,
        HEADER ALLOCATE "8.0,t,free,0x7f00,1000.0,0x0",
        "\xef\xbb\xbf" HEADER ALLOCATE "\xef\xbb\xbf" HEADER FREE,
        "My \"job, run 2\n\n" HEADER "\n,,,,,\n" ALLOCATE " \n# half way\n" FREE "\n",
        "THREAD;time;ACTION;pointer;size;stream\r\n7;t;Allocate;0X7F00;1000;0X55E0\r\n"
        "8;t;FREE;0x7f00;1000;0\r\n",
        "Thread\tAction\tPointer\tSize\tStream\r7\tallocate\t7f00\t1000\t55e0\r8\tfree\t7f00\t1000"
        "\t0\r",
        "Note, \"Stream\", Size,Pointer,Action,Thread\n\"a,\n\n\"\"b\",0x55e0,\"1000\", 0x7f00 ,"
        "allocate,7\n#2,0,1000,0x7f00,free,8,,\n",
    };
    for (size_t i = 0; i < LENGTH(forms); i++) {
        CHECK_EQ(read_text(forms[i]), 0);
        check_pair();
        for (size_t oddity = 0; oddity < ODDITY_COUNT; oddity++)
            CHECK_EQ(trace.oddities[oddity].count, 0);
    }
}

static void xz_is_read_and_its_damage_is_reported(void) {
    static const char text[] = HEADER ALLOCATE FREE;
    uint8_t packed[512];
    size_t size = 0;
    REQUIRE(lzma_easy_buffer_encode(1, LZMA_CHECK_CRC32, NULL, (const uint8_t *)text, strlen(text),
                                    packed, &size, sizeof packed) == LZMA_OK);
    CHECK_EQ(read_bytes(packed, size), 0);
    check_pair();
    CHECK_EQ(read_bytes(packed, size - 20), -EINVAL);
    CHECK_HAS(error.text, "xz data is cut short");
    packed[size / 2] ^= 0xff;
    CHECK_EQ(read_bytes(packed, size), -EINVAL);
    CHECK_HAS(error.text, "xz data is damaged");
}

static void failures_and_unknown_frees_are_counted_and_skipped(void) {
    CHECK_EQ(read_text(HEADER "7,t,free,0x1,8,0\n" ALLOCATE
                              "7,t,allocate failure,(nil),18446744073709551615,0\n" FREE FREE),
             0);
    check_pair();
    CHECK_EQ(trace.oddities[ODDITY_FAILED_ALLOCATION].count, 1);
    CHECK_EQ(trace.oddities[ODDITY_FAILED_ALLOCATION].first_line, 4);
    CHECK_EQ(trace.oddities[ODDITY_UNKNOWN_FREE].count, 2);
    CHECK_EQ(trace.oddities[ODDITY_UNKNOWN_FREE].first_line, 2);
}

static void empty_blocks_never_disturb_real_ones(void) {
    CHECK_EQ(read_text(HEADER ALLOCATE "7,t,allocate,(nil),0,0\n7,t,allocate,0x7f00,0,0\n"
                                       "7,t,free,0x7f00,0,0\n7,t,free,(nil),0,0\n"),
             0);
    REQUIRE(trace.count == 5);
    for (size_t i = 1; i < trace.count; i++)
        CHECK_EQ(trace.operations[i].slot, TRACE_SLOT_EMPTY);
    CHECK_EQ(trace.blocks_left, 1);
}

static void pointers_are_reused_with_or_without_a_free(void) {
    CHECK_EQ(read_text(HEADER ALLOCATE FREE ALLOCATE "7,t,allocate,0x7f00,30,0\n" FREE), 0);
    REQUIRE(trace.count == 6);
    CU_ASSERT(trace.operations[3].is_free && trace.operations[3].size == 1000);
    CHECK_EQ(trace.operations[5].size, 30);
    CHECK_EQ(trace.slot_count, 2);
    CHECK_EQ(trace.peak_bytes, 1000);
    CHECK_EQ(trace.oddities[ODDITY_MISSING_FREE].first_line, 5);
    CHECK_EQ(trace.oddities[ODDITY_WRONG_SIZE].first_line, 6);
}

static void the_special_streams_keep_their_meaning(void) {
    CHECK_EQ(read_text(HEADER "1,t,allocate,0xa,1,0x1\n1,t,allocate,0xb,1,0x2\n"
                              "2,t,allocate,0xc,1,0x2\n1,t,allocate,0xd,1,0x2\n"),
             0);
    static const unsigned expected[] = {0, 1, 2, 1};
    REQUIRE(trace.count == LENGTH(expected));
    for (size_t i = 0; i < trace.count; i++)
        CHECK_EQ(trace.operations[i].stream, expected[i]);
}

static void a_last_line_cut_anywhere_is_dropped(void) {
    char text[] = HEADER ALLOCATE FREE ALLOCATE;
    const size_t whole = strlen(HEADER ALLOCATE FREE), stream = strlen(text) - strlen("0x55e0\n");
    for (size_t size = whole + 1; size < strlen(text) - 1; size++) {
        if (size == stream + 1)
            continue; /* "0" is the default stream, whatever was to follow. */
        CHECK_EQ(read_bytes(text, size), 0);
        check_pair();
        CHECK_EQ(trace.oddities[ODDITY_CUT_LINE].first_line, 4);
    }
}

static void bad_input_is_explained(void) {
    static const char *const cases[][2] = {
        {"", "it is empty"},
        {HEADER, "no allocation"},
        {ALLOCATE FREE, "line 1: no header"},
        {"Thread,Time,Action,Pointer,Bytes,Stream\n", "line 1: the header lacks the column Size"},
        {"Size," HEADER, "repeats the column Size"},
        {"Event Type,Device ID,Address,Stream,Size (bytes),Free Memory\n", "2019"},
        {"[ 12][10:00:00:000001][info  ] ----- RMM LOG BEGIN -----\n", "debug log"},
        {"\xff\xfeT", "UTF-16"},
        {HEADER ALLOCATE "7,t,malloc,0x1,1,0\n", "line 3: Action is \"malloc\""},
        {HEADER "x,t,free,0x1,1,0\n", "line 2: Thread is \"x\""},
        {HEADER "7,t,free,0xg,1,0\n", "Pointer is \"0xg\""},
        {HEADER "7,t,allocate,0x1,-1,0\n", "Size is \"-1\""},
        {HEADER "7,t,allocate,0x1,4.000,0\n", "Size is \"4.000\""},
        {HEADER "7,t,allocate,0x1,1.5E+9,0\n", "Size is \"1.5E+9\""},
        {HEADER "7,t,allocate,0x1,70368744177665,0\n", "up to 64 TiB"},
        {HEADER "7,t,allocate,0x1,99999999999999999999,0\n", "up to 64 TiB"},
        {HEADER "7,t,allocate,0x1,1,024,0\n", "7 fields where the header has 6"},
        {HEADER "7,t,allocate,0x1\n" FREE, "line 2: 4 fields"},
        {HEADER "7,t,allocate,0x1,1,\033[2J\n", "Stream is \"\\x1b[2J\""},
        {HEADER "7,\"t,allocate,0x1,1,0\n" FREE, "line 2: a quote is never closed"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        CHECK_EQ(read_text(cases[i][0]), -EINVAL);
        CHECK_HAS(error.text, cases[i][1]);
        CU_ASSERT_PTR_NULL(trace.operations);
    }
}

static int read_distinct(unsigned threads, unsigned streams) {
    char *text;
    size_t size;
    FILE *file = open_memstream(&text, &size);
    REQUIRE(file);
    fputs(HEADER, file);
    for (unsigned i = 0; i < threads || i < streams; i++)
        fprintf(file, "%u,t,allocate,0x%x,1,%#x\n", i % threads, i + 1, i % streams * 16);
    fclose(file);
    const int r = read_bytes(text, size);
    free(text);
    return r;
}

static void limits_hold_exactly(void) {
    CHECK_EQ(read_distinct(TRACE_THREADS_MAX, TRACE_STREAMS_MAX), 0);
    CHECK_EQ(read_distinct(TRACE_THREADS_MAX + 1, 1), -E2BIG);
    CHECK_EQ(read_distinct(1, TRACE_STREAMS_MAX + 1), -E2BIG);
    CHECK_EQ(read_text(HEADER "1,t,allocate,0x1,70368744177664,0\n" ALLOCATE), -E2BIG);
    CHECK_HAS(error.text, "line 3: ");

    static char endless[LINE_BYTES_MAX + 1];
    memset(endless, 'x', sizeof endless);
    CHECK_EQ(read_bytes(endless, sizeof endless), -EINVAL);
    CHECK_HAS(error.text, "line 1 is longer");
}

static void mangled_logs_are_refused_or_consistent(void) {
    uint64_t state = test_seed();
    for (unsigned round = 0; round < 3000 * test_scale(); round++) {
        static const char bytes[] = ",\"\r\nx01 #"; /* and its NUL */
        char text[] = HEADER ALLOCATE FREE ALLOCATE ALLOCATE FREE;
        for (uint64_t edits = 1 + test_random(&state, 3); edits > 0; edits--)
            text[test_random(&state, sizeof text - 1)] = bytes[test_random(&state, sizeof bytes)];
        error.text[0] = '\0';
        if (read_bytes(text, sizeof text - 1) < 0) {
            CU_ASSERT(error.text[0] != '\0');
            continue;
        }
        uint64_t use = 0;
        for (size_t i = 0; i < trace.count; i++) {
            use = trace_use_after(&trace.operations[i], use);
            CU_ASSERT(use <= trace.peak_bytes && trace.operations[i].slot < trace.slot_count);
        }
    }
}

static void a_file_that_unpacks_to_too_much_is_refused_unread(void) {
    static uint8_t zeros[4 << 20], packed[4096];
    size_t size = 0;
    REQUIRE(lzma_easy_buffer_encode(0, LZMA_CHECK_NONE, NULL, zeros, sizeof zeros, packed, &size,
                                    sizeof packed) == LZMA_OK);
    FILE *file = tmpfile();
    REQUIRE(file);
    for (int i = 0; i < 2049; i++)
        fwrite(packed, 1, size, file);
    rewind(file);
    struct trace unread;
    CHECK_EQ(rmm_log_read(&unread, file, &error), -E2BIG);
    CHECK_HAS(error.text, "the limit of 8 GiB of text");
    fclose(file);
}

static const struct test tests[] = {
    TEST(a_file_that_unpacks_to_too_much_is_refused_unread),
    TEST(saved_forms_read_like_the_clean_one),
    TEST(xz_is_read_and_its_damage_is_reported),
    TEST(failures_and_unknown_frees_are_counted_and_skipped),
    TEST(empty_blocks_never_disturb_real_ones),
    TEST(pointers_are_reused_with_or_without_a_free),
    TEST(the_special_streams_keep_their_meaning),
    TEST(a_last_line_cut_anywhere_is_dropped),
    TEST(bad_input_is_explained),
    TEST(limits_hold_exactly),
    TEST(mangled_logs_are_refused_or_consistent),
};
TESTS_MAIN("rmm_log", tests)
