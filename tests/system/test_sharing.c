/* Memory that one process leaves idle serves another, and never before the GPU is done with it. */
#include "tests/system/scenario.h"

static void idle_memory_serves_another(void) {
    DAEMON(NULL);
    struct actor *a = actor_start(""), *b = actor_start("");
    DO(a, "alloc 0 80");
    DO(a, "free 0");
    CHECK_EQ(account_of(a->pid)->idle, 80 * MIB);

    DO(b, "alloc 0 80");
    CHECK_EQ(account_of(a->pid)->leased, 0);
    CHECK_EQ(account_of(b->pid)->live, 80 * MIB);
    DO(b, "free 0");
    DO(a, "alloc 0 80");
    CHECK_EQ(books()->driver_allocations, 1);
    if (on_simulator()) /* A has kept it mapped */
        CHECK_EQ(ASK(a, "calls cudaIpcOpenMemHandle"), 2);
}

/* Leaves 80 MiB idle, with kernels that will still read and overwrite them after "resume". */
static struct actor *free_behind_a_kernel(const char *stream) {
    struct actor *a = actor_start("");
    DO(a, "stream %s", stream);
    DO(a, "alloc 0 80");
    DO(a, "hold");
    DO(a, "free 0");
    return a;
}

static void take_over_from(struct actor *a, unsigned mib) {
    struct actor *b = actor_start("");
    tell(b, "alloc 0 %u", mib);
    AWAIT(books()->pending == 80 * MIB || has_answered(b));
    STAYS(account_of(a->pid)->pending == 80 * MIB && !has_answered(b));
    DO(a, "resume");
    DONE(b);
    DO(a, "check");
    DO(b, "check");
    CHECK_EQ(books()->driver_allocations, mib == 80 ? 1 : 2);
}

static void waits_for_the_legacy_stream(void) {
    DAEMON(NULL);
    take_over_from(free_behind_a_kernel("legacy"), 80);
}

static void waits_for_an_attached_stream(void) {
    DAEMON(NULL);
    take_over_from(free_behind_a_kernel("attached"), 80);
}

static void waits_for_an_unknown_stream(void) {
    DAEMON(NULL);
    take_over_from(free_behind_a_kernel("unknown"), 80);
}

static void waits_for_a_per_thread_stream(void) {
    DAEMON(NULL);
    take_over_from(free_behind_a_kernel("per-thread"), 80);
}

static void waits_for_a_destroyed_stream(void) {
    DAEMON(NULL);
    struct actor *a = free_behind_a_kernel("unknown");
    DO(a, "replace-stream");
    take_over_from(a, 80);
}

static void waits_before_unmapping(void) {
    DAEMON(NULL);
    take_over_from(free_behind_a_kernel("attached"), 90);
}

static void waits_after_the_pool_is_closed(void) {
    DAEMON(NULL);
    struct actor *a = free_behind_a_kernel("attached");
    DO(a, "close");
    take_over_from(a, 80);
}

static void a_long_kernel_delays_no_other_release(void) {
    DAEMON(NULL);
    struct actor *a = actor_start(""), *b = actor_start("");
    DO(a, "stream attached");
    DO(a, "alloc 0 60");
    DO(a, "stream unknown");
    DO(a, "alloc 1 40");
    DO(a, "check");
    DO(a, "stream attached");
    DO(a, "hold");
    DO(a, "free 0");
    DO(a, "trim");
    AWAIT(books()->pending == 60 * MIB);
    DO(a, "stream unknown");
    DO(a, "free 1");
    DO(b, "alloc 0 40");
    CHECK_EQ(books()->pending, 60 * MIB);
    DO(a, "resume");
}

static void another_size_goes_through_the_driver(void) {
    DAEMON(NULL);
    struct actor *a = actor_start(""), *b = actor_start("");
    for (int i = 0; i < 4; i++)
        DO(a, "alloc %d 20", i);
    DO(a, "free-all");
    DO(b, "alloc 0 80");
    const Wire__MemoryStats *after = books();
    CHECK_EQ(after->driver_allocations, 5);
    CHECK_EQ(after->driver_frees, 3); /* no more than it takes */
    if (!on_gpu() || on_simulator())
        CHECK_EQ(ASK(a, "mappings %s", memory_name()), 1);
}

static void run_job(void) {
    static const unsigned sizes[] = {1, 18, 24, 1, 20};
    struct actor *job = actor_start("");
    for (size_t i = 0; i < LENGTH(sizes); i++)
        DO(job, "alloc %zu %u", i, sizes[i]);
    DO(job, "free-all");
    actor_exit(job);
    AWAIT(all_books()->n_clients == 0);
}

static void a_second_run_starts_warm(void) {
    DAEMON(WARM);
    run_job();
    const Wire__MemoryStats first = *books();
    REQUIRE(first.cached > 0 && first.cached == first.peak_reserved);
    run_job();
    CHECK_EQ(books()->driver_allocations, first.driver_allocations);
    CHECK_EQ(books()->cache_hits, first.leases);
    if (on_simulator())
        CHECK_EQ(ASK(actor_spawn(), "calls cudaMalloc"), first.driver_allocations);
}

static void a_capture_survives_a_reclaim_and_an_unmap(void) {
    DAEMON(NULL);
    struct actor *a = actor_start(""), *b = actor_start("");
    DO(a, "stream attached");
    DO(a, "alloc 0 60");
    DO(a, "free 0");
    DO(a, "capture");
    DO(a, "alloc 1 20"); /* a miss */

    DO(b, "alloc 0 60"); /* a reclaim */
    DO(b, "free 0");
    DO(b, "check");
    tell(b, "alloc 0 70"); /* an unmap, which must wait */
    AWAIT(books()->retiring == 60 * MIB || has_answered(b));
    STAYS(!has_answered(b));

    DO(a, "free 1");
    DO(a, "end-capture");
    DONE(b);
    DO(a, "launch");
    DO(a, "launch");
    DO(a, "check");
    DO(a, "release-graph");
}

static void a_graph_keeps_its_memory_until_released(void) {
    DAEMON(NULL);
    struct actor *a = actor_start(""), *b = actor_start("");
    DO(a, "stream attached");
    DO(a, "capture");
    DO(a, "alloc 0 80");
    DO(a, "free 0");
    DO(a, "end-capture");
    CHECK_EQ(ASK(b, "alloc 0 80"), -ENOMEM);
    DO(a, "hold");
    DO(a, "launch");
    DO(a, "release-graph");
    take_over_from(a, 80);
}

static void devices_are_matched_by_uuid(void) {
    setenv("CUDASIM_DEVICES", "256,128,512", 1);
    setenv("CUDA_VISIBLE_DEVICES", "0,1", 1);
    DAEMON(NULL);
    struct actor *a = actor_spawn();
    DO(a, "open cuda:1 daemon=require");
    DO(a, "alloc 0 80");
    DO(a, "free 0");

    setenv("CUDA_VISIBLE_DEVICES", "1,0", 1);
    struct actor *b = actor_start(""), *c = actor_spawn();
    DO(b, "alloc 0 80");
    DO(c, "open cuda:1 daemon=require");
    DO(c, "alloc 0 40");
    CHECK_EQ(books_of("cuda:1")->live, 80 * MIB);
    CHECK_EQ(books_of("cuda:1")->driver_allocations, 1);
    CHECK_EQ(books_of("cuda:0")->live, 40 * MIB);
    CHECK_EQ(ASK(a, "in-use 0"), 40 * MIB);
    CHECK_EQ(ASK(a, "in-use 1"), 80 * MIB);

    setenv("CUDA_VISIBLE_DEVICES", "2", 1);
    struct actor *outsider = actor_spawn();
    CHECK_EQ(ASK(outsider, "open cuda:0 daemon=require"), -ENODEV);
    CHECK_HAS(outsider->error, "the daemon does not serve cuda:0 (GPU-");
}

static const struct scenario scenarios[] = {
    SCENARIO(idle_memory_serves_another, HOST | GPU),
    SCENARIO(waits_for_the_legacy_stream, GPU),
    SCENARIO(waits_for_an_attached_stream, GPU),
    SCENARIO(waits_for_an_unknown_stream, GPU),
    SCENARIO(waits_for_a_per_thread_stream, GPU),
    SCENARIO(waits_for_a_destroyed_stream, GPU),
    SCENARIO(waits_before_unmapping, GPU),
    SCENARIO(waits_after_the_pool_is_closed, GPU),
    SCENARIO(a_long_kernel_delays_no_other_release, GPU),
    SCENARIO(another_size_goes_through_the_driver, HOST | GPU),
    SCENARIO(a_second_run_starts_warm, HOST | GPU),
    SCENARIO(a_capture_survives_a_reclaim_and_an_unmap, GPU),
    SCENARIO(a_graph_keeps_its_memory_until_released, GPU),
    SCENARIO(devices_are_matched_by_uuid, SIMULATOR),
};
SCENARIOS_MAIN(scenarios)
