/* Waiting for live memory: turns, starvation and deadlock. The capacity is 100 MiB. */
#include "tests/unit/rig.h"

static struct peer *a, *b, *c;

static void start(void) {
    rig_start("");
    a = peer_join_as(GPU, (struct who){.uid = 1001});
    b = peer_join_as(GPU, (struct who){.uid = 1001});
    c = peer_join_as(GPU, (struct who){.uid = 1002});
}

static void of_two_holders_that_wait_for_each_other_the_later_is_refused(void) {
    start();
    peer_take(a, 40);
    struct chunk *held = peer_take(b, 40);
    const struct ask *first = peer_ask(a, 30, TIME_NEVER);
    rig_pass(5000);
    const struct ask *second = peer_ask(b, 30, TIME_NEVER);
    rig_pass(999);
    CU_ASSERT(first->open && second->open);
    rig_pass(201);
    CHECK_EQ(second->error, EDEADLK);
    CHECK_HAS(rig.report.text, "gpucachectl run --reserve");
    rig_pass(5000);
    CU_ASSERT(first->open);
    peer_release(b, held);
    rig_settle();
    CU_ASSERT(first->chunk != NULL);
}

static void a_holder_that_could_end_it_prevents_a_deadlock(void) {
    start();
    peer_take(a, 30);
    peer_take(b, 30);
    peer_take(c, 30);
    const struct ask *first = peer_ask(a, 40, TIME_NEVER), *second = peer_ask(b, 70, TIME_NEVER);
    rig_pass(10000);
    CU_ASSERT(first->open && second->open);
}

static void a_bystander_that_could_not_does_not(void) {
    start();
    peer_take(a, 40);
    peer_take(b, 40);
    peer_take(c, 2);
    peer_ask(a, 30, TIME_NEVER);
    const struct ask *second = peer_ask(b, 30, TIME_NEVER);
    for (int i = 0; i < 12; i++) {
        peer_leave_cached(c, 2);
        rig_pass(100);
    }
    CHECK_EQ(second->error, EDEADLK);
}

static void a_free_by_a_waiting_client_starts_the_second_anew(void) {
    start();
    peer_take(a, 40);
    peer_take(b, 40);
    struct chunk *small = peer_take(a, 2);
    peer_ask(a, 30, TIME_NEVER);
    const struct ask *second = peer_ask(b, 30, TIME_NEVER);
    rig_pass(800);
    peer_release(a, small);
    rig_pass(900);
    CU_ASSERT(second->open);
    rig_pass(300);
    CHECK_EQ(second->error, EDEADLK);
}

static void a_deadlock_under_a_limit_is_found(void) {
    start();
    rig_limit("user", "1001", "50MiB", "");
    peer_take(a, 20);
    peer_take(b, 20);
    peer_ask(a, 16, TIME_NEVER);
    const struct ask *second = peer_ask(b, 16, TIME_NEVER);
    rig_pass(1200);
    CHECK_EQ(second->error, EDEADLK);
}

static void a_process_alone_under_its_limit_is_told_of_the_limit(void) {
    start();
    rig_limit("user", "1001", "50MiB", "");
    peer_take(a, 40);
    const struct ask *ask = peer_ask(a, 16, TIME_NEVER);
    rig_pass(1200);
    CHECK_EQ(ask->error, EDQUOT);
}

static void a_deadlock_over_what_outsiders_leave_is_found(void) {
    start();
    rig.outsiders = (GPU_MIB - 50) * MIB;
    peer_take(a, 20);
    peer_take(b, 20);
    peer_ask(a, 16, TIME_NEVER);
    const struct ask *second = peer_ask(b, 16, TIME_NEVER);
    rig_pass(1300);
    CHECK_EQ(second->error, EDEADLK);
}

static void waiting_for_outsiders_is_no_deadlock_and_holds_nobody_back(void) {
    start();
    rig.outsiders = (GPU_MIB - 50) * MIB;
    peer_take(a, 2);
    const struct ask *ask = peer_ask(a, 80, TIME_NEVER);
    rig_pass(5000);
    peer_take(c, 10);
    rig.outsiders = 0;
    rig_pass(300);
    CU_ASSERT(ask->chunk != NULL);
}

static void nor_is_it_within_a_reservation(void) {
    start();
    rig_job(rig_operator((struct who){.uid = 1001}), 1, "", "90MiB", 0);
    struct peer *member = peer_join_as(GPU, (struct who){.uid = 1001, .job = 1});
    rig.outsiders = (GPU_MIB - 50) * MIB;
    const struct ask *ask = peer_ask(member, 80, TIME_NEVER);
    rig_pass(5000);
    rig.outsiders = 0;
    rig_pass(300);
    CU_ASSERT(ask->chunk != NULL);
}

/* The capacity keeps the request from the driver, so nothing shows that the outsiders have left. */
static void an_old_refusal_by_the_driver_hides_no_deadlock(void) {
    start();
    rig.outsiders = (GPU_MIB - 50) * MIB;
    peer_take(a, 2);
    const struct ask *ask = peer_ask(a, 80, TIME_NEVER);
    peer_take(a, 30);
    rig.outsiders = 0;
    rig_pass(3000);
    CHECK_EQ(ask->error, EDEADLK);
}

static void jobs_with_reservations_grow_in_safety(void) {
    start();
    const struct who first = {.uid = 1001, .job = 1};
    rig_job(rig_operator((struct who){.uid = 1001}), 1, "", "70MiB", TIME_NEVER);
    const struct call *queued =
        rig_job(rig_operator((struct who){.uid = 1002}), 2, "", "70MiB", TIME_NEVER);
    struct peer *member = peer_join_as(GPU, first);
    peer_take(member, 40);
    rig_pass(5000);
    peer_take(member, 30);
    peer_take(member, 10); /* a holder may pass the queue */
    CU_ASSERT(!queued->answer);
}

static void clients_that_work_in_bursts_do_not_starve_a_large_request(void) {
    start();
    struct peer *workers[] = {a, b};
    struct chunk *chunks[] = {peer_take(a, 40), peer_take(b, 40)};
    const struct ask *large = peer_ask(c, 70, TIME_NEVER);
    /* One of them is always at work, and neither would ever miss. */
    for (unsigned turn = 0; turn < 40 && large->open; turn++) {
        struct peer *worker = workers[turn % 2];
        struct chunk *chunk = chunks[turn % 2];
        if (peer_view(worker, chunk)->use != LIVE)
            continue;
        peer_set_use(worker, chunk, IDLE);
        rig_pass(30);
        if (peer_view(worker, chunk)->use == IDLE)
            peer_set_use(worker, chunk, LIVE);
        else
            peer_ask(worker, 40, TIME_NEVER);
    }
    CU_ASSERT(large->chunk != NULL);
}

static void a_request_that_reservations_rule_out_holds_nobody_back(void) {
    start();
    rig_limit("user", "1003", "", "50MiB");
    peer_ask(a, 60, TIME_NEVER);
    rig_pass(100);
    peer_take(c, 40);
}

static const struct call *lease_host(struct peer *peer, uint64_t mib) {
    Wire__Lease lease = {.memory = HOST,
                         .size = mib * MIB,
                         .wait_ms = TIME_NEVER,
                         .transport = WIRE__TRANSPORT__TRANSPORT_LOCAL};
    return RIG_CALL(peer->client, LEASE, lease, &lease);
}

/* Or b would wait for c's turn, c for a's GPU memory, and a for b's host memory. */
static void host_memory_that_is_waited_for_makes_a_holder(void) {
    start();
    peer_take(a, 40);
    REQUIRE(lease_host(b, 60)->answer);
    b->page.counters[b->page.counters_used++] =
        (struct page_counters){.memory = HOST + 1, .busy = 60 * MIB};
    peer_ask(c, 100, TIME_NEVER);
    const struct ask *small = peer_ask(b, 10, TIME_NEVER);
    rig_pass(100);
    CU_ASSERT(small->open);
    CU_ASSERT(!lease_host(a, 60)->answer);
    rig_pass(20);
    CU_ASSERT(small->chunk != NULL);
}

static void a_newcomer_is_told_who_is_ahead(void) {
    start();
    peer_take(a, 60);
    peer_ask(b, 70, TIME_NEVER);
    CHECK_EQ(peer_ask(c, 32, 0)->error, ENOMEM);
    CHECK_HAS(rig.report.text, "earlier requests wait for 70 MiB");
}

static const struct call *ask_for_pages(struct peer *peer, uint64_t count) {
    Wire__Lease lease = {.size = count * 16 * MIB,
                         .page_size = 16 * MIB,
                         .transport = WIRE__TRANSPORT__TRANSPORT_LOCAL};
    return RIG_CALL(peer->client, LEASE, lease, &lease);
}

static void the_pages_of_one_block_come_together_and_leave_one_by_one(void) {
    start();
    peer_take(b, 2);
    peer_leave_cached(b, 18);
    CHECK_EQ(ask_for_pages(a, 7)->error, ENOMEM);
    CHECK_EQ(GPU_STATS->leased, 2 * MIB);
    const Wire__Grant *grant = ask_for_pages(a, 6)->answer->grant;
    CU_ASSERT(grant->size == 16 * MIB && grant->room == 98 * MIB);
    const uint64_t first = grant->segment;
    for (uint64_t left = 6; left > 0; left--) {
        CHECK_EQ(GPU_STATS->leased, (2 + 16 * left) * MIB);
        Wire__Unmapped unmapped = {.instance = RIG_INSTANCE, .segment = first + left * 5 % 6};
        peer_send(a, &WIRE_MESSAGE(UNMAPPED, unmapped, 0, &unmapped));
    }
    CU_ASSERT(GPU_STATS->reserved == 2 * MIB && GPU_STATS->segments == 1);
}

static void a_hopeless_block_holds_nobody_back_though_one_page_is_reserved(void) {
    start();
    rig_limit("user", "1003", "", "50MiB");
    rig_limit("client", "100", "", "20MiB");
    const struct ask *ask =
        peer_lease(a, (Wire__Lease){.size = 64 * MIB,
                                    .page_size = 16 * MIB,
                                    .transport = WIRE__TRANSPORT__TRANSPORT_LOCAL,
                                    .wait_ms = TIME_NEVER});
    rig_pass(5000);
    CU_ASSERT(ask->open);
    peer_take(c, 20);
}

static void a_grant_tells_of_the_limit(void) {
    start();
    rig_limit("user", "1001", "40MiB", "");
    CHECK_EQ(ask_for_pages(a, 3)->error, EDQUOT);
    CHECK_EQ(ask_for_pages(a, 2)->answer->grant->room, 40 * MIB);
}

static void a_request_that_has_only_arrived_is_not_waiting(void) {
    start();
    peer_take(a, 60);
    peer_lease(b, (Wire__Lease){.size = 70 * MIB, .wait_ms = TIME_NEVER});
    CHECK_EQ(GPU_STATS->waiters, 0);
    rig_settle();
    CHECK_EQ(GPU_STATS->waiters, 1);
}

static void a_wait_can_be_cancelled(void) {
    start();
    peer_take(a, 60);
    const struct ask *ask = peer_ask(b, 70, TIME_NEVER);
    Wire__Cancel cancel = WIRE__CANCEL__INIT;
    cancel.request = ask->id;
    peer_send(c, &WIRE_MESSAGE(CANCEL, cancel, 0, &cancel));
    CU_ASSERT(ask->open);
    for (int i = 0; i < 2; i++)
        peer_send(b, &WIRE_MESSAGE(CANCEL, cancel, 0, &cancel));
    CU_ASSERT(ask->error == EINTR && GPU_STATS->refusals == 0);
}

static void a_client_that_feigns_death_delays_others_only_for_a_while(void) {
    start();
    peer_take(a, 50);
    peer_hold_idle(b, 50);
    a->page.life.__data.__lock = FUTEX_OWNER_DIED;
    const struct ask *ask = peer_ask(c, 40, 0);
    rig_pass(ANSWER_MS);
    CU_ASSERT(ask->chunk != NULL);
    rig_pass(5000);
    CHECK_EQ(peer_ask(c, 40, 0)->error, ENOMEM);
}

static const struct test tests[] = {
    TEST(of_two_holders_that_wait_for_each_other_the_later_is_refused),
    TEST(a_holder_that_could_end_it_prevents_a_deadlock),
    TEST(a_bystander_that_could_not_does_not),
    TEST(a_free_by_a_waiting_client_starts_the_second_anew),
    TEST(a_deadlock_under_a_limit_is_found),
    TEST(a_process_alone_under_its_limit_is_told_of_the_limit),
    TEST(a_deadlock_over_what_outsiders_leave_is_found),
    TEST(waiting_for_outsiders_is_no_deadlock_and_holds_nobody_back),
    TEST(nor_is_it_within_a_reservation),
    TEST(an_old_refusal_by_the_driver_hides_no_deadlock),
    TEST(jobs_with_reservations_grow_in_safety),
    TEST(clients_that_work_in_bursts_do_not_starve_a_large_request),
    TEST(a_request_that_reservations_rule_out_holds_nobody_back),
    TEST(host_memory_that_is_waited_for_makes_a_holder),
    TEST(a_newcomer_is_told_who_is_ahead),
    TEST(the_pages_of_one_block_come_together_and_leave_one_by_one),
    TEST(a_hopeless_block_holds_nobody_back_though_one_page_is_reserved),
    TEST(a_grant_tells_of_the_limit),
    TEST(a_request_that_has_only_arrived_is_not_waiting),
    TEST(a_wait_can_be_cancelled),
    TEST(a_client_that_feigns_death_delays_others_only_for_a_while),
};
TESTS_MAIN("broker_waiting", tests)
