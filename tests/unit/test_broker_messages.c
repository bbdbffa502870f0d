/* What the broker tells people, and what it does with messages that are wrong. */
#include <string.h>

#include "tests/unit/rig.h"

static struct peer *a, *b;
static struct chunk *held, *cached, *pending, *foreign;

static void start(void) {
    rig_start("");
    a = peer_join(GPU);
    b = peer_join(GPU);
    held = peer_take(a, 40);
    foreign = peer_hold_idle(b, 20);
    pending = peer_leave_pending(a, 10);
    cached = peer_leave_cached(a, 4);
    rig_settle();
}

static size_t snapshot(uint8_t bytes[4096]) {
    return wire__stats__pack(rig_stats(), bytes);
}

static void check_rejected(struct client *client, const Wire__Message *message, const char *why) {
    uint8_t before[4096], after[4096];
    const size_t size = snapshot(before);
    const unsigned sent = rig.sent;
    struct error error = {""};
    CHECK_EQ(broker_receive(client, message, &error), -EBADMSG);
    CHECK_HAS(error.text, why);
    broker_check(rig.broker);
    CU_ASSERT(snapshot(after) == size && memcmp(before, after, size) == 0);
    CU_ASSERT(rig.sent == sent && list_is_empty(&rig.jobs[GPU]));
}

static void pages_must_be_local_and_make_up_the_size(void) {
    start();
    const Wire__Transport local = WIRE__TRANSPORT__TRANSPORT_LOCAL;
    Wire__Lease leases[] = {
        {.size = 8 * MIB, .page_size = 2 * MIB},
        {.size = 8 * MIB, .page_size = MIB, .transport = local},
        {.size = 8 * MIB, .page_size = 6 * MIB, .transport = local},
        {.size = 8 * MIB, .min_size = 2 * MIB, .page_size = 4 * MIB, .transport = local},
    };
    for (size_t i = 0; i < LENGTH(leases); i++)
        check_rejected(a->client, &WIRE_MESSAGE(LEASE, lease, 1, &leases[i]), "no local pages");
}

static void stats_add_up(void) {
    start();
    const Wire__Stats *stats = rig_stats();
    const Wire__MemoryStats *gpu = stats->memories[GPU];
    CU_ASSERT(stats->pid == 99 && stats->n_memories == 2 && gpu->capacity == 100 * MIB);
    CU_ASSERT(gpu->leased == 60 * MIB && gpu->pending == 10 * MIB && gpu->cached == 4 * MIB);
    CU_ASSERT(gpu->reserved == 74 * MIB && gpu->peak_reserved == 74 * MIB && gpu->segments == 4);
    CU_ASSERT(gpu->live == 20 * MIB && gpu->requested == 10 * MIB && gpu->idle == 20 * MIB);
    CU_ASSERT(gpu->leases == 4 && gpu->driver_allocations == 4 && gpu->driver_frees == 0);
    REQUIRE(stats->n_clients == 2);
    const Wire__ClientStats *first = stats->clients[0];
    CU_ASSERT(first->pid == a->pid && first->leased == 40 * MIB && first->pending == 10 * MIB);
    CU_ASSERT_STRING_EQUAL(first->state, "active");
    peer_disconnect(a);
    CU_ASSERT_STRING_EQUAL(rig_stats()->clients[0]->state, "disconnected");
}

static void a_page_of_nonsense_is_cut_to_what_is_leased(void) {
    start();
    a->page.counters_used = UINT32_MAX;
    for (size_t i = 0; i < PAGE_COUNTERS_MAX; i++) {
        a->page.counters[i].memory = GPU + 1;
        a->page.counters[i].live = UINT64_MAX;
        a->page.counters[i].requested = UINT64_MAX;
        a->page.counters[i].busy = UINT64_MAX;
    }
    const Wire__ClientStats *stats = rig_stats()->clients[0];
    CU_ASSERT(stats->live == 40 * MIB && stats->requested == 40 * MIB && stats->idle == 0);
}

static void the_report_names_the_request_and_the_largest_holders_first(void) {
    start();
    CHECK_EQ(peer_ask(b, 90, 0)->error, ENOMEM);
    CHECK_HAS(rig.report.text, "a segment of 90 MiB is needed, and of the capacity of 100 MiB");
    CHECK_HAS(rig.report.text,
              "Largest holders: pid 100 (job) holds 50 MiB: 20 MiB live, 0 B idle");
    CHECK_HAS(rig.report.text, "; pid 101 (job, this process) holds 20 MiB: 0 B live, 20 MiB idle");
}

static void the_report_names_five_holders_at_most(void) {
    rig_start("");
    for (uint64_t mib = 2; mib <= 14; mib += 2)
        peer_take(peer_join(GPU), mib);
    peer_ask(&rig.peers[0], 100, 0);
    CHECK_HAS(rig.report.text, "holders: pid 106");
    CU_ASSERT(strstr(rig.report.text, "pid 102") && !strstr(rig.report.text, "pid 101"));
}

static void bad_leases_change_nothing(void) {
    start();
    Wire__Lease leases[] = {{.size = 0},
                            {.size = 3 * MIB},
                            {.size = BYTES_MAX + 2 * MIB},
                            {.size = UINT64_MAX - 2 * MIB + 1},
                            {.size = 2 * MIB, .min_size = 4 * MIB},
                            {.size = 2 * MIB, .min_size = 1}};
    for (size_t i = 0; i < LENGTH(leases); i++)
        check_rejected(a->client, &WIRE_MESSAGE(LEASE, lease, 9, &leases[i]), "no segment size");
    Wire__Lease elsewhere = {.memory = MEMORIES, .size = 2 * MIB};
    check_rejected(a->client, &WIRE_MESSAGE(LEASE, lease, 9, &elsewhere), "there is no memory 2");
}

static void bad_releases_change_nothing(void) {
    start();
    uint64_t ids[2];
    Wire__Release release = {.n_segments = 2, .segments = ids};
    const Wire__Message *message = &WIRE_MESSAGE(RELEASE, release, 0, &release);
    const uint64_t wrong[] = {held->id, cached->id, pending->id, foreign->id, 0, UINT64_MAX};
    for (size_t i = 0; i < LENGTH(wrong); i++) {
        ids[0] = held->id;
        ids[1] = wrong[i];
        check_rejected(a->client, message, "which it does not hold");
    }
    release = (Wire__Release){.memory = HOST, .n_segments = 1, .segments = &held->id};
    check_rejected(a->client, message, "which it does not hold");

    release.memory = GPU;
    const uint32_t busy_or_closed[] = {1, PEER_SLOTS + 1, WIRE_SLOTS_MAX + 1, UINT32_MAX};
    for (size_t i = 0; i < LENGTH(busy_or_closed); i++) {
        release.slot = busy_or_closed[i];
        check_rejected(a->client, message, "is not open, or is busy");
    }
}

static void bad_slots_and_stray_answers_change_nothing(void) {
    start();
    Wire__Slot slots[] = {{.slot = 0}, {.slot = WIRE_SLOTS_MAX + 1}, {.memory = HOST, .slot = 1}};
    for (size_t i = 0; i < LENGTH(slots); i++)
        check_rejected(a->client, &WIRE_MESSAGE(OPEN_SLOT, open_slot, 9, &slots[i]), "has no slot");
    Wire__Empty empty = WIRE__EMPTY__INIT;
    check_rejected(a->client,
                   &WIRE_MESSAGE(RECLAIMED, reclaimed, 0, &(Wire__Reclaimed)WIRE__RECLAIMED__INIT),
                   "was not asked");
    check_rejected(a->client,
                   &WIRE_MESSAGE(RECLAIMED, reclaimed, 9, &(Wire__Reclaimed)WIRE__RECLAIMED__INIT),
                   "was not asked");
    check_rejected(a->client, &WIRE_MESSAGE(PONG, pong, 9, &empty), "is not a request");
}

static void messages_out_of_turn_change_nothing(void) {
    start();
    Wire__Kept kept = WIRE__KEPT__INIT;
    Wire__Lease lease = {.size = 2 * MIB};
    check_rejected(a->client, &WIRE_MESSAGE(KEPT, kept, 0, &kept), "out of turn");
    check_rejected(rig.control, &WIRE_MESSAGE(LEASE, lease, 9, &lease), "out of turn");
    broker_end_session(a->client);
    broker_begin_session(a->client, a, &a->page, -1);
    check_rejected(a->client, &WIRE_MESSAGE(LEASE, lease, 9, &lease), "out of turn");
}

static void a_list_with_one_bad_segment_changes_nothing(void) {
    start();
    broker_end_session(a->client);
    broker_begin_session(a->client, a, &a->page, -1);
    Wire__Kept__Segment good = {.instance = 5, .segment = 1, .size = 20 * MIB};
    Wire__Kept__Segment bad[] = {good,
                                 {.instance = 5, .segment = 2, .size = 1},
                                 {.instance = 5, .segment = 2, .size = BYTES_MAX}};
    for (size_t i = 0; i < LENGTH(bad); i++) {
        Wire__Kept__Segment *list[] = {&good, &bad[i]};
        Wire__Kept kept = {.n_segments = 2, .segments = list};
        check_rejected(a->client, &WIRE_MESSAGE(KEPT, kept, 0, &kept), "that it cannot have");
    }
}

static void an_unmapped_touches_only_the_senders_own_mark(void) {
    start();
    Wire__Unmapped strays[] = {{.instance = RIG_INSTANCE, .segment = held->id},
                               {.instance = RIG_INSTANCE, .segment = UINT64_MAX},
                               {.instance = 5, .segment = foreign->id}};
    for (size_t i = 0; i < LENGTH(strays); i++)
        peer_send(b, &WIRE_MESSAGE(UNMAPPED, unmapped, 0, &strays[i]));
    rig_settle();
    CHECK_EQ(GPU_STATS->leased, 60 * MIB);
}

static void a_later_releases_request_is_refused_and_the_session_goes_on(void) {
    start();
    struct error error;
    CHECK_EQ(broker_receive(rig.control, &(Wire__Message){.id = 9}, &error), 0);
    CHECK_EQ(rig.refusal, EOPNOTSUPP);
}

static void a_slot_that_cannot_be_made_is_refused_and_can_be_asked_again(void) {
    rig_start("");
    rig.event_error = -EIO;
    a = peer_join(GPU);
    rig_settle();
    CHECK_EQ(rig.refusal, EIO);
    rig.event_error = 0;
    peer_send(a, &WIRE_MESSAGE(OPEN_SLOT, open_slot, 0, &(Wire__Slot){.slot = 1}));
    rig_settle();
    CU_ASSERT(a->slots[0].event != NULL);
}

static void open_leases_are_limited(void) {
    start();
    Wire__Lease lease = {.size = 100 * MIB, .wait_ms = TIME_NEVER};
    for (unsigned i = 0; i <= WIRE_LEASES_MAX; i++)
        peer_send(a, &WIRE_MESSAGE(LEASE, lease, 0, &lease));
    CHECK_HAS(rig.report.text, "too many requests");
    rig_advance();
    CHECK_EQ(GPU_STATS->waiters, WIRE_LEASES_MAX);
}

static const struct test tests[] = {
    TEST(stats_add_up),
    TEST(pages_must_be_local_and_make_up_the_size),
    TEST(a_page_of_nonsense_is_cut_to_what_is_leased),
    TEST(the_report_names_the_request_and_the_largest_holders_first),
    TEST(the_report_names_five_holders_at_most),
    TEST(bad_leases_change_nothing),
    TEST(bad_releases_change_nothing),
    TEST(bad_slots_and_stray_answers_change_nothing),
    TEST(messages_out_of_turn_change_nothing),
    TEST(a_list_with_one_bad_segment_changes_nothing),
    TEST(an_unmapped_touches_only_the_senders_own_mark),
    TEST(a_later_releases_request_is_refused_and_the_session_goes_on),
    TEST(a_slot_that_cannot_be_made_is_refused_and_can_be_asked_again),
    TEST(open_leases_are_limited),
};
TESTS_MAIN("broker_messages", tests)
