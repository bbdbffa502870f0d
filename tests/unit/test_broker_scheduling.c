/* Who is served next: priorities, passing, and a GPU that others use too. The capacity is 100 MiB.
 */
#include "tests/unit/rig.h"

static struct peer *a, *b, *c, *d;

static void join(void) {
    a = peer_join_as(GPU, (struct who){.uid = 1001});
    b = peer_join_as(GPU, (struct who){.uid = 1002, .group = 7});
    c = peer_join_as(GPU, (struct who){.uid = 1003, .group = 7, .cgroup = "/a/b"});
    d = peer_join_as(GPU, (struct who){.uid = 1004, .job = 9});
}

static void start(void) {
    rig_start("");
    join();
}

struct setting {
    const char *kind, *subject, *priority, *ceiling;
};

static void configure(const struct setting *settings) {
    struct broker *model = rig_model("");
    for (; settings->kind; settings++) {
        Wire__SetLimit rule = WIRE__SET_LIMIT__INIT;
        rule.kind = (char *)settings->kind;
        rule.subject = (char *)settings->subject;
        rule.priority = (char *)settings->priority;
        rule.max_priority = (char *)settings->ceiling;
        struct error error;
        REQUIRE(broker_set_limit(model, &rule, &error) == 0);
    }
    REQUIRE(broker_reconfigure(rig.broker, model) == 0);
    broker_free(model);
}
#define CONFIGURE(...) configure((const struct setting[]){__VA_ARGS__, {0}})

static int32_t priority_of(struct peer *peer) {
    peer_take(peer, 2);
    const Wire__Stats *stats = rig_stats();
    for (size_t i = 0; i < stats->n_clients; i++)
        if (stats->clients[i]->pid == peer->pid)
            return stats->clients[i]->priority;
    return INT32_MIN;
}

static uint32_t start_job_of_d(int32_t priority) {
    Wire__StartJob request = WIRE__START_JOB__INIT;
    request.job = 9;
    request.has_priority = true;
    request.priority = priority;
    return RIG_CALL(rig_operator((struct who){.uid = 1004}), START_JOB, start_job, &request)->error;
}

/* ---- Priorities ---- */

static bool goes_before_one_that_has_waited(uint64_t waited_ms) {
    start();
    REQUIRE(start_job_of_d(3) == 0);
    struct chunk *held = peer_take(a, 60);
    const struct ask *low = peer_ask(b, 60, TIME_NEVER);
    rig_pass(waited_ms);
    const struct ask *high = peer_ask(d, 60, TIME_NEVER);
    peer_release(a, held);
    rig_pass(100);
    REQUIRE(!low->chunk != !high->chunk);
    return high->chunk;
}

static void a_higher_priority_goes_first_until_the_lower_has_aged(void) {
    CU_ASSERT(goes_before_one_that_has_waited(29999));
    CU_ASSERT(!goes_before_one_that_has_waited(30000));
}

static void a_higher_priority_is_not_held_back_by_a_lower(void) {
    start();
    REQUIRE(start_job_of_d(1) == 0);
    peer_take(a, 10);
    peer_ask(b, 100, TIME_NEVER);
    CHECK_EQ(peer_ask(c, 50, 0)->error, ENOMEM);
    CHECK_EQ(peer_ask(d, 50, 0)->error, 0);
}

static void the_narrowest_setting_gives_the_priority(void) {
    start();
    CONFIGURE({"user", "", "-1", ""}, {"group", "7", "2", ""}, {"group", "1002", "4", ""},
              {"cgroup", "/a", "1", ""}, {"user", "1004", "8", "5"});
    CU_ASSERT(priority_of(a) == -1 && priority_of(b) == 4);
    CU_ASSERT(priority_of(c) == 1 && priority_of(d) == 5);
    CONFIGURE({"user", "1003", "6", ""});
    CU_ASSERT(priority_of(a) == 0 && priority_of(b) == 0 && priority_of(c) == 6);
}

static void a_job_cannot_pass_its_ceiling(void) {
    start();
    CONFIGURE({"user", "", "", "2"});
    CHECK_EQ(start_job_of_d(3), EPERM);
    CHECK_HAS(rig.report.text, "--priority 3 is above 2");
    CHECK_EQ(start_job_of_d(2), 0);
    CU_ASSERT(priority_of(d) == 2);
    CONFIGURE({"user", "", "", "1"});
    CU_ASSERT(priority_of(d) == 1);
}

static void one_far_back_learns_of_idle_memory_from_those_ahead(void) {
    start();
    peer_take(a, 30);
    peer_take(c, 2);
    struct chunk *soon_idle = peer_take(a, 30);
    for (unsigned i = 0; i < ASKS_MAX; i++)
        peer_ask(b, 90, TIME_NEVER);
    const struct ask *far_back = peer_ask(c, 60, TIME_NEVER);
    rig_pass(50);
    REQUIRE(far_back->open);
    peer_set_use(a, soon_idle, IDLE);
    rig_pass(60);
    CU_ASSERT_PTR_NOT_NULL(far_back->chunk);
}

/* ---- Passing ---- */

static void newcomers_pass_while_they_leave_the_first_enough(void) {
    start();
    peer_take(a, 40);
    const struct ask *first = peer_ask(b, 70, TIME_NEVER);
    peer_take(c, 10);
    peer_take(d, 18);
    CHECK_EQ(peer_ask(c, 4, 0)->error, ENOMEM);
    peer_take(c, 2);
    peer_take(a, 20);
    peer_bury(a);
    rig_settle();
    CU_ASSERT(first->chunk != NULL);
}

static void what_one_passer_has_idle_serves_the_next(void) {
    start();
    peer_take(a, 40);
    peer_ask(b, 70, TIME_NEVER);
    peer_hold_idle(c, 30);
    rig_pass(1000);
    CHECK_EQ(c->reclaims, 0);
    CHECK_EQ(peer_ask(d, 20, 0)->error, 0);
}

static void what_never_comes_free_is_not_for_passers(void) {
    start();
    REQUIRE(rig_limit("user", "1010", "", "20MiB") == 0);
    peer_take(a, 20);
    peer_ask(b, 70, TIME_NEVER);
    rig_pass(100);
    CHECK_EQ(peer_ask(c, 12, 0)->error, ENOMEM);
    CHECK_EQ(peer_ask(c, 10, 0)->error, 0);
}

/* Or b would wait for a's memory, a for c's, and c for b's turn. */
static void a_passer_that_an_earlier_holder_waits_for_goes_on(void) {
    start();
    peer_take(a, 40);
    peer_ask(b, 70, TIME_NEVER);
    peer_take(c, 30);
    const struct ask *more = peer_ask(c, 10, TIME_NEVER);
    rig_pass(5000);
    CU_ASSERT(more->open);
    const struct ask *earlier = peer_ask(a, 50, TIME_NEVER);
    rig_pass(300);
    CU_ASSERT(more->chunk && earlier->open);
}

static void the_room_of_a_newcomer_is_what_it_may_pass_with(void) {
    start();
    peer_take(a, 40);
    peer_ask(b, 70, TIME_NEVER);
    peer_take(c, 10);
    Wire__GetRoom request = WIRE__GET_ROOM__INIT;
    CHECK_EQ(RIG_CALL(d->client, GET_ROOM, get_room, &request)->answer->room->available, 20 * MIB);
    CHECK_EQ(RIG_CALL(a->client, GET_ROOM, get_room, &request)->answer->room->available, 50 * MIB);
}

/* ---- Deadlock ---- */

static void all_that_must_fail_are_told_at_once(void) {
    rig_start("");
    const struct ask *asks[5];
    struct peer *ranks[LENGTH(asks)];
    for (size_t i = 0; i < LENGTH(asks); i++)
        peer_take(ranks[i] = peer_join(GPU), 20);
    for (size_t i = 0; i < LENGTH(asks); i++)
        asks[i] = peer_ask(ranks[i], 50, TIME_NEVER);
    rig_pass(1200);
    for (size_t i = 0; i < LENGTH(asks); i++)
        CHECK_EQ(asks[i]->error, i < 2 ? 0 : EDEADLK);
}

/* ---- Outsiders ---- */

static void start_beside_outsider(uint64_t mib_left) {
    rig_start_on((struct gpu_traits){.lists_processes = true}, "");
    join();
    rig.outsiders = (GPU_MIB - mib_left) * MIB;
}

static void a_reservation_waits_for_what_outsiders_hold(void) {
    start_beside_outsider(30);
    CHECK_EQ(rig_job(rig_operator((struct who){.uid = 1001}), 1, "", "40MiB", 0)->error, ENOMEM);
    CHECK_HAS(rig.report.text, "Programs outside gpucache hold 994 MiB. ");
    const struct call *job = rig_job(rig.control, 2, "", "40MiB", TIME_NEVER);
    peer_take(a, 10); /* it holds nobody back */
    rig_pass(1000);
    CU_ASSERT_PTR_NULL(job->answer);
    rig.outsiders -= 20 * MIB;
    rig_pass(400);
    CU_ASSERT(job->answer && !job->error);
}

static void a_neighbour_cannot_take_what_outsiders_leave_of_a_reservation(void) {
    start_beside_outsider(100);
    REQUIRE(rig_job(rig.control, 1, "", "40MiB", 0)->error == 0);
    rig.outsiders += 50 * MIB;
    rig_pass(1000);
    struct peer *owner = peer_join_as(GPU, (struct who){.uid = OUTSIDER_UID});
    CHECK_EQ(peer_ask(owner, 12, 0)->error, ENOMEM);
    CHECK_HAS(rig.report.text, "hold 974 MiB: pid 4242 (stranger) 974 MiB");
    rig.outsiders = 0; /* which the daemon has not seen yet */
    CHECK_EQ(peer_ask(owner, 60, 0)->error, 0);
}

/* ---- One budget ---- */

static void a_gpu_in_the_hosts_memory_has_one_budget_with_it(void) {
    rig_start_on((struct gpu_traits){.is_integrated = true}, "");
    struct peer *on_gpu = peer_join(GPU), *on_host = peer_join(HOST);
    struct chunk *chunk = peer_take(on_host, 60);
    CHECK_EQ(peer_ask(on_gpu, 42, 0)->error, ENOMEM);
    CHECK_HAS(rig.report.text, "share the host's leave it 40 MiB");
    CHECK_EQ(rig_job(rig.control, 1, "", "42MiB", 0)->error, ENOMEM);
    peer_set_use(on_host, chunk, IDLE);
    peer_take(on_gpu, 80);
    CHECK_EQ(rig_driver_bytes(HOST), 0);
    CHECK_EQ(peer_ask(on_host, 22, 0)->error, ENOMEM);
}

static void a_gpu_that_is_a_part_of_the_ram_leaves_the_host_the_rest(void) {
    rig_start_on((struct gpu_traits){.is_host_node = true}, "capacity=100%");
    peer_take(peer_join(HOST), 3500);
    struct peer *on_gpu = peer_join(GPU);
    CHECK_EQ(peer_ask(on_gpu, 598, 0)->error, ENOMEM);
    peer_take(on_gpu, 596);
}

/* ---- Reports ---- */

static void a_reservation_of_ones_own_is_not_blamed(void) {
    start();
    peer_take(a, 70);
    REQUIRE(rig_limit("user", "1002", "", "50MiB") == 0);
    CHECK_EQ(peer_ask(b, 40, 0)->error, ENOMEM);
    CU_ASSERT_PTR_NULL(strstr(rig.report.text, "reserved for others"));
    CHECK_EQ(peer_ask(c, 10, 0)->error, ENOMEM);
    CHECK_HAS(rig.report.text, "50 MiB is reserved for others");
}

static const struct test tests[] = {
    TEST(a_higher_priority_goes_first_until_the_lower_has_aged),
    TEST(a_higher_priority_is_not_held_back_by_a_lower),
    TEST(the_narrowest_setting_gives_the_priority),
    TEST(a_job_cannot_pass_its_ceiling),
    TEST(one_far_back_learns_of_idle_memory_from_those_ahead),
    TEST(newcomers_pass_while_they_leave_the_first_enough),
    TEST(what_one_passer_has_idle_serves_the_next),
    TEST(what_never_comes_free_is_not_for_passers),
    TEST(a_passer_that_an_earlier_holder_waits_for_goes_on),
    TEST(the_room_of_a_newcomer_is_what_it_may_pass_with),
    TEST(all_that_must_fail_are_told_at_once),
    TEST(a_reservation_waits_for_what_outsiders_hold),
    TEST(a_neighbour_cannot_take_what_outsiders_leave_of_a_reservation),
    TEST(a_gpu_in_the_hosts_memory_has_one_budget_with_it),
    TEST(a_gpu_that_is_a_part_of_the_ram_leaves_the_host_the_rest),
    TEST(a_reservation_of_ones_own_is_not_blamed),
};
TESTS_MAIN("broker_scheduling", tests)
