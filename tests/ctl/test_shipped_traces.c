/* How little memory the shipped traces need: the figures that the project is judged by. */
#include <string.h>

#include "common/bytes.h"
#include "common/macros.h"
#include "tests/ctl/fixture.h"
#include "tests/ctl/shipped.h"
#include "tests/support/runner.h"

static void each_replays_on_106_percent_of_its_peak(void) {
    for (size_t i = 0; i < LENGTH(shipped); i++) {
        const uint64_t capacity = shipped[i].peak * 106 / 100;
        fixture_daemon(capacity);
        const json_t *json = json_of(CTL("replay", "--memory=host", "--json", shipped[i].path));
        CHECK_EQ(count_at(json, "peak_requested"), shipped[i].peak);
        CU_ASSERT(count_at(json, "peak_leased") >= shipped[i].peak);
        CU_ASSERT(count_at(json, "peak_leased") <= capacity);
    }
}

/* In a later pass, this trace's weights could land in larger segments than they had in the first.
 */
static void what_fits_once_fits_again(void) {
    REQUIRE(strcmp(shipped[2].name, "gpt2_train") == 0);
    fixture_daemon(shipped[2].peak * 106 / 100);
    const json_t *json =
        json_of(CTL("replay", "--memory=host", "--json", "--passes=3", shipped[2].path));
    CU_ASSERT(count_at(json, "peak_leased") >= shipped[2].peak && item_at(json, "passes", 2));
}

static void all_take_turns_on_104_percent_of_their_joint_peak(void) {
    const uint64_t capacity = SHIPPED_JOINT_PEAK * 104 / 100;
    fixture_daemon(capacity);
    const json_t *json =
        json_of(CTL("replay", "--memory=host", "--json", "--take-turns", shipped[3].path,
                    shipped[0].path, shipped[4].path, shipped[2].path, shipped[1].path));
    uint64_t sum = 0;
    for (size_t i = 0; i < LENGTH(shipped); i++) {
        CU_ASSERT_STRING_EQUAL(text_at(item_at(json, "traces", i), "name"), shipped[i].name);
        sum += shipped[i].peak;
    }
    CHECK_EQ(count_at(json, "peak_requested"), SHIPPED_JOINT_PEAK);
    CHECK_EQ(count_at(json, "sum_of_peaks"), sum);
    CU_ASSERT(count_at(json, "peak_reserved") >= SHIPPED_JOINT_PEAK);
    CU_ASSERT(count_at(json, "peak_reserved") <= count_at(json, "capacity"));
    CU_ASSERT(count_at(json, "capacity") <= capacity);
}

static void a_second_pass_on_a_roomy_memory_takes_no_lease(void) {
    for (size_t i = 0; i < LENGTH(shipped); i++) {
        fixture_daemon(256 * GIB);
        /* Without decay, so that a slow machine gives the same answer. */
        const json_t *json = json_of(CTL("replay", "--memory=host", "--json", "--passes=2",
                                         "--options=idle_ms=3600000", shipped[i].path));
        CU_ASSERT(count_at(item_at(json, "passes", 0), "leases") > 0);
        CHECK_EQ(count_at(item_at(json, "passes", 1), "leases"), 0);
    }
}

static const struct test tests[] = {
    TEST(each_replays_on_106_percent_of_its_peak),
    TEST(what_fits_once_fits_again),
    TEST(all_take_turns_on_104_percent_of_their_joint_peak),
    TEST(a_second_pass_on_a_roomy_memory_takes_no_lease),
};
TESTS_MAIN("shipped_traces", tests)
