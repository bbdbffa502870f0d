/* Who gets which segment, and what is given up for it. */
#include "tests/unit/rig.h"

static struct peer *a, *b, *c;

static void start(const char *options) {
    rig_start(options);
    a = peer_join(GPU);
    b = peer_join(GPU);
    c = peer_join(GPU);
    rig_settle();
}

static void a_cached_segment_serves_if_at_most_an_eighth_too_large(void) {
    start("");
    const struct chunk *chunk = peer_leave_cached(a, 18);
    CU_ASSERT(peer_take(b, 14) != chunk);
    CU_ASSERT(peer_take(b, 20) != chunk);
    CU_ASSERT(peer_take(b, 16) == chunk);
    CHECK_EQ(GPU_STATS->cache_hits, 1);
}

static void a_mapped_segment_is_preferred_and_then_the_smallest(void) {
    start("capacity=200MiB");
    struct chunk *exact = peer_take(a, 32), *larger = peer_take(a, 34), *own = peer_take(b, 36);
    peer_release(b, own);
    peer_release(a, exact);
    peer_release(a, larger);
    CU_ASSERT(peer_take(b, 32) == own);
    CU_ASSERT(peer_take(c, 32) == exact);
}

static void each_source_is_used_only_when_the_earlier_ones_are_spent(void) {
    start("");
    peer_hold_idle(a, 30);
    struct chunk *pending = peer_leave_pending(a, 20);
    peer_leave_cached(a, 10);

    peer_take(b, 40); /* the driver */
    CU_ASSERT(rig.frees == 0 && a->reclaims == 0);
    peer_take(b, 6); /* freeing what is cached */
    CU_ASSERT(rig.frees == 1 && a->reclaims == 0);
    const struct ask *ask = peer_ask(b, 24, 0); /* what is pending */
    pending->kernel = NULL;
    rig_pass(5);
    CU_ASSERT(ask->chunk && rig.frees == 2 && a->reclaims == 0);
    struct chunk *last = peer_take(b, 30); /* reclaim */
    CHECK_EQ(a->reclaims, 1);
    ask = peer_ask(c, 30, 1000); /* waiting */
    rig_pass(999);
    CU_ASSERT(ask->open);
    peer_release(b, last);
    rig_settle();
    CU_ASSERT(ask->chunk == last);
}

static void eviction_frees_no_more_than_it_needs(void) {
    start("");
    peer_leave_cached(a, 4);
    peer_leave_cached(a, 50);
    peer_leave_cached(a, 10);
    peer_take(b, 60);
    CU_ASSERT(rig.frees == 1 && GPU_STATS->cached == 14 * MIB);
}

static void a_hopeless_request_disturbs_nothing(void) {
    start("");
    peer_take(a, 50);
    peer_hold_idle(a, 20);
    peer_leave_cached(a, 10);
    CHECK_EQ(peer_ask(b, 52, 0)->error, ENOMEM);
    CHECK_EQ(peer_ask(b, 102, TIME_NEVER)->error, ENOMEM);
    CHECK_HAS(rig.report.text, "raise the daemon's cuda:0.capacity");
    CU_ASSERT(rig.frees == 0 && a->reclaims == 0 && a->unmaps == 0);
}

static void reclaim_asks_the_richest_for_just_what_is_missing(void) {
    start("");
    peer_hold_idle(a, 20);
    peer_hold_idle(b, 30);
    peer_hold_idle(b, 30);
    peer_take(c, 26);
    CU_ASSERT(a->reclaims == 0 && b->reclaims == 1 && b->reclaim_bytes == 6 * MIB);
}

static void reclaim_goes_to_the_asker_too(void) {
    start("");
    peer_hold_idle(a, 60);
    peer_take(a, 80);
    CHECK_EQ(a->reclaims, 1);
}

static void a_client_that_gives_nothing_is_asked_once(void) {
    start("");
    peer_hold_idle(a, 50);
    peer_hold_idle(b, 40);
    a->stingy = true;
    peer_take(c, 40);
    CU_ASSERT(a->reclaims == 1 && b->reclaims == 1);
}

static void a_stopped_client_delays_others_only_once(void) {
    start("");
    peer_hold_idle(a, 50);
    peer_hold_idle(b, 40);
    a->stopped = true;
    const struct ask *ask = peer_ask(c, 40, 0);
    rig_pass(ANSWER_MS);
    CU_ASSERT(ask->chunk != NULL);
    CHECK_EQ(peer_ask(c, 40, 0)->error, ENOMEM);
    CHECK_HAS(rig.report.text, "50 MiB idle, unresponsive");
}

static void a_long_kernel_does_not_keep_others_from_being_asked(void) {
    start("");
    peer_leave_pending(a, 50);
    peer_hold_idle(b, 50);
    const struct ask *ask = peer_ask(c, 50, 0);
    rig_pass(100);
    CU_ASSERT(ask->chunk && b->reclaims == 1);
}

static void what_reclaim_yields_is_kept_for_the_request_that_caused_it(void) {
    start("");
    peer_take(a, 10);
    peer_hold_idle(a, 40);
    peer_hold_idle(b, 50);
    b->stopped = true;
    const struct ask *first = peer_ask(c, 90, 0);
    CHECK_EQ(GPU_STATS->cached, 40 * MIB);
    const struct ask *victim = peer_ask(a, 40, 0);
    CU_ASSERT(!victim->chunk);
    b->stopped = false;
    rig_settle();
    CU_ASSERT(first->chunk && victim->error == ENOMEM);
}

static void waiting_for_live_memory_holds_back_newcomers_only(void) {
    start("");
    peer_take(a, 60);
    const struct ask *big = peer_ask(b, 80, TIME_NEVER), *newcomer = peer_ask(c, 22, TIME_NEVER);
    peer_take(a, 2);
    rig_pass(60000);
    CU_ASSERT(big->open && newcomer->open);
    peer_bury(a);
    rig_settle();
    CU_ASSERT(big->chunk && newcomer->open);
}

static void a_waiter_notices_memory_that_turns_idle(void) {
    start("");
    struct chunk *chunk = peer_take(a, 60);
    const struct ask *ask = peer_ask(b, 60, 1000);
    rig_pass(500);
    peer_set_use(a, chunk, IDLE);
    rig_pass(25);
    CU_ASSERT(ask->chunk == chunk);

    const uint64_t asked_ms = rig.now_ms;
    ask = peer_ask(c, 60, 333);
    rig_pass(1000);
    CU_ASSERT(ask->error == ENOMEM && ask->answered_ms == asked_ms + 333);
}

static void a_batch_shrinks_before_anybody_is_asked(void) {
    start("");
    peer_hold_idle(a, 90);
    const struct ask *ask = peer_lease(b, (Wire__Lease){.size = 32 * MIB, .min_size = 4 * MIB});
    rig_settle();
    CU_ASSERT(ask->chunk && ask->chunk->size == 4 * MIB && a->reclaims == 0);
}

static void a_request_for_spare_memory_neither_reclaims_nor_waits(void) {
    start("");
    peer_hold_idle(a, 90);
    const struct ask *ask =
        peer_lease(b, (Wire__Lease){.size = 32 * MIB, .wait_ms = 500, .only_if_spare = true});
    rig_settle();
    CU_ASSERT(ask->error == ENOMEM && a->reclaims == 0 && GPU_STATS->refusals == 0);
}

static void a_full_driver_is_pressure_like_any_other(void) {
    start("");
    peer_leave_cached(a, 10);
    peer_hold_idle(a, 20);
    rig.outsiders = (GPU_MIB - 40) * MIB;
    peer_take(b, 40);
    CU_ASSERT(rig.frees == 2 && a->reclaims == 1);
    CHECK_EQ(peer_ask(b, 2, 0)->error, ENOMEM);
    CHECK_HAS(rig.report.text, "the paper GPU is full");
}

static void a_waiter_tries_the_driver_again(void) {
    start("");
    rig.outsiders = GPU_MIB * MIB;
    const struct ask *ask = peer_ask(a, 40, 2000);
    rig_pass(1000);
    rig.outsiders = 0;
    rig_pass(250);
    CU_ASSERT(ask->chunk != NULL);
}

static void a_driver_failure_is_passed_on(void) {
    start("");
    rig.allocation_error = -EIO;
    CHECK_EQ(peer_ask(a, 40, TIME_NEVER)->error, EIO);
    CHECK_HAS(rig.report.text, "cuda:0: the paper GPU is torn");
    CHECK_EQ(GPU_STATS->reserved, 0);
}

static void headroom_takes_the_cache_then_idle_memory_and_never_live(void) {
    start("headroom=100MiB");
    peer_take(a, 30);
    peer_hold_idle(a, 20);
    peer_leave_cached(a, 10);
    peer_leave_cached(a, 14);
    rig.outsiders = (GPU_MIB - 74 - 95) * MIB;
    rig_pass(600);
    CU_ASSERT(GPU_STATS->cached == 14 * MIB && a->reclaims == 0);
    rig.outsiders = (GPU_MIB - 64) * MIB;
    rig_pass(600);
    CHECK_EQ(GPU_STATS->reserved, 30 * MIB);
    peer_take(b, 34);
}

static void headroom_is_kept_while_a_request_waits_for_live_memory(void) {
    start("headroom=100MiB");
    peer_take(a, 60);
    peer_leave_cached(a, 10);
    peer_ask(b, 80, TIME_NEVER);
    rig.outsiders = (GPU_MIB - 70) * MIB;
    rig_pass(600);
    CHECK_EQ(GPU_STATS->cached, 0);
}

static void the_headroom_costs_no_capacity(void) {
    start("capacity=auto,headroom=auto");
    CHECK_EQ(broker_capacity(rig.broker, GPU), GPU_MIB * MIB);
    CHECK_EQ(broker_capacity(rig.broker, HOST), 2 * GIB);
}

static void mappings_and_then_segments_decay(void) {
    start("");
    peer_leave_cached(a, 10);
    rig_pass(4999);
    CHECK_EQ(a->unmaps, 0);
    rig_pass(1);
    CHECK_EQ(a->unmaps, 1);
    rig_pass(54999);
    CHECK_EQ(rig.frees, 0);
    rig_pass(1);
    CU_ASSERT(rig.frees == 1 && rig.wake_ms == TIME_NEVER);
}

/* What the cache holds after 20 and 10 MiB have been released, in that order. */
static uint64_t cached_mib_under(const char *options) {
    start(options);
    peer_leave_cached(a, 20);
    peer_leave_cached(a, 10);
    rig_settle();
    return GPU_STATS->cached / MIB;
}

static void the_cache_keeps_its_limit(void) {
    CHECK_EQ(cached_mib_under("max_cached_bytes=30MiB"), 30);
    CHECK_EQ(cached_mib_under("max_cached_bytes=29MiB"), 20);
    CHECK_EQ(cached_mib_under("max_cached_bytes=19MiB"), 10);
    CHECK_EQ(cached_mib_under("max_cached_bytes=0,max_cached_fraction=0"), 30);
}

static void the_smaller_cache_limit_wins(void) {
    CHECK_EQ(cached_mib_under("max_cached_fraction=0.025,max_cached_bytes=30MiB"), 20);
    CHECK_EQ(cached_mib_under("max_cached_fraction=0.025,max_cached_bytes=10MiB"), 10);
}

static void decay_can_be_turned_off(void) {
    start("idle_ms=never,cache_idle_ms=never");
    peer_leave_cached(a, 10);
    rig_pass(100); /* for the roster */
    CHECK_EQ(rig.wake_ms, TIME_NEVER);
}

static void trim_frees_what_it_is_told_to(void) {
    start("");
    peer_take(a, 30);
    peer_hold_idle(a, 20);
    peer_leave_cached(a, 10);
    peer_leave_cached(peer_join(HOST), 4);
    rig_trim("gpu-AB000000-0000-0000-0000-000000000000", true);
    rig_settle();
    CU_ASSERT(rig.trims == 1 && rig.trimmed.freed == 10 * MIB && a->reclaims == 0);
    rig_trim("CUDA", false);
    rig_settle();
    CU_ASSERT(rig.trims == 2 && rig.trimmed.freed == 20 * MIB && rig.trimmed.remaining == 0);
    peer_hold_idle(a, 20);
    rig_trim("", false);
    rig_settle();
    CU_ASSERT(rig.trims == 3 && rig.trimmed.freed == 24 * MIB && rig.trimmed.remaining == 0);
    rig_trim("cuda:7", false);
    CHECK_EQ(rig.refusal, ENODEV);
    CHECK_HAS(rig.report.text, "it serves cuda:0 host");
}

static void trim_says_what_it_could_not_free(void) {
    start("");
    peer_hold_idle(a, 20);
    peer_leave_pending(b, 10);
    a->stopped = true;
    rig_trim("", false);
    rig_trim("", false);
    CHECK_EQ(rig.refusal, EBUSY);
    rig_pass(LEASE_MS);
    CU_ASSERT(rig.trims == 1 && rig.trimmed.freed == 0 && rig.trimmed.remaining == 30 * MIB);
}

static void trim_asks_a_client_that_was_busy_with_another_reclaim(void) {
    start("");
    peer_hold_idle(a, 40);
    peer_hold_idle(a, 50);
    a->stopped = true;
    peer_ask(b, 40, 0);
    rig_trim("", false);
    a->stopped = false;
    rig_settle();
    CU_ASSERT(rig.trims == 1 && rig.trimmed.freed == 50 * MIB && rig.trimmed.remaining == 0);
}

static void trim_does_not_wait_for_a_request_that_waits(void) {
    start("");
    peer_take(a, 60);
    peer_leave_cached(a, 10);
    peer_ask(b, 80, TIME_NEVER);
    rig_trim("", false);
    rig_settle();
    CU_ASSERT(rig.trims == 1 && rig.trimmed.freed == 10 * MIB);
}

static const struct test tests[] = {
    TEST(a_cached_segment_serves_if_at_most_an_eighth_too_large),
    TEST(a_mapped_segment_is_preferred_and_then_the_smallest),
    TEST(each_source_is_used_only_when_the_earlier_ones_are_spent),
    TEST(eviction_frees_no_more_than_it_needs),
    TEST(a_hopeless_request_disturbs_nothing),
    TEST(reclaim_asks_the_richest_for_just_what_is_missing),
    TEST(reclaim_goes_to_the_asker_too),
    TEST(a_client_that_gives_nothing_is_asked_once),
    TEST(a_stopped_client_delays_others_only_once),
    TEST(a_long_kernel_does_not_keep_others_from_being_asked),
    TEST(what_reclaim_yields_is_kept_for_the_request_that_caused_it),
    TEST(waiting_for_live_memory_holds_back_newcomers_only),
    TEST(a_waiter_notices_memory_that_turns_idle),
    TEST(a_batch_shrinks_before_anybody_is_asked),
    TEST(a_request_for_spare_memory_neither_reclaims_nor_waits),
    TEST(a_full_driver_is_pressure_like_any_other),
    TEST(a_waiter_tries_the_driver_again),
    TEST(a_driver_failure_is_passed_on),
    TEST(headroom_takes_the_cache_then_idle_memory_and_never_live),
    TEST(headroom_is_kept_while_a_request_waits_for_live_memory),
    TEST(the_headroom_costs_no_capacity),
    TEST(mappings_and_then_segments_decay),
    TEST(the_cache_keeps_its_limit),
    TEST(the_smaller_cache_limit_wins),
    TEST(decay_can_be_turned_off),
    TEST(trim_frees_what_it_is_told_to),
    TEST(trim_says_what_it_could_not_free),
    TEST(trim_asks_a_client_that_was_busy_with_another_reclaim),
    TEST(trim_does_not_wait_for_a_request_that_waits),
};
TESTS_MAIN("broker_pressure", tests)
