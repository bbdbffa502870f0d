/* Several users on one daemon: trust domains, transports, and who may see and do what. */
#include <string.h>

#include "tests/unit/rig.h"

static const struct who alice = {.uid = 1001}, bob = {.uid = 1002};

static void no_segment_crosses_a_trust_domain(void) {
    static const struct who pairs[][2] = {{{.uid = 1001}, {.uid = 1002}},
                                          {{.uid = 1001}, {.uid = 1001, .pid_namespace = 7}},
                                          {{.uid = 1001}, {.uid = 0}},
                                          {{.uid = 0}, {.uid = 0, .pid_namespace = 7}}};
    for (size_t i = 0; i < LENGTH(pairs) * MEMORIES; i++) {
        const unsigned memory = i % MEMORIES;
        rig_start("");
        struct peer *first = peer_join_as(memory, pairs[i / MEMORIES][0]);
        const uint64_t id = peer_hold_idle(first, 60)->id;
        const struct chunk *next = peer_take(peer_join_as(memory, pairs[i / MEMORIES][1]), 60);
        CU_ASSERT(next->id != id && next->is_zeroed && rig.frees == 1);
    }
}

static void not_even_one_that_a_stopped_client_pins(void) {
    rig_start("");
    struct peer *first = peer_join_as(GPU, alice);
    const struct chunk *chunk = peer_leave_cached(first, 60);
    first->stopped = true;
    const struct ask *ask = peer_ask(peer_join_as(GPU, bob), 60, 0);
    rig_pass(ANSWER_MS);
    CHECK_EQ(ask->error, ENOMEM);
    CHECK_HAS(rig.report.text, "Another user's process is unresponsive and pins 60 MiB");
    CU_ASSERT(peer_take(peer_join_as(GPU, alice), 60) == chunk);
}

static void one_user_alone_pays_for_no_zeroing(void) {
    rig_start("");
    CU_ASSERT_FALSE(peer_take(peer_join(GPU), 10)->is_zeroed);
}

static void a_stranger_gets_neither_ipc_nor_a_slot(void) {
    rig_start("");
    struct client *client = peer_join_as(GPU, alice)->client;
    Wire__Lease lease = {.size = 2 * MIB, .transport = IPC};
    Wire__Slot slot = {.slot = 1};
    struct error error;
    CHECK_EQ(broker_receive(client, &WIRE_MESSAGE(LEASE, lease, 1, &lease), &error), -EBADMSG);
    lease.transport = VMM | IPC;
    CHECK_EQ(broker_receive(client, &WIRE_MESSAGE(LEASE, lease, 1, &lease), &error), -EBADMSG);
    CHECK_EQ(broker_receive(client, &WIRE_MESSAGE(OPEN_SLOT, open_slot, 1, &slot), &error),
             -EBADMSG);
}

static void others_see_totals_and_their_own_details(void) {
    rig_start("");
    struct peer *a = peer_join_as(GPU, alice), *b = peer_join_as(GPU, bob);
    peer_take(a, 60);
    peer_take(b, 10);
    Wire__Empty empty = WIRE__EMPTY__INIT;
    const Wire__Stats *stats = RIG_CALL(b->client, GET_STATS, get_stats, &empty)->answer->stats;
    REQUIRE(stats->n_clients == 1);
    CU_ASSERT(stats->clients[0]->uid == bob.uid && stats->hidden_clients == 1);
    CU_ASSERT_STRING_EQUAL(stats->clients[0]->transport, "vmm");
    CU_ASSERT(stats->memories[GPU]->leased == 70 * MIB && stats->memories[GPU]->live == 35 * MIB);
    CHECK_EQ(rig_stats()->n_clients, 2);

    peer_ask(b, 40, 0);
    CHECK_HAS(rig.report.text, "Other users hold 60 MiB");
    CU_ASSERT_PTR_NULL(strstr(rig.report.text, "pid 100"));
}

static void only_an_administrator_trims_and_sets_limits(void) {
    rig_start("");
    struct peer *a = peer_join_as(GPU, alice);
    peer_hold_idle(a, 20);
    Wire__Trim trim = WIRE__TRIM__INIT;
    Wire__SetLimit rule = WIRE__SET_LIMIT__INIT;
    rule.kind = (char *)"user";
    rule.limit = (char *)"2MiB";
    struct client *stranger = rig_operator(bob);
    CHECK_EQ(RIG_CALL(stranger, TRIM, trim, &trim)->error, EPERM);
    CHECK_EQ(RIG_CALL(stranger, SET_LIMIT, set_limit, &rule)->error, EPERM);
    CHECK_HAS(rig.report.text, "admin_group");
    CHECK_EQ(a->reclaims, 0);
}

static void one_user_cannot_take_all_descriptors(void) {
    rig_start("");
    struct peer *a = peer_join_as(HOST, alice);
    for (int i = 0; i < USER_SEGMENTS_MAX; i++)
        peer_take(a, 2);
    CHECK_EQ(peer_ask(peer_join_as(HOST, alice), 2, 0)->error, ENOMEM);
    peer_take(peer_join_as(HOST, bob), 2);
}

static void nor_can_a_containers_root(void) {
    rig_start("");
    struct peer *guest = peer_join_as(HOST, (struct who){.pid_namespace = 7});
    for (int i = 0; i < USER_SEGMENTS_MAX; i++)
        peer_take(guest, 2);
    CHECK_EQ(peer_ask(guest, 2, 0)->error, ENOMEM);
    peer_take(peer_join(HOST), 2);
}

static void claim_orphan(struct peer *peer, uint64_t mib) {
    Wire__Kept__Segment segment = {.segment = 1, .size = mib * MIB}, *list = &segment;
    peer_disconnect(peer);
    peer->connected = true;
    broker_begin_session(peer->client, peer, &peer->page, -1);
    if (!peer->lacks_gpu)
        rig_show_gpu(peer->client);
    peer->page.counters[0].busy = segment.size;
    peer_send(peer,
              &WIRE_MESSAGE(KEPT, kept, 0, &((Wire__Kept){.n_segments = 1, .segments = &list})));
}

static void orphans_count_against_limits_and_only_so_far_against_others(void) {
    rig_start("");
    rig_limit("user", "1001", "30MiB", "");
    struct peer *a = peer_join_as(GPU, alice), *b = peer_join_as(GPU, bob);
    claim_orphan(a, 100);
    CHECK_EQ(peer_ask(a, 2, 0)->error, EDQUOT);
    CHECK_EQ(peer_ask(b, 72, 0)->error, ENOMEM);
    peer_take(b, 70);
}

static void without_the_gpu_a_claim_takes_nothing_from_others(void) {
    rig_start("");
    struct peer *a = peer_join_as(GPU, (struct who){.uid = 1001, .lacks_gpu = true});
    claim_orphan(a, 100);
    Wire__Kept__Buffer buffer = {.id = 5, .segment_size = 100 * MIB}, *list = &buffer;
    broker_end_session(a->client);
    broker_begin_session(a->client, a, &a->page, -1);
    peer_send(a, &WIRE_MESSAGE(KEPT, kept, 0, &((Wire__Kept){.n_buffers = 1, .buffers = &list})));
    CHECK_EQ(GPU_STATS->orphaned, 0);
    claim_orphan(a, 100);
    peer_take(peer_join_as(GPU, bob), 100);
}

static struct call *lease_local(struct peer *peer, uint64_t mib, bool driver_refused) {
    Wire__Lease lease = {.size = mib * MIB, .transport = LOCAL, .driver_refused = driver_refused};
    return RIG_CALL(peer->client, LEASE, lease, &lease);
}

static void free_local(struct peer *peer, const struct call *grant) {
    Wire__Unmapped unmapped = {.instance = RIG_INSTANCE, .segment = grant->answer->grant->segment};
    peer_send(peer, &WIRE_MESSAGE(UNMAPPED, unmapped, 0, &unmapped));
}

static void a_local_grant_is_only_bytes(void) {
    rig_start("");
    struct peer *a = peer_join_as(GPU, alice);
    const struct call *call = lease_local(a, 60, false);
    REQUIRE(call->answer->body_case == WIRE__MESSAGE__BODY_GRANT);
    CU_ASSERT(!call->answer->has_fd && rig.allocations == 0 && !GPU_STATS->has_context);
    a->page.counters[0].busy = 60 * MIB;
    CHECK_EQ(lease_local(a, 42, false)->error, ENOMEM);

    Wire__Release release = {.n_segments = 1, .segments = &call->answer->grant->segment};
    struct error error;
    CHECK_EQ(broker_receive(a->client, &WIRE_MESSAGE(RELEASE, release, 0, &release), &error),
             -EBADMSG);
    free_local(a, call);
    CHECK_EQ(GPU_STATS->reserved, 0);
}

static void room_is_made_when_a_clients_own_driver_refuses(void) {
    rig_start("");
    struct peer *a = peer_join_as(GPU, alice), *b = peer_join_as(GPU, bob);
    peer_hold_idle(b, 30);
    free_local(a, lease_local(a, 20, false));
    CHECK_EQ(rig.frees, 0);
    const struct call *again = lease_local(a, 20, true);
    CU_ASSERT(!again->error && rig.frees == 1);
    free_local(a, again);
    CHECK_EQ(lease_local(a, 20, true)->error, ENOMEM);
    peer_take(b, 100); /* its word holds for its own request alone */
}

static void room_is_made_for_a_page_that_the_driver_refused(void) {
    rig_start("");
    struct peer *a = peer_join_as(GPU, alice), *b = peer_join_as(GPU, bob);
    peer_leave_cached(b, 60);
    Wire__Lease page = {.size = 32 * MIB, .transport = LOCAL, .page_size = 32 * MIB};
    free_local(a, RIG_CALL(a->client, LEASE, lease, &page));
    page.driver_refused = true;
    page.driver_free = 4 * MIB;
    CHECK_EQ(RIG_CALL(a->client, LEASE, lease, &page)->error, 0);
}

static void the_context_goes_when_nothing_needs_it(void) {
    rig_start("context_idle_ms=100,cache_idle_ms=1000");
    struct peer *a = peer_join_as(GPU, alice);
    struct chunk *chunk = peer_take(a, 10);
    rig_pass(5000);
    peer_release(a, chunk);
    rig_pass(1099);
    CU_ASSERT(rig.context_drops == 0 && GPU_STATS->has_context);
    rig_pass(1);
    CU_ASSERT(rig.context_drops == 1 && !GPU_STATS->has_context && rig.wake_ms == TIME_NEVER);

    struct peer *with_slots = peer_join(GPU);
    rig_pass(5000);
    CHECK_EQ(rig.context_drops, 1);
    peer_bury(with_slots);
    rig_pass(100);
    CHECK_EQ(rig.context_drops, 2);
}

static const struct test tests[] = {
    TEST(no_segment_crosses_a_trust_domain),
    TEST(not_even_one_that_a_stopped_client_pins),
    TEST(one_user_alone_pays_for_no_zeroing),
    TEST(a_stranger_gets_neither_ipc_nor_a_slot),
    TEST(others_see_totals_and_their_own_details),
    TEST(only_an_administrator_trims_and_sets_limits),
    TEST(one_user_cannot_take_all_descriptors),
    TEST(nor_can_a_containers_root),
    TEST(orphans_count_against_limits_and_only_so_far_against_others),
    TEST(without_the_gpu_a_claim_takes_nothing_from_others),
    TEST(a_local_grant_is_only_bytes),
    TEST(room_is_made_when_a_clients_own_driver_refuses),
    TEST(room_is_made_for_a_page_that_the_driver_refused),
    TEST(the_context_goes_when_nothing_needs_it),
};
TESTS_MAIN("broker_tenants", tests)
