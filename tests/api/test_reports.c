/* What a pool prints and says. TEST_SHOW_OUTPUT=1 shows the texts. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/api/output.h"

#define FIELD ((size_t)3145728)
#define HOSTILE "%s%n\n\033[2Jfake\xff"
#define HOSTILE_SHOWN "%s%n\\x0a\\x1b[2Jfake\\xff"

static const char *printed_stats(gpucache_pool *pool, struct gpucache_print how) {
    how.size = sizeof how;
    OK(gpucache_pool_print_stats(pool, capture_file(), &how));
    return captured_file();
}
#define PRINTED_STATS(pool, ...) printed_stats(pool, (struct gpucache_print){__VA_ARGS__})

static void each_verbosity_adds_lines_under_the_prefix(void) {
    gpucache_pool *pool = new_pool("policy=exact");
    labelled_block(pool, WHOLE, "rho");
    free_block(pool, new_block(pool, 4 * MIB, NULL), NULL);
    static const struct {
        size_t lines;
        const char *words;
    } levels[] = {
        {1, "20 MiB live in 1 block, 4 MiB free, 24 MiB leased in 2 segments, +2 new\n"},
        {5, "space efficiency 83.3% now, 100.0% at the high-water mark\n"},
        {7, "4194304 bytes (4 MiB): 0 live, 1 free, +0 new\n"},
        {9, "20971520 bytes  rho\n"},
    };
    for (size_t i = 0; i < LENGTH(levels); i++) {
        const char *text = PRINTED_STATS(pool, .prefix = "[rank 3] ", .verbosity = (int)i);
        CHECK_LINES(text, levels[i].lines);
        CHECK_EQ(count_in(text, "[rank 3] "), levels[i].lines);
        CHECK_HAS(text, levels[i].words);
    }
    capture_stderr();
    OK(gpucache_pool_print_stats(pool, NULL, NULL));
    const char *text = captured_stderr();
    CHECK_EQ(count_in(text, "gpucache: "), 5);
    CHECK_HAS(text, "2 allocations, 1 free, 2 leases\n");
}

static void new_counts_start_again_at_each_print(void) {
    gpucache_pool *pool = new_pool("policy=exact");
    char *first = new_block(pool, WHOLE, NULL);
    new_block(pool, WHOLE, NULL);
    new_block(pool, 4 * MIB, NULL);
    const char *text = PRINTED_STATS(pool, .verbosity = 2);
    CHECK_HAS(text, "segments, +3 new\n");
    CHECK_HAS(text, "(20 MiB): 2 live, 0 free, +2 new\n");

    free_block(pool, first, NULL);
    new_block(pool, WHOLE, NULL);
    new_block(pool, 4 * MIB, NULL);
    text = PRINTED_STATS(pool, .verbosity = 2);
    CHECK_HAS(text, "segments, +1 new\n");
    CHECK_HAS(text, "(20 MiB): 2 live, 0 free, +0 new\n");
    CHECK_HAS(text, "(4 MiB): 2 live, 0 free, +1 new\n");
}

static void bytes_are_shown_in_the_callers_unit(void) {
    gpucache_pool *pool = new_pool("policy=exact");
    new_block(pool, FIELD, NULL);
    new_block(pool, FIELD, NULL);
    free_block(pool, new_block(pool, 2 * FIELD, NULL), NULL);
    const char *text =
        PRINTED_STATS(pool, .verbosity = 2, .unit_bytes = FIELD, .unit_name = "fields");
    CHECK_HAS(text, ": 2.00 fields live in 2 blocks");
    CHECK_HAS(text, "high-water mark 4.00 fields live");
    CHECK_HAS(text, "3145728 bytes (1.00 fields): 2 live, 0 free, +2 new\n");
    CHECK_HAS(text, "6291456 bytes (2.00 fields): 0 live, 1 free, +1 new\n");
    CHECK_LACKS(text, "MiB");
    CHECK_HAS(PRINTED_STATS(pool, .unit_bytes = FIELD), "2.00 units live");
}

static void settings_show_the_bin_table(void) {
    gpucache_pool *pool =
        new_pool("policy=bins,bin_growth=8,min_bin=3,max_bin=7,max_cached_bytes=6MiB");
    OK(gpucache_pool_set(pool, "timing=on"));
    OK(gpucache_pool_print_settings(pool, capture_file()));
    const char *text = captured_file();
    static const char *const parts[] = {"policy=bins\n", "bin_growth=8\n", "timing=on\n",
                                        "6 MiB",         "(512 B)",        "(4 KiB)",
                                        "(32 KiB)",      "(256 KiB)",      "(2 MiB)"};
    for (size_t i = 0; i < LENGTH(parts); i++)
        CHECK_HAS(text, parts[i]);
    CHECK_EQ(count_in(text, "  bin "), 5);
    CHECK_LACKS(text, "headroom");
    OK(gpucache_pool_print_settings(new_pool(NULL), capture_file()));
    CHECK_LACKS(captured_file(), "  bin ");
}

static void a_report_that_cannot_be_written_fails(void) {
    gpucache_pool *pool = new_pool(NULL);
    int ends[2];
    OK(pipe(ends));
    close(ends[0]);
    FILE *broken = fdopen(ends[1], "w");
    REQUIRE(broken);
    OK(setvbuf(broken, NULL, _IONBF, 0));
    CHECK_FAILS(gpucache_pool_print_stats(pool, broken, NULL), -EIO, "Broken pipe");
    CHECK_FAILS(gpucache_pool_print_blocks(pool, broken), -EIO, "cannot be written");
    CHECK_FAILS(gpucache_pool_print_settings(pool, broken), -EIO, "cannot be written");
    fclose(broken);
}

static void the_debug_log_is_switched_at_run_time(void) {
    gpucache_pool *pool = new_pool("max_alloc=64MiB");
    void *none;
    capture_stderr();
    free_block(pool, new_block(pool, KIB, NULL), NULL);
    OK(gpucache_pool_set(pool, "debug=on"));
    char *block = labelled_block(pool, WHOLE - 1, "rho");
    free_block(pool, block, NULL);
    free_block(pool, new_block(pool, WHOLE, NULL), NULL);
    CHECK_EQ(gpucache_pool_alloc(pool, &none, 65 * MIB, NULL), -E2BIG);
    OK(gpucache_pool_set(pool, "debug=off"));
    free_block(pool, new_block(pool, WHOLE, NULL), NULL);
    const char *text = captured_stderr();
    CHECK_LINES(text, 5);
    CHECK_HAS(text, text_of("%s: allocated %p \"rho\", 20971519 bytes (block of 20971520) on "
                            "stream 0; 20971520 live, 2097152 free\n",
                            memory_name(), (void *)block));
    CHECK_HAS(text, text_of("freed %p \"rho\", 20971519 bytes", (void *)block));
    CHECK_HAS(text, text_of("reused %p, 20971520 bytes", (void *)block));
    CHECK_HAS(text, "failed to allocate 68157440 bytes on stream 0;");
}

/* ---- Labels ---- */

struct listing {
    gpucache_pool *pool;
    size_t count, bytes;
    uintptr_t last;
    char labels[512];
};

/* It frees the block too, as no lock is held. */
static void list_block(const struct gpucache_block *block, void *context) {
    struct listing *listing = context;
    const size_t used = strlen(listing->labels);
    CU_ASSERT((uintptr_t)block->ptr > listing->last);
    listing->last = (uintptr_t)block->ptr;
    listing->count++;
    listing->bytes += block->bytes;
    free_block(listing->pool, block->ptr, NULL);
    snprintf(listing->labels + used, sizeof listing->labels - used, "<%s>", block->label);
}

static void live_blocks_are_listed_with_their_labels(void) {
    struct listing listing = {.pool = new_pool(NULL)};
    char label[] = "copied";
    void *aligned;
    labelled_block(listing.pool, 100, label);
    label[0] = '-';
    new_block(listing.pool, WHOLE, NULL);
    OK(gpucache_pool_alloc_ex(listing.pool, &aligned, 7, NULL, 64 * KIB, "aligned"));
    free_block(listing.pool, labelled_block(listing.pool, KIB, "gone"), NULL);
    new_block(listing.pool, KIB, NULL); /* where that was */
    free_block(listing.pool, new_block(listing.pool, 2 * KIB, NULL), NULL);

    OK(gpucache_pool_print_blocks(listing.pool, capture_file()));
    const char *text = captured_file();
    CHECK_LINES(text, 5);
    CHECK_HAS(text, text_of("%p %12d bytes  aligned\n", aligned, 7));
    CHECK_EQ(count_in(text, "(no label)"), 2);

    OK(gpucache_pool_blocks(listing.pool, list_block, &listing));
    CHECK_EQ(listing.count, 4);
    CHECK_EQ(listing.bytes, WHOLE + KIB + 107);
    CHECK_HAS(listing.labels, "<copied>");
    CHECK_EQ(count_in(listing.labels, "<>"), 2);
    CHECK_EQ(stats_of(listing.pool).live, 0);
}

static void a_callers_text_stays_text(void) {
    gpucache_pool *pool = new_pool("debug=on,max_alloc=1MiB");
    void *none;
    capture_stderr();
    labelled_block(pool, 1, HOSTILE);
    labelled_block(pool, 1, "densité ρ");
    CHECK_FAILS(gpucache_pool_alloc_ex(pool, &none, WHOLE, NULL, 0, HOSTILE), -E2BIG,
                HOSTILE_SHOWN);
    OK(gpucache_pool_print_stats(
        pool, NULL,
        &(struct gpucache_print){sizeof(struct gpucache_print), HOSTILE, 0, 1, HOSTILE}));
    OK(gpucache_pool_close(pool));
    const char *text = captured_stderr();
    CHECK_LINES(text, 7);
    CHECK_EQ(count_in(text, HOSTILE_SHOWN), 7);
    CHECK_EQ(count_in(text, "densité ρ"), 2);
    CHECK_LACKS(text, "\033");
}

static void a_long_label_is_cut_and_hides_nothing(void) {
    static char label[10000];
    memset(label, 1, sizeof label - 1);
    gpucache_pool *pool = new_pool("debug=on");
    capture_stderr();
    labelled_block(pool, 1, label);
    OK(gpucache_pool_close(pool));
    const char *text = captured_stderr();
    CHECK_EQ(count_in(text, "\\x01"), 2 * 255);
    CHECK_HAS(text, "256 live");
}

/* ---- At the end ---- */

static const char *printed_at_close(gpucache_pool *pool) {
    capture_stderr();
    OK(gpucache_pool_close(pool));
    return captured_stderr();
}

static void leaks_are_reported_at_close(void) {
    gpucache_pool *leaky = new_pool(NULL), *quiet = new_pool("leak_report=off"),
                  *tidy = new_pool(NULL), *sieve = new_pool(NULL);
    char *block = labelled_block(leaky, 1000, "halo");
    labelled_block(quiet, 1000, "halo");
    free_block(tidy, new_block(tidy, 1000, NULL), NULL);
    for (int i = 0; i < 150; i++)
        new_block(sieve, 1, NULL);

    const char *text = printed_at_close(leaky);
    CHECK_HAS(text, "leak: closed with 1 block, 1000 B in all\n");
    CHECK_HAS(text, text_of("%p %12d bytes  halo\n", (void *)block, 1000));
    CHECK_LINES(printed_at_close(quiet), 0);
    CHECK_LINES(printed_at_close(tidy), 0);
    text = printed_at_close(sieve);
    CHECK_LINES(text, 102);
    CHECK_HAS(text, "and 50 more");
}

static void stats_are_printed_at_close_if_asked(void) {
    gpucache_pool *pool = new_pool("stats_at_close=on,timing=on");
    free_block(pool, new_block(pool, WHOLE, NULL), NULL);
    const char *text = printed_at_close(pool);
    CHECK_HAS(text, "high-water mark 20 MiB live");
    CHECK_HAS(text, "ms allocating");
}

/* It is registered before the library's own handler, and so runs after it. */
static void check_printed_at_exit(void) {
    const char *text = captured_stderr();
    MUST(count_in(text, "high-water mark 20 MiB live") == 1);
    MUST(count_in(text, "\n") == 5);
}

static void stats_are_printed_at_exit_if_asked(void) {
    OK(atexit(check_printed_at_exit));
    capture_stderr();
    new_block(new_pool(NULL), KIB, NULL);
    CU_ASSERT_PTR_NOT_NULL(new_block(new_pool("stats_at_close=on"), WHOLE, NULL));
}

/* ---- Failures ---- */

static const char *failure_of(gpucache_pool *pool, size_t size, int code) {
    void *none;
    CHECK_EQ(gpucache_pool_alloc_ex(pool, &none, size, NULL, 0, "halo"), code);
    fprintf(capture_file(), "%s\n", gpucache_last_error());
    return captured_file();
}

static void a_failure_names_the_device_and_the_use_of_each_kind(void) {
    need_capacity();
    gpucache_pool *pool = new_pool(NULL), *other;
    new_block(pool, WHOLE, NULL);
    new_block(new_pool(NULL), WHOLE, NULL);
    static const char *const kinds[] = {"pinned", "managed:0"};
    for (size_t i = 0; i < LENGTH(kinds) && !on_host(); i++) {
        OK(gpucache_pool_open(&other, kinds[i], NULL));
        new_block(other, KIB, NULL);
    }
    const char *text = failure_of(pool, CAPACITY - WHOLE, -ENOMEM);
    CHECK_HAS(text, text_of("out of memory on %s%s", memory_name(), on_host() ? "," : " ("));
    CHECK_LACKS(text, " ()");
    CHECK_HAS(text, "236 MiB (247463936 bytes) for \"halo\"");
    CHECK_HAS(text, text_of("%s: 40 MiB live of 40 MiB leased", memory_name()));
    for (size_t i = 0; i < LENGTH(kinds) && !on_host(); i++)
        CHECK_HAS(text, text_of("%s: 1 KiB live of 2 MiB leased", kinds[i]));
}

static void a_failure_names_the_rank(void) {
    /* Each takes precedence over those before it. */
    static const char *const launchers[][3] = {
        {"PMIX_RANK", "PMIX_SIZE", "MPI"},
        {"SLURM_PROCID", "SLURM_NTASKS", "Slurm"},
        {"PMI_RANK", "PMI_SIZE", "MPI"},
        {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MPI"},
        {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "MPI"},
    };
    for (size_t i = 0; i < LENGTH(launchers); i++)
        OK(unsetenv(launchers[i][0]) || unsetenv(launchers[i][1]));
    gpucache_pool *pool = new_pool("max_alloc=1MiB");
    CHECK_LACKS(failure_of(pool, WHOLE, -E2BIG), "rank");
    for (size_t i = 0; i < LENGTH(launchers); i++) {
        OK(setenv(launchers[i][0], text_of("%zu", i), 1));
        CHECK_HAS(failure_of(pool, WHOLE, -E2BIG), text_of("%s rank %zu,", launchers[i][2], i));
        OK(setenv(launchers[i][1], "64", 1));
        CHECK_HAS(failure_of(pool, WHOLE, -E2BIG), text_of("rank %zu of 64,", i));
    }
    OK(setenv("OMPI_COMM_WORLD_RANK", "1\n2", 1));
    CHECK_LINES(failure_of(pool, WHOLE, -E2BIG), 1);
}

static const struct test tests[] = {
    TEST(each_verbosity_adds_lines_under_the_prefix),
    TEST(new_counts_start_again_at_each_print),
    TEST(bytes_are_shown_in_the_callers_unit),
    TEST(settings_show_the_bin_table),
    TEST(a_report_that_cannot_be_written_fails),
    TEST(the_debug_log_is_switched_at_run_time),
    TEST(live_blocks_are_listed_with_their_labels),
    TEST(a_callers_text_stays_text),
    TEST(a_long_label_is_cut_and_hides_nothing),
    TEST(leaks_are_reported_at_close),
    TEST(stats_are_printed_at_close_if_asked),
    TEST(stats_are_printed_at_exit_if_asked),
    TEST(a_failure_names_the_device_and_the_use_of_each_kind),
    TEST(a_failure_names_the_rank),
};

API_TESTS_MAIN("reports", tests, ON_HOST | ON_GPU)
