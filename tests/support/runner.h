/* Runs a table of CUnit tests, and gives randomized tests their seed. */
#pragma once

#include <CUnit/CUnit.h>
#include <stddef.h>
#include <stdint.h>

struct test {
    const char *name;
    void (*run)(void);
};
#define TEST(function)                                                                             \
    { #function, function }

/* Runs the tests named in argv, or all of them, as far as they match the regular expression in
 * TEST_ONLY and not the one in TEST_EXCEPT. Prints "PASS name", "FAIL name" or
 * "SKIP name: why" for each, then "N passed, N failed, N skipped". Returns main's exit status.
 * Tests begin with no signal ignored or blocked. With TEST_LIST set it only prints "CASE name". */
int tests_run(const char *suite, const struct test *tests, size_t count, int argc, char **argv);
#define TESTS_MAIN(suite, tests)                                                                   \
    int main(int argc, char **argv) {                                                              \
        return tests_run(suite, tests, sizeof(tests) / sizeof((tests)[0]), argc, argv);            \
    }

/* Marks the running test as skipped. The test must then return. */
void test_skip(const char *why);

/* Assertions that print both values when they fail. */
#define CHECK_EQ(actual, expected)                                                                 \
    test_check_eq((long long)(actual), (long long)(expected), #actual, __FILE__, __LINE__)
#define CHECK_HAS(text, part) test_check_has(text, part, __FILE__, __LINE__)
void test_check_eq(long long actual, long long expected, const char *what, const char *file,
                   unsigned line);
void test_check_has(const char *text, const char *part, const char *file, unsigned line);

/* Ends the running test unless the condition holds. */
#define REQUIRE(condition)                                                                         \
    ((condition)                                                                                   \
         ? (void)CU_assertImplementation(CU_TRUE, __LINE__, #condition, __FILE__, "", CU_FALSE)    \
         : test_abandon(#condition, __FILE__, __LINE__))
__attribute__((noreturn)) void test_abandon(const char *what, const char *file, unsigned line);

/* TEST_SEED, or a fixed seed. Prints it. */
uint64_t test_seed(void);
/* TEST_SCALE, or 1: multiplies the steps of randomized tests. */
unsigned test_scale(void);
/* The next number below `bound` from the generator whose state is *state. */
uint64_t test_random(uint64_t *state, uint64_t bound);
