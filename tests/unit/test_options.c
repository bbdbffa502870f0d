/* The option table: values, errors and suggestions. */
#include <string.h>

#include "common/bytes.h"
#include "common/clock.h"
#include "common/options.h"
#include "tests/support/runner.h"

static struct options parsed(unsigned scopes, const char *list) {
    struct options options;
    struct error error;
    options_init(&options);
    if (options_parse(&options, scopes, list, &error) < 0)
        test_abandon(error.text, __FILE__, __LINE__);
    return options;
}

static void check_refused(unsigned scopes, const char *list, const char *why) {
    const struct options before = parsed(scopes, "");
    struct options options = before;
    struct error error = {""};
    CHECK_EQ(options_parse(&options, scopes, list, &error), -EINVAL);
    CHECK_HAS(error.text, why);
    CU_ASSERT(memcmp(&options, &before, sizeof options) == 0);
}

static void every_default_is_a_valid_value(void) {
    const struct options defaults = parsed(SCOPE_POOL, "");
    for (const struct option_spec *s = option_specs; s < option_specs + option_spec_count; s++) {
        struct options options = defaults;
        struct error error;
        CHECK_EQ(options_set(&options, s->scopes, s->name, s->default_text, &error), 0);
        CU_ASSERT(memcmp(&options, &defaults, sizeof options) == 0);
    }
}

static void auto_in_a_choice_is_one_of_its_words(void) {
    const struct options options = parsed(SCOPE_POOL, "transport=auto");
    CU_ASSERT(options.transport == TRANSPORT_AUTO && options.daemon == DAEMON_AUTO);
    CU_ASSERT(options.users == USERS_AUTO);
}

static void a_list_may_be_typed_loosely(void) {
    const struct options options = parsed(SCOPE_POOL, " Daemon = OFF ;WAIT-MS=1,\nwait_ms=2,,");
    CU_ASSERT(options.daemon == DAEMON_OFF && options.wait_ms == 2);
}

static void times_and_ratios_take_units_and_fractions(void) {
    CHECK_EQ(parsed(SCOPE_POOL, "wait_ms=250ms").wait_ms, 250);
    CHECK_EQ(parsed(SCOPE_POOL, "wait_ms=1.001 s").wait_ms, 1001);
    CHECK_EQ(parsed(SCOPE_POOL, "wait_ms=2min").wait_ms, 120000);
    CHECK_EQ(parsed(SCOPE_POOL, "idle_ms=2d").idle_ms, 172800000);
    CHECK_EQ(parsed(SCOPE_POOL, "wait_ms=forever").wait_ms, TIME_NEVER);
    CHECK_EQ(parsed(SCOPE_POOL, "split_ratio=1.1").split_ratio, 1100000);
}

static void an_amount_is_a_size_a_share_or_automatic(void) {
    CHECK_EQ(amount_bytes(parsed(SCOPE_MEMORY, "capacity=3G").capacity, GIB, 7), 3 * GIB);
    CHECK_EQ(amount_bytes(parsed(SCOPE_MEMORY, "capacity=12.5 %").capacity, GIB, 7), GIB / 8);
    CHECK_EQ(amount_bytes(parsed(SCOPE_MEMORY, "capacity=auto").capacity, GIB, 7), 7);
    CHECK_EQ(amount_bytes(parsed(SCOPE_MEMORY, "capacity=900%").capacity, BYTES_MAX, 7), BYTES_MAX);
}

static void a_bad_value_changes_nothing_and_says_what_would_do(void) {
    check_refused(SCOPE_POOL, "wait_ms=5,daemon=of", "one of auto|require|off");
    check_refused(SCOPE_POOL, "wait_ms=-1", "wait_ms cannot be \"-1\"; use a time");
    check_refused(SCOPE_POOL, "wait_ms=", "use a time");
    check_refused(SCOPE_POOL, "wait_ms=99999999999999999999", "use a time");
    check_refused(SCOPE_POOL, "wait_ms", "has no value");
    check_refused(SCOPE_POOL, "split_ratio=0.5", "a number from 1");
    check_refused(SCOPE_POOL, "split_ratio=1,5", "\"5\" has no value");
    check_refused(SCOPE_MEMORY, "capacity=0.8", "use a size");
    check_refused(SCOPE_MEMORY, "lease_timeout_ms=0", "from 1 to");
    check_refused(SCOPE_MEMORY, "lease_timeout_ms=forever", "from 1 to");
}

static void a_wrong_name_gets_a_suggestion(void) {
    check_refused(SCOPE_POOL, "wiat_ms=1", "did you mean wait_ms?");
    check_refused(SCOPE_MEMORY, "capasity=1G", "did you mean capacity?");
    check_refused(SCOPE_POOL, "\x1b[0mzzzzzzzz=1", "\"\\x1b[0mzzzzzzzz\"; the options are:");
}

static void an_option_in_the_wrong_place_is_sent_to_the_right_one(void) {
    check_refused(SCOPE_POOL, "capacity=1G", "gpucached --set");
    check_refused(SCOPE_MEMORY, "wait_ms=1", "GPUCACHE_OPTIONS");
    check_refused(SCOPE_MEMORY, "log_level=debug", "without a memory");
}

static void long_names_and_lists_are_refused(void) {
    char list[5000] = "";
    memset(list, 'x', sizeof list - 1);
    check_refused(SCOPE_POOL, list, "longer than");
    memcpy(list + 1000, "=1", 3);
    check_refused(SCOPE_POOL, list, "unknown option");
}

static const struct test tests[] = {
    TEST(every_default_is_a_valid_value),
    TEST(auto_in_a_choice_is_one_of_its_words),
    TEST(a_list_may_be_typed_loosely),
    TEST(times_and_ratios_take_units_and_fractions),
    TEST(an_amount_is_a_size_a_share_or_automatic),
    TEST(a_bad_value_changes_nothing_and_says_what_would_do),
    TEST(a_wrong_name_gets_a_suggestion),
    TEST(an_option_in_the_wrong_place_is_sent_to_the_right_one),
    TEST(long_names_and_lists_are_refused),
};
TESTS_MAIN("options", tests)
