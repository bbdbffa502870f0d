/* The files that pass the daemon's state on. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/log.h"
#include "daemon/broker/core/books.h"
#include "daemon/state/journal.h"
#include "tests/support/runner.h"
#include "tests/support/sandbox.h"

static struct journal journal;
static struct error seen;

static bool open_it(const char *epoch) {
    journal = (struct journal){.path = "journal"};
    return journal_open(&journal, epoch);
}

static void start(void) {
    log_setup("test", LOG_LEVEL_ERROR);
    sandbox_empty();
    REQUIRE(!open_it("now"));
}

static void put(uint64_t key, const char *text) {
    State__Rule rule = STATE__RULE__INIT;
    rule.subject = (char *)text;
    State__Entry entry = STATE_ENTRY(RULE, rule, key, &rule);
    if (!text)
        entry.body_case = STATE__ENTRY__BODY__NOT_SET;
    journal_write(&journal, &entry);
}

static int note(void *unused, const State__Entry *entry) {
    (void)unused;
    error_append(&seen, "%s", entry->rule->subject);
    return 0;
}

/* Closes it, and returns what the next daemon would find. */
static const char *reopened(const char *epoch, bool is_whole) {
    journal_close(&journal, true);
    CHECK_EQ(open_it(epoch), is_whole);
    seen.text[0] = '\0';
    journal_replay(&journal, note, NULL);
    return seen.text;
}

static off_t size_of(const char *name) {
    struct stat status;
    return stat(name, &status) == 0 ? status.st_size : -1;
}

static void the_last_change_of_each_key_counts(void) {
    start();
    put(1, "a");
    put(2, "b");
    put(3, "c");
    put(1, "A");
    put(2, NULL);
    CU_ASSERT_STRING_EQUAL(reopened("now", true), "Ac");
    CU_ASSERT_STRING_EQUAL(reopened("after a boot", true), "");
    CU_ASSERT(size_of("journal.damaged") < 0);
    journal_close(&journal, false);
    CU_ASSERT(size_of("journal") < 0);
}

static void the_file_does_not_grow_with_changes(void) {
    start();
    put(1, "a");
    for (int i = 0; i < 50000; i++)
        put(2, "b");
    CU_ASSERT(size_of("journal") < 300 << 10);
    CU_ASSERT_STRING_EQUAL(reopened("now", true), "ab");
    journal_close(&journal, false);
}

static void damage_anywhere_is_set_aside_and_gives_what_came_before(void) {
    for (off_t offset = 0, end = 1; offset < end; offset++) {
        start();
        const off_t heading = size_of("journal");
        put(1, "a");
        const off_t middle = size_of("journal");
        put(2, "b");
        end = size_of("journal");
        const int file = open("journal", O_WRONLY);
        REQUIRE(pwrite(file, "\xfe", 1, offset) == 1);
        close(file);
        /* Another epoch is no damage. */
        const bool is_in_epoch =
            offset >= (off_t)sizeof "gpucached journal 1" - 1 && offset < heading;
        CU_ASSERT_STRING_EQUAL(reopened("now", is_in_epoch), offset < middle ? "" : "a");
        CHECK_EQ(size_of("journal.damaged") == end, !is_in_epoch);
        put(3, "c");
        CU_ASSERT_STRING_EQUAL(reopened("now", true), offset < middle ? "c" : "ac");
        journal_close(&journal, false);
    }
}

static void one_that_is_cut_short_or_of_a_later_release_is_set_aside(void) {
    start();
    put(1, "a");
    put(2, "b");
    REQUIRE(truncate("journal", size_of("journal") - 1) == 0);
    CU_ASSERT_STRING_EQUAL(reopened("now", false), "a");
    sandbox_write("journal", "gpucached journal 2 now\nmore");
    CU_ASSERT_STRING_EQUAL(reopened("now", false), "");
    CHECK_HAS(sandbox_read("journal.damaged"), "more");
    journal_close(&journal, false);
}

static void a_full_disk_leaves_it_whole_and_is_made_up_for(void) {
    start();
    put(1, "a");
    const off_t size = size_of("journal");
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){(rlim_t)size + 3, before.rlim_max});
    put(2, "b");
    setrlimit(RLIMIT_FSIZE, &before);
    CU_ASSERT(size_of("journal") == size);
    CU_ASSERT_STRING_EQUAL(reopened("now", true), "ab");
    journal_close(&journal, false);
}

/* The daemon that could not write is killed, or ends while the disk is still full. */
static void one_that_lacks_a_change_is_not_taken_as_whole(void) {
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_IGN);
    for (int had_file = 0; had_file < 2; had_file++) {
        start();
        put(1, "a");
        journal_close(&journal, had_file);
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, before.rlim_max});
        open_it("now");
        put(2, "b");
        const int result = journal_catch_up(&journal);
        journal_close(&journal, true);
        setrlimit(RLIMIT_FSIZE, &before);
        CHECK_EQ(result, -EFBIG);
        CU_ASSERT(size_of("journal") >= 0);
        CU_ASSERT_FALSE(open_it("now"));
        CU_ASSERT(size_of("journal.damaged") < 0);
        CU_ASSERT_STRING_EQUAL(reopened("now", true), had_file ? "a" : "");
        journal_close(&journal, false);
    }
}

static void a_lazy_one_writes_many_changes_at_once(void) {
    start();
    journal.is_lazy = true;
    const off_t size = size_of("journal");
    put(1, "a");
    put(2, "b");
    CHECK_EQ(size_of("journal"), size);
    for (int i = 0; i < 50000; i++)
        put(3, i % 2 ? "c" : NULL);
    CU_ASSERT(size_of("journal") > size);
    put(1, "A");
    CU_ASSERT_STRING_EQUAL(reopened("now", true), "Abc");
    journal_close(&journal, false);
}

static const struct test tests[] = {
    TEST(the_last_change_of_each_key_counts),
    TEST(the_file_does_not_grow_with_changes),
    TEST(damage_anywhere_is_set_aside_and_gives_what_came_before),
    TEST(one_that_is_cut_short_or_of_a_later_release_is_set_aside),
    TEST(a_full_disk_leaves_it_whole_and_is_made_up_for),
    TEST(one_that_lacks_a_change_is_not_taken_as_whole),
    TEST(a_lazy_one_writes_many_changes_at_once),
};
TESTS_MAIN("journal", tests)
