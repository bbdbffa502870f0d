#include "tests/support/runner.h"

#include <CUnit/TestRun.h>
#include <inttypes.h>
#include <regex.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *skip_reason;

void test_skip(const char *why) {
    skip_reason = why;
}

void test_check_eq(long long actual, long long expected, const char *what, const char *file,
                   unsigned line) {
    char text[512] = "";
    if (actual != expected)
        snprintf(text, sizeof text, "%s is %lld, not %lld", what, actual, expected);
    CU_assertImplementation(actual == expected, line, text, file, "", CU_FALSE);
}

void test_check_has(const char *text, const char *part, const char *file, unsigned line) {
    char message[2048];
    snprintf(message, sizeof message, "\"%s\" is not in: %s", part, text ? text : "(null)");
    CU_assertImplementation(text && strstr(text, part), line, message, file, "", CU_FALSE);
}

void test_abandon(const char *what, const char *file, unsigned line) {
    CU_assertImplementation(CU_FALSE, line, what, file, "", CU_TRUE);
    abort(); /* Outside a test CUnit has nowhere to jump to. */
}

uint64_t test_seed(void) {
    const char *text = getenv("TEST_SEED");
    const uint64_t seed = text ? strtoull(text, NULL, 0) : 20261225;
    printf("TEST_SEED=%" PRIu64 "\n", seed);
    return seed;
}

unsigned test_scale(void) {
    const char *text = getenv("TEST_SCALE");
    const unsigned scale = text ? (unsigned)strtoul(text, NULL, 10) : 1;
    return scale ? scale : 1;
}

uint64_t test_random(uint64_t *state, uint64_t bound) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    const uint64_t mixed = (*state ^ (*state >> 32)) * 0x9e3779b97f4a7c15U;
    return (mixed ^ (mixed >> 29)) % bound;
}

static bool matches(const char *variable, const char *name, bool if_unset) {
    const char *pattern = getenv(variable);
    regex_t compiled;
    if (!pattern || !*pattern)
        return if_unset;
    if (regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB) != 0) {
        printf("%s is not an extended regular expression\n", variable);
        exit(EXIT_FAILURE);
    }
    const bool found = regexec(&compiled, name, 0, NULL, 0) == 0;
    regfree(&compiled);
    return found;
}

static bool is_chosen(const char *name, int argc, char **argv) {
    if (!matches("TEST_ONLY", name, true) || matches("TEST_EXCEPT", name, false))
        return false;
    for (int i = 1; i < argc; i++)
        if (strcmp(argv[i], name) == 0)
            return true;
    return argc < 2;
}

/* What nohup, a shell's "&" or a service manager ignores or blocks would pass to every program
 * that a test starts. Handlers stay, as a sanitizer has its own. */
static void reset_inherited_signals(void) {
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
            signal(number, SIG_DFL);
    }
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

int tests_run(const char *suite_name, const struct test *tests, size_t count, int argc,
              char **argv) {
    reset_inherited_signals();
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (getenv("TEST_LIST")) {
        for (size_t i = 0; i < count; i++)
            if (is_chosen(tests[i].name, argc, argv))
                printf("CASE %s\n", tests[i].name);
        return EXIT_SUCCESS;
    }
    if (CU_initialize_registry() != CUE_SUCCESS)
        return EXIT_FAILURE;
    CU_pSuite suite = CU_add_suite(suite_name, NULL, NULL);
    unsigned passed = 0, failed = 0, skipped = 0;
    for (size_t i = 0; i < count; i++) {
        if (!is_chosen(tests[i].name, argc, argv))
            continue;
        skip_reason = NULL;
        const CU_ErrorCode status =
            CU_run_test(suite, CU_add_test(suite, tests[i].name, tests[i].run));
        for (CU_pFailureRecord f = CU_get_failure_list(); f; f = f->pNext)
            printf("  %s:%u: %s\n", f->strFileName, f->uiLineNumber, f->strCondition);
        const bool sound = status == CUE_SUCCESS && CU_get_number_of_failure_records() == 0;
        if (sound && skip_reason) {
            printf("SKIP %s: %s\n", tests[i].name, skip_reason);
            skipped++;
        } else if (sound && CU_get_number_of_asserts() > 0) {
            printf("PASS %s\n", tests[i].name);
            passed++;
        } else {
            printf("FAIL %s%s\n", tests[i].name, sound ? ": it asserts nothing" : "");
            failed++;
        }
    }
    CU_cleanup_registry();
    printf("%u passed, %u failed, %u skipped\n", passed, failed, skipped);
    return failed || passed + skipped == 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
