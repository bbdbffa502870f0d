/* gpucachectl replay --plot and --fit, on small traces and host memory. */
#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/bytes.h"
#include "common/clock.h"
#include "tests/ctl/fixture.h"
#include "tests/support/runner.h"
#include "tests/support/text.h"

/* Pairs of small operations, and in their middle one block of `spike` bytes, freed at once. */
static void write_spike(const char *path, unsigned pairs, uint64_t spike) {
    FILE *file = fopen(path, "w");
    REQUIRE(file);
    fputs(LOG_HEADER, file);
    for (unsigned i = 0; i < pairs; i++) {
        const unsigned long long size = i == pairs / 2 + 1 ? spike : 1024;
        fprintf(file, "1,t,allocate,0xa,%llu,0\n1,t,free,0xa,%llu,0\n", size, size);
    }
    fclose(file);
}

static size_t count_files(const char *pattern) {
    glob_t found;
    const size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return count;
}

/* ---- Plots ---- */

/* How often the first shape of this class rises more than 100 pixels above its base. */
static unsigned spikes_drawn(const char *picture, const char *series) {
    char start[64];
    snprintf(start, sizeof start, "<path class=\"%s\" d=\"M", series);
    const char *path = strstr(picture, start);
    REQUIRE(path);
    const double base = strtod(strchr(path + strlen(start), ' '), NULL);
    unsigned count = 0;
    for (; *path != 'z'; path++)
        count += *path == 'V' && strtod(path + 1, NULL) < base - 100;
    return count;
}

static void a_plot_keeps_a_peak_of_one_operation(void) {
    fixture_daemon(300 * MIB);
    write_spike("spike.csv", 20000, 256 * MIB);
    /* The segment is given up at once, so no sample between two runs could see it leased. */
    const json_t *json =
        json_of(CTL("replay", "--memory=host", "--json", "--passes=5",
                    "--options=max_cached_bytes=4MiB", "--plot=a.svg", "spike.csv"));
    CHECK_EQ(count_at(json, "peak_leased"), 258 * MIB);
    /* A second small segment may be made while the first is on its way back to the daemon. */
    const uint64_t reserved = count_at(host_in(json_of(CTL("stats", "--json"))), "peak_reserved");
    CU_ASSERT(reserved == 258 * MIB || reserved == 260 * MIB);
    const char *picture = sandbox_read("a.svg");
    CHECK_SAYS(picture, "peaks: 256 MiB requested, 258 MiB leased, %s reserved", BYTES(reserved));
    CHECK_HAS(picture, "</svg>");
    CHECK_EQ(spikes_drawn(picture, "requested"), 5);
    CHECK_EQ(spikes_drawn(picture, "leased"), 5);
    CU_ASSERT(strlen(picture) < 32 * KIB);
}

static void names_stay_text_in_a_plot_of_turns(void) {
    fixture_daemon(100 * MIB);
    write_spike("<script>&\xff\xef\xbf\xbf.csv", 20, 64 * MIB);
    write_spike("b.csv", 20, 80 * MIB);
    json_of(CTL("replay", "--memory=host", "--json", "--take-turns", "--plot=a.svg", "b.csv",
                "<script>&\xff\xef\xbf\xbf.csv"));
    const char *picture = sandbox_read("a.svg");
    CHECK_HAS(picture, ">&#60;script&#62;&#38;\\xff\xef\xbf\xbd</text>");
    CHECK_HAS(picture, "peaks: 64 MiB requested, 66 MiB leased<");
    /* Each gave its segment to the other, so together they never held both. */
    CHECK_HAS(picture, "peaks: 80 MiB requested, 84 MiB leased, ");
}

static void a_replay_that_runs_out_is_drawn_up_to_there(void) {
    fixture_daemon(100 * MIB);
    write_spike("big.csv", 100, 128 * MIB);
    for (int takes_turns = 0; takes_turns < 2; takes_turns++) {
        unlink("a.svg");
        const struct outcome *run = CTL("replay", "--memory=host", "--plot=a.svg", "big.csv",
                                        takes_turns ? "--take-turns" : NULL);
        CHECK_EQ(run->status, 4);
        CHECK_HAS(run->err, "big.csv: line 104: cannot allocate");
        CHECK_HAS(sandbox_read("a.svg"), "ran out of memory here</text></g>\n</svg>");
    }
}

static void a_failure_leaves_the_files_as_they_were(void) {
    fixture_daemon(GIB);
    write_spike("a.csv", 4, MIB);
    sandbox_write("bad.csv", LOG_HEADER "1,t,allocate,0xa,many,0\n");
    sandbox_write("a.svg", "earlier");
    CHECK_EQ(CTL("replay", "--memory=host", "--plot=a.svg", "bad.csv")->status, 5);
    CHECK_EQ(CTL("replay", "--memory=cuda:99", "--plot=a.svg", "a.csv")->status, 3);
    CU_ASSERT_STRING_EQUAL(sandbox_read("a.svg"), "earlier");

    CHECK_HAS(CTL("replay", "--take-turns", "--plot", "bad.csv", "a.csv")->err, "ends in .svg");
    CHECK_HAS(sandbox_read("bad.csv"), "many");
    CHECK_HAS(CTL("replay", "--plot=absent/a.svg", "bad.csv")->err, "absent/a.svg: cannot write");
    REQUIRE(symlink("/dev/full", "full.svg") == 0);
    CHECK_EQ(CTL("replay", "--memory=host", "--plot=full.svg", "a.csv")->status, 1);
    CHECK_EQ(count_files(".gpucachectl-*"), 0);
}

static void the_peak_of_turns_is_their_own_on_a_used_daemon(void) {
    fixture_daemon(GIB);
    write_spike("big.csv", 4, 512 * MIB);
    write_spike("small.csv", 4, 64 * MIB);
    json_of(CTL("replay", "--memory=host", "--json", "big.csv"));
    json_of(CTL("trim", "--json"));
    const json_t *json =
        json_of(CTL("replay", "--memory=host", "--json", "--take-turns", "small.csv"));
    CHECK_EQ(count_at(json, "peak_reserved"), 66 * MIB);
}

/* ---- Fits ---- */

static void use_own_tmpdir(void) {
    char *folder = get_current_dir_name();
    REQUIRE(folder && setenv("TMPDIR", folder, 1) == 0);
    free(folder);
}

static void a_fit_leaves_the_running_daemon_alone_and_its_sizes_hold(void) {
    fixture_daemon(2 * MIB);
    use_own_tmpdir();
    /* Far more than any machine's RAM; and two blocks that bins round up to twice their size. */
    write_spike("a.csv", 4, 1024 * GIB);
    sandbox_write("b.csv", LOG_HEADER "1,t,allocate,0xa,68157440,0\n1,t,allocate,0xb,68157440,0\n");
    json_t *json =
        json_incref(json_of(CTL("replay", "--fit", "--json", "--options=poison=on,page_size=1GiB",
                                "--passes=1", "b.csv", "a.csv")));
    CHECK_EQ(count_at(host_in(json_of(CTL("stats", "--json"))), "leases"), 0);
    CHECK_EQ(count_files("gpucache-fit-*"), 0);
    CHECK_EQ(json_array_size(json_object_get(json, "fits")), 6 * 3);

    const json_t *turns = item_at(json, "fits", 0), *too_large = item_at(json, "fits", 10),
                 *bins = item_at(json, "fits", 11);
    CU_ASSERT(json_is_null(json_object_get(turns, "trace")));
    CU_ASSERT(count_at(turns, "smallest") >= count_at(json, "peak_requested"));
    CU_ASSERT(json_is_null(json_object_get(too_large, "smallest")));
    CHECK_HAS(text_at(too_large, "reason"), "max_bin");
    CU_ASSERT_STRING_EQUAL(text_at(bins, "policy"), "bins");
    const json_t *sleeping = json_object_get(json, "sleeping");
    const uint64_t a = count_at(item_at(json, "fits", 1), "recommended"),
                   b = count_at(item_at(json, "fits", 2), "recommended");
    CU_ASSERT(count_at(sleeping, "capacity") == a &&
              count_at(sleeping, "backup_capacity") == a + b);
    const uint64_t smallest = count_at(bins, "smallest");
    CU_ASSERT(count_at(bins, "recommended") >= smallest * 105 / 100);
    json_decref(json);

    fixture_daemon(smallest);
    CHECK_EQ(CTL("replay", "--memory=host", "--options=policy=bins", "b.csv")->status, 0);
    fixture_daemon(smallest * 98 / 100);
    CHECK_EQ(CTL("replay", "--memory=host", "--options=policy=bins", "b.csv")->status, 4);
}

static void a_fit_needs_no_daemon_and_says_what_it_leaves_out(void) {
    fixture_daemon(0);
    write_spike("a.csv", 4, 64 * MIB);
    const struct outcome *run = CTL("replay", "--fit", "--options=policy=exact", "a.csv");
    CHECK_EQ(run->status, 0);
    CHECK_HAS(run->out, "exact       64 MiB      64 MiB     1.00x       68 MiB  a\n\n");
    CHECK_HAS(run->out, "CUDA context");
    CU_ASSERT_STRING_EQUAL(run->err, "");
    CHECK_EQ(CTL("replay", "--fit", "--options=policy=pool,max_alloc=1MiB", "a.csv")->status, 4);
    CHECK_EQ(CTL("replay", "--fit", "--options=initial_size=50%", "a.csv")->status, 2);
    CHECK_EQ(CTL("replay", "--fit", "--options=page_size=3MiB,policy=paged", "a.csv")->status, 2);
}

static void an_interrupted_fit_leaves_nothing(void) {
    fixture_daemon(0);
    use_own_tmpdir();
    REQUIRE(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
    write_spike("a.csv", 2000, 64 * MIB);
    const pid_t pid =
        CTL_START("replay", "--fit", "--passes=10000", "--options=policy=direct", "a.csv");
    while (count_files("gpucache-fit-*/*.sock") == 0) {
        REQUIRE(waitpid(pid, NULL, WNOHANG) == 0);
        sleep_us(2000);
    }
    kill(pid, SIGTERM);
    CHECK_EQ(ctl_finish(pid)->status, 128 + SIGTERM);
    while (wait(NULL) > 0) /* for its daemon and its worker */
        continue;
    CHECK_EQ(count_files("gpucache-fit-*"), 0);
}

static const struct test tests[] = {
    TEST(a_plot_keeps_a_peak_of_one_operation),
    TEST(names_stay_text_in_a_plot_of_turns),
    TEST(a_replay_that_runs_out_is_drawn_up_to_there),
    TEST(a_failure_leaves_the_files_as_they_were),
    TEST(the_peak_of_turns_is_their_own_on_a_used_daemon),
    TEST(a_fit_leaves_the_running_daemon_alone_and_its_sizes_hold),
    TEST(a_fit_needs_no_daemon_and_says_what_it_leaves_out),
    TEST(an_interrupted_fit_leaves_nothing),
};
TESTS_MAIN("sizing", tests)
