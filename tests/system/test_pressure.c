/* When memory is short or idle: reports, waiting, stopped clients, decay and headroom. */
#include "tests/system/scenario.h"

static void the_report_says_who_holds_what(void) {
    DAEMON(NULL);
    struct actor *a = actor_start(""), *b = actor_start("");
    DO(a, "alloc 0 50");
    DO(a, "alloc 1 20");
    DO(a, "free 1");
    DO(b, "alloc 0 18");
    CHECK_EQ(ASK(b, "alloc 1 60"), -ENOMEM);
    CHECK_SAYS(b->error, "out of memory on %s", memory_name());
    CHECK_SAYS(b->error, ", asked for %s", BYTES(60 * MIB));
    CHECK_SAYS(b->error, "capacity of %s", BYTES(100 * MIB));
    CHECK_SAYS(b->error, "Largest holders: pid %d (actor) holds %s: %s live, %s idle", a->pid,
               BYTES(70 * MIB), BYTES(50 * MIB), BYTES(20 * MIB));
    CHECK_SAYS(b->error, "pid %d (actor, this process) holds %s", b->pid, BYTES(18 * MIB));
    CHECK_EQ(books()->reclaims, 0); /* it would not have been enough */

    CHECK_EQ(ASK(b, "alloc 1 102"), -ENOMEM);
    CHECK_SAYS(b->error, "raise the daemon's %s.capacity", memory_name());
    DO(b, "alloc 1 32");
}

static void wait_ms_waits_for_live_memory(void) {
    DAEMON(NULL);
    struct actor *a = actor_start(""), *hasty = actor_start("wait_ms=30"),
                 *patient = actor_start("wait_ms=forever");
    DO(a, "alloc 0 80");
    CHECK_EQ(ASK(hasty, "alloc 0 80"), -ENOMEM);
    CHECK_HAS(hasty->error, "raise wait_ms");
    tell(patient, "alloc 0 80");
    AWAIT(books()->waiters == 1);
    STAYS(!has_answered(patient));
    DO(a, "alloc 1 18"); /* a holder may need a little more to finish */
    DO(a, "free 0");
    DONE(patient);
    CHECK_EQ(account_of(patient->pid)->live, 80 * MIB);
    CHECK_EQ(books()->refusals, 1); /* the hasty one's */
}

static void an_endless_kernel_gets_a_refusal(void) {
    DAEMON(WARM, "lease_timeout_ms=100");
    struct actor *a = actor_start("wait_ms=20s"), *b = actor_start("");
    DO(a, "alloc 0 80");
    DO(a, "hold");
    DO(a, "free 0");
    DO(a, "trim");
    AWAIT(books()->pending == 80 * MIB);
    CHECK_EQ(ASK(b, "alloc 0 80"), -ENOMEM);
    CHECK_SAYS(b->error, "%s waiting for its kernels", BYTES(80 * MIB));
    DO(a, "resume");
    AWAIT(books()->cached == 80 * MIB);
    DO(b, "alloc 0 80");
}

static void a_stopped_client_is_skipped(void) {
    DAEMON("answer_timeout_ms=100");
    struct actor *a = actor_start(""), *b = actor_start("");
    DO(a, "alloc 0 80");
    DO(a, "free 0");
    process_stop(a->pid);
    CHECK_EQ(ASK(b, "alloc 0 80"), -ENOMEM);
    CHECK_SAYS(b->error, "pid %d (actor) holds %s", a->pid, BYTES(80 * MIB));
    CHECK_HAS(b->error, "unresponsive");
    CHECK_HAS(account_of(a->pid)->state, "unresponsive");
    DO(b, "alloc 1 18");

    kill(a->pid, SIGCONT);
    AWAIT(books()->cached == 80 * MIB);
    AWAIT(strcmp(account_of(a->pid)->state, "active") == 0);
    DO(b, "alloc 0 80");
}

static void what_a_stopped_client_pins_still_serves(void) {
    DAEMON(WARM, "answer_timeout_ms=100");
    struct actor *a = actor_start(""), *b = actor_start("");
    DO(a, "alloc 0 80");
    DO(a, "free 0");
    DO(a, "trim");
    AWAIT(books()->cached == 80 * MIB);
    process_stop(a->pid);
    CHECK_EQ(ASK(b, "alloc 0 90"), -ENOMEM);
    CHECK_SAYS(b->error, "pid %d (actor) is unresponsive and pins %s", a->pid, BYTES(80 * MIB));
    DO(b, "alloc 0 80");
    CHECK_EQ(books()->driver_frees, 0);

    /* Its late answer must not free the segment under B. */
    kill(a->pid, SIGCONT);
    AWAIT(strcmp(account_of(a->pid)->state, "active") == 0);
    STAYS(books()->driver_frees == 0);
    DO(b, "check");
}

static bool has_state(const struct actor *actor, const char *state) {
    return strcmp(account_of(actor->pid)->state, state) == 0;
}

static void a_capturing_client_is_only_delayed(void) {
    DAEMON("answer_timeout_ms=100", "lease_timeout_ms=300");
    struct actor *a = actor_start(""), *b = actor_start("");
    DO(a, "stream attached");
    DO(a, "alloc 0 80");
    DO(a, "free 0");
    DO(a, "check");
    DO(a, "capture");
    CHECK_EQ(ASK(b, "alloc 0 90"), -ENOMEM);
    AWAIT(has_state(a, "delayed"));
    process_stop(a->pid);
    AWAIT(has_state(a, "unresponsive"));
    kill(a->pid, SIGCONT);
    AWAIT(has_state(a, "delayed"));
    DO(a, "end-capture");
    AWAIT(has_state(a, "active"));
    DO(actor_start("wait_ms=forever"), "alloc 0 90"); /* the driver may outlast the timeout */
    DO(a, "release-graph");
}

static void a_client_with_a_long_kernel_is_only_delayed(void) {
    setenv("CUDASIM_STALL", "cudaIpcCloseMemHandle:sync", 1);
    DAEMON("answer_timeout_ms=100", "lease_timeout_ms=300");
    struct actor *a = actor_start("transport=ipc"), *b = actor_start("");
    DO(a, "alloc 0 80");
    DO(a, "free 0");
    DO(a, "check");
    DO(a, "hold");
    CHECK_EQ(ASK(b, "alloc 0 90"), -ENOMEM);
    AWAIT(has_state(a, "delayed"));
    DO(a, "resume");
    AWAIT(has_state(a, "active"));
    DO(actor_start("wait_ms=forever"), "alloc 0 90"); /* the driver may outlast the timeout */
}

static void idle_segments_decay_to_the_cache(void) {
    DAEMON(NULL);
    struct actor *a = actor_start("idle_ms=20");
    DO(a, "alloc 0 60");
    DO(a, "alloc 1 20");
    DO(a, "free 0");
    AWAIT(books()->cached == 60 * MIB);
    STAYS(books()->leased == 20 * MIB && books()->driver_frees == 0);
}

static void cached_segments_decay_to_the_driver(void) {
    DAEMON("cache_idle_ms=20");
    struct actor *a = actor_start("idle_ms=20");
    DO(a, "alloc 0 60");
    DO(a, "alloc 1 20");
    DO(a, "free 0");
    AWAIT(books()->reserved == 20 * MIB);
    CHECK_EQ(books()->driver_frees, 1);
    if (on_simulator())
        CHECK_EQ(ASK(a, "in-use 0"), 20 * MIB);
}

static void unused_mappings_decay(void) {
    DAEMON(WARM, "idle_ms=20");
    struct actor *a = actor_start("");
    DO(a, "alloc 0 60");
    DO(a, "alloc 1 20");
    DO(a, "free 0");
    CHECK_EQ(ASK(a, "mappings %s", memory_name()), 2);
    DO(a, "trim");
    AWAIT(ASK(a, "mappings %s", memory_name()) == 1);
    CHECK_EQ(books()->cached, 60 * MIB);
    DO(a, "alloc 0 60");
}

static void headroom_is_kept_for_outsiders(void) {
    setenv("CUDASIM_DEVICES", "256", 1);
    DAEMON(WARM, "cuda.capacity=auto", "cuda.headroom=64MiB");
    CHECK_EQ(books()->capacity, 256 * MIB);
    struct actor *a = actor_start(""), *outsider = actor_spawn();
    for (int i = 0; i < 4; i++)
        DO(a, "alloc %d 40", i);
    for (int i = 1; i < 4; i++)
        DO(a, "free %d", i);
    STAYS(books()->reserved == 160 * MIB);

    DO(outsider, "cudaMalloc 60"); /* leaves 36 MiB free */
    AWAIT(books()->reserved <= 120 * MIB);
    STAYS(books()->reserved == 120 * MIB);
    DO(outsider, "cudaMalloc 60");
    AWAIT(books()->reserved == 40 * MIB);
    CHECK_EQ(books()->live, 40 * MIB);
}

static void a_gpu_filled_by_outsiders_is_reported(void) {
    setenv("CUDASIM_DEVICES", "128", 1);
    DAEMON(NULL);
    struct actor *a = actor_start(""), *b = actor_start(""), *outsider = actor_spawn();
    DO(outsider, "cudaMalloc 64");
    DO(a, "alloc 0 40");
    CHECK_EQ(ASK(b, "alloc 0 50"), -ENOMEM);
    CHECK_HAS(b->error, "programs outside gpucache hold the rest");
    DO(a, "free 0");
    DO(b, "alloc 0 50"); /* within the capacity, but only a reclaim makes room on the device */
    actor_exit(outsider);
    DO(a, "alloc 0 40");
}

static const struct scenario scenarios[] = {
    SCENARIO(the_report_says_who_holds_what, HOST | GPU),
    SCENARIO(wait_ms_waits_for_live_memory, HOST | GPU),
    SCENARIO(an_endless_kernel_gets_a_refusal, GPU),
    SCENARIO(a_stopped_client_is_skipped, HOST | GPU),
    SCENARIO(what_a_stopped_client_pins_still_serves, HOST | GPU),
    SCENARIO(a_capturing_client_is_only_delayed, GPU),
    SCENARIO(a_client_with_a_long_kernel_is_only_delayed, SIMULATOR),
    SCENARIO(idle_segments_decay_to_the_cache, HOST | GPU),
    SCENARIO(cached_segments_decay_to_the_driver, HOST | GPU),
    SCENARIO(unused_mappings_decay, HOST | SIMULATOR),
    SCENARIO(headroom_is_kept_for_outsiders, SIMULATOR),
    SCENARIO(a_gpu_filled_by_outsiders_is_reported, SIMULATOR),
};
SCENARIOS_MAIN(scenarios)
