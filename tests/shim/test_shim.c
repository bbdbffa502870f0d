/* gpucachectl run counts the memory of programs that know nothing of gpucache, and with --preload
 * caches it. */
#include "tests/shim/fixture.h"

static const char *const modes[] = {"--", "--preload"};
static const char *const kinds[] = {"plain",   "pitched", "small", "array",
                                    "ordered", "pooled",  "mapped"};

/* ---- Nothing changes ---- */

static void check_behaviours(struct actor *program) {
    static const char *const behaviours[] = {
        "frees_wait", "in_stream_order",      "other_kinds", "errors",
        "graphs",     "refused_in_a_capture", "forks",       "across_a_reset"};
    for (size_t i = 0; i < LENGTH(behaviours); i++)
        DO(program, "%s", behaviours[i]);
    DO(program, "hold 4");
    DO(program, "export_held");
    DO(program, "let_go");
    actor_exit(program);
}

static void a_runtime_behaves_the_same_alone_counted_and_cached(void) {
    setenv("CUDASIM_STALL", "cudaFree:sync,cudaFreeHost:sync", 1);
    DAEMON(NULL);
    check_behaviours(START(SHARED, NULL));
    for (size_t i = 0; i < LENGTH(modes); i++) {
        check_behaviours(START(SHARED, modes[i]));
        check_behaviours(START(STATIC, modes[i]));
    }
    check_behaviours(START(STATIC, "--swap"));
    CU_ASSERT(books()->leases >= 4);
    AWAIT(books()->leased == 0);
}

static void the_driver_api_behaves_the_same_alone_counted_and_cached(void) {
    DAEMON(NULL);
    struct actor *programs[] = {START(DIRECT, NULL), START(DIRECT, "--"),
                                START(DIRECT, "--preload"), START(DIRECT, "--swap")};
    for (size_t i = 0; i < LENGTH(programs); i++) {
        for (size_t k = 0; k < LENGTH(kinds); k++) {
            DO(programs[i], "%s 8", kinds[k]);
            DO(programs[i], "let_go");
        }
        DO(programs[i], "race");
        CHECK_EQ(ASK(programs[i], "has_tensor_maps"), !on_simulator());
        CHECK_EQ(strlen(sandbox_read(programs[i]->log)), 0);
    }
    CHECK_EQ(books()->live, 0);
}

/* ---- Counting ---- */

static void each_kind_is_counted_and_held_to_the_limit(void) {
    DAEMON("capacity=1GiB");
    for (size_t i = 0; i < LENGTH(modes); i++) {
        struct actor *program = START(DIRECT, "--limit=72MiB", modes[i]);
        for (size_t k = 0; k < LENGTH(kinds); k++) {
            CHECK_EQ(ASK(program, "%s 74", kinds[k]), OUT_OF_MEMORY);
            DO(program, "%s 60", kinds[k]);
            CHECK_EQ(books()->live, 60 * MIB);
            CU_ASSERT(books()->leased >= 60 * MIB && books()->leased <= 72 * MIB);
            DO(program, "let_go");
            CHECK_EQ(books()->live, 0);
        }
        CHECK_HAS(sandbox_read(program->log), "limit");
        actor_exit(program);
    }
}

static void a_static_runtime_is_held_to_the_limit_and_told_it(void) {
    DAEMON(NULL);
    struct actor *program = START(STATIC, "--limit=60MiB");
    CHECK_EQ(ASK(program, "total_mib"), 60);
    DO(program, "hold 40");
    CHECK_EQ(ASK(program, "free_mib"), 20);
    CHECK_EQ(ASK(program, "hold 22"), OUT_OF_MEMORY);
    DO(program, "hold 20");
}

static void nvml_tells_the_limit_without_starting_cuda(void) {
    DAEMON(NULL);
    struct actor *program = SPAWN(DIRECT, "--limit=60MiB");
    CHECK_EQ(ASK(program, "nvml_mib"), 60);
    CHECK_EQ(ASK(program, "driver_starts"), 0);
    DO(started(program), "plain 40");
    CHECK_EQ(ASK(program, "nvml_mib 1"), 20);
}

static void without_a_limit_the_sizes_are_the_gpus(void) {
    DAEMON("capacity=100%");
    CHECK_EQ(ASK(START(SHARED, "--"), "total_mib"), ASK(START(SHARED, NULL), "total_mib"));
    CHECK_EQ(ASK(SPAWN(DIRECT, "--"), "nvml_mib"), ASK(SPAWN(DIRECT, NULL), "nvml_mib"));
}

static void messages_are_few(void) {
    DAEMON(NULL);
    struct actor *program = START(DIRECT, "--");
    DO(program, "small 8");
    CHECK_EQ(books()->leased, 8 * MIB);
    CHECK_EQ(books()->leases, 4);
    DO(program, "plain 10");
    CHECK_EQ(books()->leases, 5);
    DO(program, "let_pool_keep_all");
    for (int i = 0; i < 5; i++) {
        DO(program, "ordered 32");
        DO(program, "let_go");
    }
    CHECK_EQ(books()->leases, 6);
}

static void a_pool_that_runs_ahead_stays_within_the_limit(void) {
    DAEMON(NULL);
    setenv("CUDASIM_DELAY_US", "5000", 1);
    struct actor *program = START(DIRECT, "--limit=64MiB");
    unsetenv("CUDASIM_DELAY_US");
    DO(program, "churn_in_order 40");
    CHECK_EQ(books()->peak_reserved, 40 * MIB);
}

static void what_a_pool_keeps_goes_to_whoever_needs_it(void) {
    setenv("CUDASIM_DEVICES", "128", 1);
    DAEMON("capacity=128MiB");
    struct actor *keeper = START(DIRECT, "--");
    DO(keeper, "let_pool_keep_all");
    DO(keeper, "ordered 96");
    DO(keeper, "let_go");
    DO(keeper, "ordered 4");
    CHECK_EQ(books()->idle, 92 * MIB);
    DO(START(DIRECT, "--"), "plain 80");
    AWAIT(books()->leased == 84 * MIB);
}

static void graphs_memory_is_counted(void) {
    DAEMON(NULL);
    struct actor *within = START(DIRECT, "--"), *beyond = START(DIRECT, "--limit=16MiB");
    DO(within, "in_a_graph 32");
    DO(beyond, "in_a_graph 32");
    AWAIT(books()->live == 32 * MIB);
    AWAIT(ASK(beyond, "plain 2") == OUT_OF_MEMORY || ASK(beyond, "let_go"));
}

static void what_ends_with_a_context_is_no_longer_counted(void) {
    DAEMON(NULL);
    struct actor *program = START(DIRECT, "--preload");
    DO(program, "mapped 4");
    DO(program, "array 10");
    DO(program, "small 2");
    DO(program, "plain 10");
    DO(program, "let_go");
    DO(program, "destroy");
    CHECK_EQ(books()->leased, 4 * MIB);
    DO(started(program), "plain 10");
}

static void one_waits_for_what_another_frees(void) {
    DAEMON(NULL);
    struct actor *a = START(SHARED, "--");
    next_options("wait_ms=30s");
    struct actor *b = START(SHARED, "--");
    DO(a, "hold 80");
    tell(b, "hold 80");
    AWAIT(books()->waiters == 1);
    DO(a, "let_go");
    DONE(b);
    CHECK_EQ(ASK(a, "hold 80"), OUT_OF_MEMORY);
    CHECK_HAS(sandbox_read(a->log), "(ordinary-shared) holds 80 MiB");
}

/* The capacity says that there is room, and the driver that there is none. */
static void others_idle_memory_is_reclaimed_when_the_driver_refuses(void) {
    setenv("CUDASIM_DEVICES", "128", 1);
    DAEMON("capacity=128MiB");
    struct actor *linked = actor_start("");
    DO(linked, "alloc 0 60");
    DO(linked, "free 0");
    DO(START(DIRECT, NULL), "plain 40");
    DO(START(DIRECT, "--"), "plain 60");
}

static void a_program_that_links_the_library_is_counted_once(void) {
    DAEMON(NULL);
    struct actor *program =
        actor_open(SPAWN("tests/system/actor", "--limit=60MiB"), "transport=local");
    DO(program, "alloc 0 40");
    CU_ASSERT(books()->leased >= 40 * MIB && books()->leased < 60 * MIB);
    CHECK_EQ(all_books()->n_clients, 1);
}

static void a_pool_spoils_no_capture_of_another_library(void) {
    DAEMON(NULL);
    struct actor *program = actor_open(SPAWN("tests/system/actor", "--"), "fence=context");
    struct actor *other = actor_start("");
    DO(program, "alloc 0 80");
    DO(program, "free 0");
    DO(program, "foreign-capture 1");
    tell(other, "alloc 0 80");
    AWAIT(books()->reclaims > 0);
    STAYS(!has_answered(other));
    DO(program, "foreign-capture 0");
    DONE(other);
}

static void a_pools_imported_segment_can_be_exported(void) {
    DAEMON(NULL);
    struct actor *program = actor_open(SPAWN("tests/system/actor", "--"), "transport=ipc");
    DO(program, "alloc 0 40");
    DO(program, "export 0");
}

static void a_peer_reaches_a_pools_imported_segment(void) {
    setenv("CUDASIM_DEVICES", "256,256", 1);
    DAEMON(NULL);
    static const char *const flags[] = {"--", "--swap"};
    for (size_t i = 0; i < LENGTH(flags); i++) {
        struct actor *program = actor_open(SPAWN("tests/system/actor", flags[i]), "transport=ipc");
        DO(program, "alloc 0 8");
        DO(program, "peer-write 0");
    }
}

static void the_count_and_the_limit_outlast_the_daemon(void) {
    DAEMON(NULL);
    struct actor *program = START(DIRECT, "--limit=60MiB");
    DO(program, "plain 40");
    CHECK_EQ(ASK(program, "free_mib"), 20);
    daemon_end(SIGKILL);
    CHECK_EQ(ASK(program, "free_mib"), 20);
    tell(program, "plain 40");
    STAYS(!has_answered(program));
    DAEMON(NULL);
    CHECK_EQ(ANSWER(program), OUT_OF_MEMORY);
    AWAIT(books()->live == 40 * MIB);
    DO(program, "let_go");
    AWAIT(books()->leased == 0);
}

/* ---- Caching ---- */

static void a_loop_asks_the_driver_once(void) {
    DAEMON(NULL);
    struct actor *program = START(STATIC, "--preload");
    DO(program, "churn 10");
    CHECK_EQ(ASK(program, "driver_allocations"), 1);
    CHECK_EQ(books()->idle, 10 * MIB);
}

static void only_a_small_part_is_kept_and_only_for_a_while(void) {
    setenv("CUDASIM_DEVICES", "160", 1);
    DAEMON(NULL);
    next_options("idle_ms=never");
    struct actor *program = START(SHARED, "--preload");
    DO(program, "churn 12");
    CHECK_EQ(books()->idle, 0);
    DO(program, "churn 6");
    DO(program, "churn 8");
    CHECK_EQ(books()->idle, 8 * MIB);
    actor_exit(program);
    next_options("idle_ms=1");
    DO(START(SHARED, "--preload"), "churn 8");
    AWAIT(books()->leased == 0);
}

static void what_was_exported_is_really_freed(void) {
    DAEMON(NULL);
    struct actor *program = START(SHARED, "--preload");
    DO(program, "hold 10");
    DO(program, "export_held");
    DO(program, "let_go");
    CHECK_EQ(books()->leased, 0);
}

static void the_cache_is_reclaimed_but_not_in_a_capture(void) {
    DAEMON(NULL);
    next_options("idle_ms=never");
    struct actor *a = START(SHARED, "--preload"), *b = START(SHARED, "--");
    DO(a, "churn 60");
    DO(a, "hold 2");
    DO(a, "capturing 1");
    CHECK_EQ(ASK(b, "hold 80"), OUT_OF_MEMORY);
    DO(a, "capturing 0");
    DO(b, "hold 80");
}

static void with_no_daemon_the_cache_gives_way(void) {
    setenv("CUDASIM_DEVICES", "160", 1);
    next_options("daemon=off");
    struct actor *program = START(SHARED, "--preload");
    DO(program, "churn 10");
    DO(program, "hold 156");
}

static void a_call_that_runs_out_is_tried_again_without_the_cache(void) {
    DAEMON(NULL);
    setenv("CUDASIM_FAIL", "cuStreamCreate:2:2", 1);
    struct actor *program = START(DIRECT, "--preload");
    unsetenv("CUDASIM_FAIL");
    DO(program, "plain 10");
    DO(program, "let_go");
    DO(program, "new_stream");
    CHECK_EQ(books()->leased, 0);
}

static const struct scenario scenarios[] = {
    SCENARIO(a_runtime_behaves_the_same_alone_counted_and_cached, GPU),
    SCENARIO(the_driver_api_behaves_the_same_alone_counted_and_cached, GPU),
    SCENARIO(each_kind_is_counted_and_held_to_the_limit, GPU),
    SCENARIO(a_static_runtime_is_held_to_the_limit_and_told_it, GPU),
    SCENARIO(nvml_tells_the_limit_without_starting_cuda, SIMULATOR),
    SCENARIO(without_a_limit_the_sizes_are_the_gpus, GPU),
    SCENARIO(messages_are_few, GPU),
    SCENARIO(a_pool_that_runs_ahead_stays_within_the_limit, SIMULATOR),
    SCENARIO(what_a_pool_keeps_goes_to_whoever_needs_it, SIMULATOR),
    SCENARIO(graphs_memory_is_counted, GPU),
    SCENARIO(what_ends_with_a_context_is_no_longer_counted, GPU),
    SCENARIO(one_waits_for_what_another_frees, GPU),
    SCENARIO(others_idle_memory_is_reclaimed_when_the_driver_refuses, SIMULATOR),
    SCENARIO(a_program_that_links_the_library_is_counted_once, GPU),
    SCENARIO(a_pool_spoils_no_capture_of_another_library, GPU),
    SCENARIO(a_pools_imported_segment_can_be_exported, GPU),
    SCENARIO(a_peer_reaches_a_pools_imported_segment, SIMULATOR),
    SCENARIO(the_count_and_the_limit_outlast_the_daemon, GPU),
    SCENARIO(a_loop_asks_the_driver_once, SIMULATOR),
    SCENARIO(only_a_small_part_is_kept_and_only_for_a_while, SIMULATOR),
    SCENARIO(what_was_exported_is_really_freed, GPU),
    SCENARIO(the_cache_is_reclaimed_but_not_in_a_capture, GPU),
    SCENARIO(with_no_daemon_the_cache_gives_way, SIMULATOR),
    SCENARIO(a_call_that_runs_out_is_tried_again_without_the_cache, SIMULATOR),
};

int main(int argc, char **argv) {
    return shim_scenarios_run(scenarios, LENGTH(scenarios), argc, argv);
}
