/* gpucachectl replay, on small traces and host memory. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "common/bytes.h"
#include "common/clock.h"
#include "tests/ctl/fixture.h"
#include "tests/support/runner.h"

#define ALLOCATE_64_MIB(pointer) "1,t,allocate," pointer ",67108864,0\n"

static void a_log_from_standard_input_replays_with_warnings(void) {
    fixture_daemon(GIB);
    sandbox_write("stdin", LOG_HEADER ALLOCATE_64_MIB("0xa") "1,t,allocate,(nil),0,0\n"
                                                             "1,t,free,0xb,8,0\n1,t,fr");
    const struct outcome *run = CTL("replay", "--memory=host", "--json", "--passes=3", "-");
    const json_t *json = json_of(run);
    CHECK_HAS(run->err, "standard input: line 4: skipped a free");
    CHECK_HAS(run->err, "line 5: skipped the last line");
    CU_ASSERT_PTR_NULL(strchr(run->err, '\r'));
    CHECK_EQ(count_at(json, "operations"), 2);
    CHECK_EQ(count_at(json, "unknown_frees"), 1);
    CHECK_EQ(count_at(json, "peak_requested"), 64 * MIB);
    /* The block that the log leaves live is freed between passes. */
    CHECK_EQ(count_at(json, "peak_leased"), 64 * MIB);
    CHECK_EQ(count_at(json, "leases"), 1);
    CHECK_EQ(count_at(item_at(json, "passes", 2), "leases"), 0);
    CU_ASSERT(json_is_real(json_object_get(json, "ns_per_operation")));
    CHECK_HAS(CTL("replay", "--memory=host", "-")->out, "1 lease,");
}

/* Each block is freed by another thread, and there is room for only one. */
static void rows_keep_their_order_across_many_threads(void) {
    fixture_daemon(64 * MIB);
    FILE *file = fopen("threads.csv", "w");
    REQUIRE(file);
    fputs(LOG_HEADER, file);
    for (unsigned i = 0; i < 1000; i++)
        fprintf(file, "%u,t,allocate,0xa,67108864,0x50\n%u,t,free,0xa,67108864,0x60\n", i % 100,
                (i + 37) % 100);
    fclose(file);
    const json_t *json = json_of(CTL("replay", "--memory=host", "--json", "threads.csv"));
    CHECK_EQ(count_at(json, "operations"), 2000);
    CHECK_EQ(count_at(json, "threads"), 100);
    CHECK_EQ(count_at(json, "leases"), 1);
}

static void each_failure_has_its_status(void) {
    fixture_daemon(100 * MIB);
    sandbox_write("big.csv", LOG_HEADER ALLOCATE_64_MIB("0xa") "2,t,allocate,0xb,67108864,0\n");
    sandbox_write("bad.csv", LOG_HEADER "1,t,allocate,0xa,many,0\n");

    const struct outcome *run = CTL("replay", "--memory=host", "--json", "big.csv");
    CHECK_EQ(run->status, 4);
    CHECK_HAS(run->err, "big.csv: line 3: cannot allocate");
    CHECK_HAS(run->err, BYTES(100 * MIB));
    CU_ASSERT_PTR_NULL(strstr(run->err, "leak"));
    CU_ASSERT_STRING_EQUAL(run->out, "");

    run = CTL("replay", "--memory=host", "--take-turns", "big.csv");
    CHECK_EQ(run->status, 4);
    CHECK_HAS(run->err, "big.csv: line 3: ");
    CU_ASSERT_PTR_NULL(strstr(run->err, "leak"));

    run = CTL("replay", "--memory=host", "bad.csv");
    CHECK_EQ(run->status, 5);
    CHECK_HAS(run->err, "bad.csv: line 2: Size is \"many\"");
    CHECK_EQ(CTL("replay", "--memory=host", "absent.csv")->status, 5);
    CHECK_EQ(CTL("replay", "--memory=host", ".")->status, 5);

    run = CTL("replay", "--memory=host", "--options=colour=red", "big.csv");
    CHECK_EQ(run->status, 2);
    CHECK_HAS(run->err, "colour");
    CHECK_EQ(CTL("replay", "--memory=cuda:99", "big.csv")->status, 3);
}

static void options_can_do_without_the_daemon(void) {
    fixture_daemon(0);
    sandbox_write("a.csv", LOG_HEADER ALLOCATE_64_MIB("0xa"));
    const json_t *json =
        json_of(CTL("replay", "--memory=host", "--options=daemon=off", "--json", "a.csv"));
    CU_ASSERT(json_is_true(json_object_get(json, "local")));
}

/* Starts two jobs, of which the second waits for memory that the first never frees. */
static pid_t start_stuck_turns(pid_t *holder, pid_t *waiter) {
    fixture_daemon(100 * MIB);
    sandbox_write("waiter.csv", LOG_HEADER "1,t,allocate,0x1,1,0\n" ALLOCATE_64_MIB("0xa"));
    sandbox_write("holder.csv", LOG_HEADER ALLOCATE_64_MIB("0xa") "1,t,allocate,(nil),0,0\n");
    const pid_t parent = CTL_START("replay", "--memory=host", "--options=wait_ms=3600000",
                                   "--take-turns", "waiter.csv", "holder.csv");
    const json_t *stats;
    /* The first two leases count as waiters too, until they are granted. */
    while (count_at(host_in(stats = json_of(CTL("stats", "--json"))), "waiters") == 0 ||
           count_at(host_in(stats), "leased") < 66 * MIB) {
        REQUIRE(waitpid(parent, NULL, WNOHANG) == 0);
        sleep_us(5000);
    }
    /* Largest first, and named after their traces. */
    CU_ASSERT_STRING_EQUAL(text_at(item_at(stats, "clients", 0), "name"), "holder");
    CU_ASSERT_STRING_EQUAL(text_at(item_at(stats, "clients", 1), "name"), "waiter");
    *holder = (pid_t)count_at(item_at(stats, "clients", 0), "pid");
    *waiter = (pid_t)count_at(item_at(stats, "clients", 1), "pid");
    REQUIRE(*holder > 0 && *waiter > 0);
    return parent;
}

static void a_dying_worker_ends_the_turns(void) {
    pid_t workers[2];
    for (size_t victim = 0; victim < 2; victim++) {
        const pid_t parent = start_stuck_turns(&workers[0], &workers[1]);
        kill(workers[victim], SIGKILL);
        CHECK_EQ(ctl_finish(parent)->status, 1);
        CHECK_EQ(kill(workers[1 - victim], 0), -1);
    }
}

static void a_dying_parent_leaves_no_worker(void) {
    REQUIRE(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
    pid_t holder, waiter;
    const pid_t parent = start_stuck_turns(&holder, &waiter);
    kill(parent, SIGKILL);
    CHECK_EQ(ctl_finish(parent)->status, 128 + SIGKILL);
    CHECK_EQ(waitpid(holder, NULL, 0), holder);
    CHECK_EQ(waitpid(waiter, NULL, 0), waiter);
}

static const struct test tests[] = {
    TEST(a_log_from_standard_input_replays_with_warnings),
    TEST(rows_keep_their_order_across_many_threads),
    TEST(each_failure_has_its_status),
    TEST(options_can_do_without_the_daemon),
    TEST(a_dying_worker_ends_the_turns),
    TEST(a_dying_parent_leaves_no_worker),
};
TESTS_MAIN("replay", tests)
