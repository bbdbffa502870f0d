/* Sizes and other people's text, read and written. */
#include <string.h>

#include "common/bytes.h"
#include "common/error.h"
#include "common/text.h"
#include "tests/support/runner.h"

static void sizes_are_read_in_their_usual_spellings(void) {
    static const struct {
        const char *text;
        uint64_t bytes;
    } cases[] = {{"0", 0},
                 {"4096", 4096},
                 {"12 B", 12},
                 {"512MiB", 512 * MIB},
                 {"2G", 2 * GIB},
                 {"2gi", 2 * GIB},
                 {"1.5 GiB", 3 * GIB / 2},
                 {".5k", 512},
                 {"3MB", 3000000},
                 {"64T", BYTES_MAX}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        uint64_t bytes = 1;
        CU_ASSERT(bytes_parse(cases[i].text, &bytes));
        CHECK_EQ(bytes, cases[i].bytes);
    }
}

static void what_is_no_size_is_refused(void) {
    static const char *const cases[] = {
        "",    ".",    "GiB",  "-1",   "0.8", "1,5G",  "1.2.3",
        "1e9", "0x10", "4 GG", "1PiB", "65T", "1 024", "18446744073709551617"};
    uint64_t bytes;
    for (size_t i = 0; i < LENGTH(cases); i++)
        if (bytes_parse(cases[i], &bytes))
            test_abandon(cases[i], __FILE__, __LINE__);
    char endless[700] = "1.";
    memset(endless + 2, '9', sizeof endless - 3);
    CU_ASSERT(!bytes_parse(endless, &bytes));
}

static void sizes_are_printed_to_three_figures(void) {
    CU_ASSERT_STRING_EQUAL(BYTES(0), "0 B");
    CU_ASSERT_STRING_EQUAL(BYTES(1023), "1023 B");
    CU_ASSERT_STRING_EQUAL(BYTES(2 * MIB), "2 MiB");
    CU_ASSERT_STRING_EQUAL(BYTES(3 * GIB / 2), "1.50 GiB");
    CU_ASSERT_STRING_EQUAL(BYTES(25 * GIB / 2), "12.5 GiB");
    CU_ASSERT_STRING_EQUAL(BYTES(UINT64_MAX), "16 EiB");
}

static void control_characters_and_broken_utf8_are_escaped(void) {
    static const char *const cases[][2] = {
        {"caf\xc3\xa9 \xf0\x9f\x99\x82", "caf\xc3\xa9 \xf0\x9f\x99\x82"},
        {"a\n\x1b[2J\x7f", "a\\x0a\\x1b[2J\\x7f"},
        {"\xc2\x9b", "\\xc2\\x9b"},                   /* a C1 control */
        {"\xe2\x80\xa8", "\\xe2\\x80\\xa8"},          /* a line separator */
        {"\xc0\xaf", "\\xc0\\xaf"},                   /* overlong */
        {"\xed\xa0\x80", "\\xed\\xa0\\x80"},          /* a surrogate */
        {"\xf4\x90\x80\x80", "\\xf4\\x90\\x80\\x80"}, /* beyond Unicode */
        {"\xe2\x82", "\\xe2\\x82"},                   /* cut short */
    };
    for (size_t i = 0; i < LENGTH(cases); i++)
        CU_ASSERT_STRING_EQUAL(CLEAN(cases[i][0]), cases[i][1]);
}

static void cleaned_text_fits_and_stays_as_it_is(void) {
    uint64_t state = test_seed();
    for (unsigned i = 0; i < 20000 * test_scale(); i++) {
        char text[12] = "", once[32], twice[32];
        for (size_t j = 0; j < sizeof text - 1; j++)
            text[j] = (char)test_random(&state, 256);
        const size_t capacity = 1 + test_random(&state, sizeof once);
        text_clean(once, capacity, text);
        text_clean(twice, capacity, once);
        REQUIRE(strlen(once) < capacity && strcmp(once, twice) == 0);
    }
}

static void white_space_is_trimmed_from_the_ends(void) {
    char words[] = " \ta b\r\n", blank[] = " \n";
    CU_ASSERT_STRING_EQUAL(text_trim(words), "a b");
    CU_ASSERT_STRING_EQUAL(text_trim(blank), "");
}

static void uuids_read_as_in_nvidia_smi(void) {
    const uint8_t uuid[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 255};
    CU_ASSERT_STRING_EQUAL(uuid_format(uuid).text, "GPU-00010203-0405-0607-0809-0a0b0c0d0eff");
}

static void an_error_too_long_is_cut(void) {
    struct error error;
    CHECK_EQ(error_set(&error, -EIO, "%3000s", "x"), -EIO);
    error_append(&error, "more");
    error_prefix(&error, 0, "first: ");
    CU_ASSERT(strlen(error.text) == sizeof error.text - 1 && !strncmp(error.text, "first: ", 7));
}

static const struct test tests[] = {
    TEST(sizes_are_read_in_their_usual_spellings),
    TEST(what_is_no_size_is_refused),
    TEST(sizes_are_printed_to_three_figures),
    TEST(control_characters_and_broken_utf8_are_escaped),
    TEST(cleaned_text_fits_and_stays_as_it_is),
    TEST(white_space_is_trimmed_from_the_ends),
    TEST(uuids_read_as_in_nvidia_smi),
    TEST(an_error_too_long_is_cut),
};
TESTS_MAIN("text", tests)
