/* The safety rules of docs/internals/protocol.md that bind the daemon. The rig adds its own checks.
 */
#include "tests/unit/rig.h"

static struct peer *a, *b;

static void start(const char *options) {
    rig_start(options);
    a = peer_join(GPU);
    b = peer_join(GPU);
    rig_settle();
}

static void a_segment_is_pending_until_its_event_completes(void) {
    start("");
    struct chunk *chunk = peer_leave_pending(a, 80);
    const struct ask *ask = peer_ask(b, 80, 0);
    rig_pass(500);
    CU_ASSERT(ask->open && a->releaseds == 0);
    CHECK_EQ(GPU_STATS->pending, 80 * MIB);
    chunk->kernel = NULL;
    rig_pass(2);
    CU_ASSERT(ask->chunk == chunk && a->releaseds == 1 && rig.allocations == 1);
}

static void events_are_polled_only_while_busy_and_ever_less_often(void) {
    start("");
    struct chunk *chunk = peer_leave_pending(a, 2);
    rig_pass(10000);
    CU_ASSERT(rig.queries > 50 && rig.queries < 200);
    chunk->kernel = NULL;
    rig_pass(100);
    const unsigned queries = rig.queries;
    rig_pass(10000);
    CU_ASSERT(a->releaseds == 1 && rig.queries == queries);
}

static void a_dying_clients_event_proves_nothing(void) {
    start("");
    peer_leave_pending(a, 80);
    peer_kill(a);
    const struct ask *ask = peer_ask(b, 80, 0);
    rig_pass(100);
    CU_ASSERT(ask->open && rig.queries > 0);
    peer_bury(a);
    rig_settle();
    CU_ASSERT(ask->chunk && rig.frees == 1 && rig.allocations == 2);
}

static void an_unreadable_event_keeps_its_segments_pending(void) {
    start("");
    peer_leave_pending(a, 80)->kernel = NULL;
    rig.event_error = -EIO;
    rig_pass(1000);
    CHECK_EQ(GPU_STATS->pending, 80 * MIB);
}

static void death_frees_what_was_held_and_drops_its_requests(void) {
    start("");
    peer_take(a, 40)->kernel = a;
    peer_leave_pending(a, 20);
    peer_leave_cached(a, 10);
    peer_ask(a, 90, TIME_NEVER);
    peer_bury(a);
    rig_settle();
    const Wire__MemoryStats *stats = GPU_STATS;
    CU_ASSERT(stats->reserved == 0 && stats->waiters == 0);
    CHECK_EQ(rig_event_count(), PEER_SLOTS);
}

static void a_segment_allocated_for_the_dead_is_cached(void) {
    start("");
    rig.driver_stalled = true;
    peer_ask(a, 80, 0);
    peer_bury(a);
    const struct ask *ask = peer_ask(b, 80, 0);
    rig.driver_stalled = false;
    rig_settle();
    CU_ASSERT(ask->chunk && rig.allocations == 1);
}

static void a_closed_socket_keeps_leases_marks_and_events(void) {
    start("");
    peer_take(a, 40);
    peer_leave_cached(a, 20);
    peer_disconnect(a);
    rig_trim("", false);
    rig_pass(120000);
    CU_ASSERT(rig.frees == 0 && rig_event_count() == 2 * PEER_SLOTS);
    CHECK_EQ(GPU_STATS->leased, 40 * MIB);
    CHECK_EQ(rig.trimmed.remaining, 20 * MIB);
}

static void a_client_that_owes_an_unmap_is_not_granted_that_segment(void) {
    start("idle_ms=10");
    const struct chunk *chunk = peer_leave_cached(a, 20);
    a->stopped = true;
    rig_pass(10);
    CHECK_EQ(a->unmaps, 1);
    CU_ASSERT(peer_take(a, 20) != chunk);
    CU_ASSERT(peer_take(b, 20) == chunk);
}

static void a_segment_is_freed_only_after_every_importer_has_closed_it(void) {
    start("");
    peer_leave_cached(a, 20);
    peer_leave_cached(b, 20);
    b->stopped = true;
    rig_trim("", true);
    rig_pass(ANSWER_MS - 1);
    CU_ASSERT(a->unmaps == 1 && b->unmaps == 1 && rig.frees == 0);
    b->stopped = false;
    rig_settle();
    CHECK_EQ(rig.frees, 1);
}

static void every_grant_carries_its_handle_or_descriptor(void) {
    start("");
    struct peer *peers[] = {a, peer_join(HOST)};
    for (size_t i = 0; i < LENGTH(peers); i++) {
        const struct chunk *chunk = peer_leave_cached(peers[i], 20);
        CU_ASSERT(peer_take(peers[i], 20) == chunk); /* the rig finds it by the handle */
    }
}

static void an_endless_kernel_or_driver_ends_at_the_deadline(void) {
    start("");
    peer_leave_pending(a, 80);
    const struct ask *ask = peer_ask(b, 80, 300);
    rig_pass(2 * LEASE_MS);
    CU_ASSERT(ask->error == ENOMEM && ask->answered_ms == ask->deadline_ms);
    CHECK_HAS(rig.report.text, "80 MiB waiting for its kernels");

    rig.driver_stalled = true;
    ask = peer_ask(b, 2, 0);
    rig_pass(2 * LEASE_MS);
    CU_ASSERT(ask->error == ENOMEM && ask->answered_ms == ask->deadline_ms);
    CHECK_HAS(rig.report.text, "the driver has not answered in 5000 ms");
}

static void an_overdue_unmap_puts_the_segment_back_in_the_cache(void) {
    start("");
    const struct chunk *chunk = peer_leave_cached(a, 60);
    a->stopped = true;
    const struct ask *ask = peer_ask(b, 80, 0);
    CHECK_EQ(GPU_STATS->retiring, 60 * MIB);
    rig_pass(ANSWER_MS);
    CHECK_EQ(ask->error, ENOMEM);
    CHECK_HAS(rig.report.text, "pid 100 (job) is unresponsive and pins 60 MiB");
    CU_ASSERT(peer_take(b, 50) == chunk); /* too large, but better than none */
}

static void a_dead_holders_segment_never_returns_to_the_cache(void) {
    start("");
    peer_leave_cached(a, 60);
    a->stopped = true;
    peer_take(b, 60)->kernel = b;
    peer_bury(b);
    rig_pass(2 * ANSWER_MS);
    CHECK_EQ(GPU_STATS->retiring, 60 * MIB);
    CHECK_EQ(peer_ask(peer_join(GPU), 60, 0)->error, ENOMEM);
    a->stopped = false;
    rig_settle();
    CHECK_EQ(GPU_STATS->reserved, 0);
}

static void bytes_count_from_before_the_allocation_until_after_the_free(void) {
    start("");
    rig.driver_stalled = true;
    const struct ask *first = peer_ask(a, 60, 0);
    CHECK_EQ(peer_ask(b, 60, 0)->error, ENOMEM);
    CHECK_EQ(GPU_STATS->pending, 60 * MIB);
    rig.driver_stalled = false;
    rig_settle();
    CU_ASSERT(first->chunk != NULL);

    rig.driver_stalled = true;
    peer_bury(a);
    peer_ask(b, 60, 0);
    const Wire__MemoryStats *stats = GPU_STATS;
    CU_ASSERT(stats->retiring == 60 * MIB && stats->pending == 0 && stats->waiters == 1);
}

static void what_a_stopped_client_maps_is_spared(void) {
    start("idle_ms=10");
    peer_leave_cached(a, 40);
    a->stopped = true;
    rig_pass(10 + ANSWER_MS);
    peer_leave_cached(b, 20);
    const uint64_t asked_ms = rig.now_ms;
    CHECK_EQ(peer_ask(b, 60, 0)->answered_ms, asked_ms);
    CU_ASSERT(rig.frees == 1 && GPU_STATS->cached == 40 * MIB);
}

static void a_stopping_daemon_calls_no_driver(void) {
    start("");
    peer_take(a, 10);
    peer_leave_pending(a, 20);
    peer_leave_cached(b, 30);
    rig_stop();
    CU_ASSERT(list_is_empty(&rig.jobs[GPU]) && !a->client && !b->client);
}

static void a_new_session_corrects_the_books(void) {
    start("");
    struct chunk *kept = peer_take(a, 10), *closed = peer_take(a, 20);
    struct chunk *spare = peer_leave_cached(a, 30);
    peer_disconnect(a);
    peer_close(a, closed);
    peer_connect(a);
    rig_settle();
    CU_ASSERT(rig.frees == 1 && GPU_STATS->leased == 10 * MIB);
    CU_ASSERT(peer_take(a, 30) != spare);
    peer_close(a, kept);
    rig_settle();
    CU_ASSERT(rig.frees == 2 && GPU_STATS->leased == 30 * MIB);
}

static void an_old_sessions_release_is_not_announced_in_the_new_one(void) {
    start("");
    struct chunk *chunk = peer_leave_pending(a, 10);
    peer_disconnect(a);
    peer_connect(a);
    CHECK_EQ(rig.refusal, EBUSY);
    chunk->kernel = NULL;
    rig_pass(10);
    CU_ASSERT(a->releaseds == 0 && GPU_STATS->cached == 10 * MIB);
}

static void check_orphan_is_counted_apart(uint64_t size) {
    start("");
    Wire__Kept__Segment segment = {.instance = 5, .segment = 1, .size = size}, *list = &segment;
    Wire__Kept kept = {.n_segments = 1, .segments = &list};
    peer_disconnect(a);
    a->connected = a->stingy = true;
    broker_begin_session(a->client, a, &a->page, -1);
    peer_send(a, &WIRE_MESSAGE(KEPT, kept, 0, &kept));
    const Wire__MemoryStats *stats = GPU_STATS;
    CU_ASSERT(stats->orphaned == size && stats->reserved == 0);
    const struct ask *ask = peer_ask(b, 60, 1000);
    CU_ASSERT(ask->open);

    Wire__Unmapped unmapped = {.instance = 5, .segment = 1};
    peer_send(a, &WIRE_MESSAGE(UNMAPPED, unmapped, 0, &unmapped));
    rig_settle();
    CU_ASSERT(ask->chunk && GPU_STATS->orphaned == 0);
}

static void an_earlier_daemons_segments_are_counted_apart(void) {
    check_orphan_is_counted_apart(60 * MIB);
    check_orphan_is_counted_apart(1000 * MIB); /* from a time with no daemon, and so no capacity */
}

static void a_flagged_page_is_a_death_after_a_second(void) {
    start("");
    peer_take(a, 60);
    peer_disconnect(a);
    rig_pass(10000);
    CU_ASSERT(a->client && rig.wake_ms < rig.now_ms + 1000); /* nothing else would wake it */
    peer_kill(a);
    rig_pass(999);
    CU_ASSERT(a->client && rig.frees == 0);
    rig_pass(300);
    CU_ASSERT(!a->client && rig.frees == 1);
}

static const struct test tests[] = {
    TEST(a_segment_is_pending_until_its_event_completes),
    TEST(events_are_polled_only_while_busy_and_ever_less_often),
    TEST(a_dying_clients_event_proves_nothing),
    TEST(an_unreadable_event_keeps_its_segments_pending),
    TEST(death_frees_what_was_held_and_drops_its_requests),
    TEST(a_segment_allocated_for_the_dead_is_cached),
    TEST(a_closed_socket_keeps_leases_marks_and_events),
    TEST(a_client_that_owes_an_unmap_is_not_granted_that_segment),
    TEST(a_segment_is_freed_only_after_every_importer_has_closed_it),
    TEST(every_grant_carries_its_handle_or_descriptor),
    TEST(an_endless_kernel_or_driver_ends_at_the_deadline),
    TEST(an_overdue_unmap_puts_the_segment_back_in_the_cache),
    TEST(a_dead_holders_segment_never_returns_to_the_cache),
    TEST(bytes_count_from_before_the_allocation_until_after_the_free),
    TEST(what_a_stopped_client_maps_is_spared),
    TEST(a_stopping_daemon_calls_no_driver),
    TEST(a_new_session_corrects_the_books),
    TEST(an_old_sessions_release_is_not_announced_in_the_new_one),
    TEST(an_earlier_daemons_segments_are_counted_apart),
    TEST(a_flagged_page_is_a_death_after_a_second),
};
TESTS_MAIN("broker_safety", tests)
