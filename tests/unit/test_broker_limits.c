/* Limits, reservations and jobs. The capacity is 100 MiB. */
#include "tests/unit/rig.h"

static const struct who alice = {.uid = 1001, .group = 50, .cgroup = "/slurm/job_1/step_0"},
                        bob = {.uid = 1002, .group = 50, .cgroup = "/slurm/job_12"};
static struct peer *a, *a2, *b;

static void start(void) {
    rig_start("");
    a = peer_join_as(GPU, alice);
    a2 = peer_join_as(GPU, alice);
    b = peer_join_as(GPU, bob);
}

static struct who in_job(struct who who, uint64_t job) {
    who.job = job;
    return who;
}

static bool is_granted(const struct call *call) {
    return call->answer && !call->error;
}

static void each_kind_of_limit_admits_its_last_byte_and_no_more(void) {
    static const struct {
        const char *kind, *subject, *named;
        bool binds_a2, binds_b;
    } cases[] = {{"client", "", "pid 100", false, false},
                 {"client", "100", "pid 100", false, false},
                 {"user", "", "uid 1001", true, false},
                 {"user", "1001", "uid 1001", true, false},
                 {"group", "1001", "gid 1001", true, false},
                 {"group", "50", "gid 50", true, true},
                 {"cgroup", "/slurm/job_1", "the cgroup /slurm/job_1 ", true, false},
                 {"cgroup", "/sys/fs/cgroup/slurm/", "the cgroup /slurm ", true, true},
                 {"cgroup", "/", "the cgroup / ", true, true}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        start();
        peer_take(a, 20); /* what is held already counts */
        CHECK_EQ(rig_limit(cases[i].kind, cases[i].subject, "30MiB", ""), 0);
        peer_take(a, 10);
        CHECK_EQ(peer_ask(a, 2, 0)->error, EDQUOT);
        CHECK_HAS(rig.report.text, cases[i].named);
        CHECK_HAS(rig.report.text, "uses 30 MiB of its limit of 30 MiB");
        CHECK_EQ(peer_ask(a2, 2, 0)->error, cases[i].binds_a2 ? EDQUOT : 0);
        CHECK_EQ(peer_ask(b, 2, 0)->error, cases[i].binds_b ? EDQUOT : 0);
        CHECK_EQ(rig_limit(cases[i].kind, cases[i].subject, "none", ""), 0);
        peer_take(a, 2);
    }
}

static void a_users_own_limit_beats_the_default(void) {
    start();
    rig_limit("user", "", "10%", "");
    rig_limit("user", "1001", "40%", "");
    peer_take(a, 40);
    CHECK_EQ(peer_ask(b, 12, TIME_NEVER)->error, EDQUOT);
    CHECK_HAS(rig.report.text, "Ask for less");
}

static void only_members_are_reclaimed_from_before_a_limit_refuses(void) {
    start();
    rig_limit("user", "1001", "30MiB", "");
    peer_hold_idle(b, 40);
    peer_hold_idle(a2, 20);
    peer_take(a, 30);
    CU_ASSERT(a2->reclaims == 1 && b->reclaims == 0);
}

static void requests_at_the_driver_count_against_the_limit(void) {
    start();
    rig_limit("user", "1001", "30MiB", "");
    rig.driver_stalled = true;
    const struct ask *first = peer_ask(a, 20, 0);
    CHECK_EQ(peer_ask(a2, 20, 0)->error, EDQUOT);
    rig.driver_stalled = false;
    rig_settle();
    CU_ASSERT(first->chunk != NULL);
}

static void a_larger_cached_segment_does_not_pass_the_limit(void) {
    start();
    peer_leave_cached(a, 36);
    rig_limit("user", "1001", "32MiB", "");
    CHECK_EQ(peer_take(a, 32)->size, 32 * MIB);
}

static void a_batch_shrinks_to_fit_the_limit(void) {
    start();
    rig_limit("client", "", "10MiB", "");
    const struct ask *ask = peer_lease(a, (Wire__Lease){.size = 32 * MIB, .min_size = 4 * MIB});
    rig_settle();
    CU_ASSERT(ask->chunk && ask->chunk->size == 4 * MIB);
}

static void a_lowered_limit_takes_idle_memory_and_leaves_live(void) {
    start();
    peer_take(a, 20);
    peer_hold_idle(a, 40);
    rig_limit("user", "1001", "10MiB", "");
    CHECK_EQ(GPU_STATS->leased, 20 * MIB);
}

static void a_request_waits_under_its_limit_and_holds_nobody_back(void) {
    start();
    rig_limit("user", "1001", "60MiB", "");
    struct chunk *held = peer_take(a2, 40);
    const struct ask *ask = peer_ask(a, 60, 500);
    peer_take(b, 40);
    CU_ASSERT(ask->open);
    peer_release(a2, held);
    rig_settle();
    CU_ASSERT(ask->chunk != NULL);
}

static void a_reservation_is_kept_from_others_and_there_for_its_owner(void) {
    start();
    CHECK_EQ(rig_limit("user", "1001", "", "40MiB"), 0);
    CHECK_EQ(GPU_STATS->withheld, 40 * MIB);
    peer_take(b, 60);
    CHECK_EQ(peer_ask(b, 2, 0)->error, ENOMEM);
    CHECK_HAS(rig.report.text, "40 MiB is reserved for others");
    /* Even behind a request that waits, which would hold back any other newcomer. */
    peer_ask(peer_join_as(GPU, bob), 50, TIME_NEVER);
    peer_set_use(a, peer_take(a, 30), IDLE);
    peer_take(a2, 40);
    CHECK_EQ(GPU_STATS->withheld, 0);
}

static void idle_memory_inside_a_reservation_is_left_alone(void) {
    start();
    rig_limit("user", "1001", "", "40MiB");
    peer_hold_idle(a, 40);
    peer_hold_idle(a, 20);
    CHECK_EQ(peer_ask(b, 62, 0)->error, ENOMEM);
    CHECK_EQ(a->reclaims, 0);
}

static void overlapping_reservations_are_both_kept(void) {
    start();
    rig_limit("user", "1001", "", "40MiB");
    rig_limit("group", "50", "", "40MiB");
    struct chunk *first = peer_take(a, 40);
    struct peer *outsider = peer_join_as(GPU, (struct who){.uid = 1003});
    CHECK_EQ(peer_ask(outsider, 22, 0)->error, ENOMEM);
    peer_take(outsider, 20);
    peer_release(a, first);
    peer_take(b, 40);
    peer_take(a, 40);
}

static void a_bad_rule_changes_nothing(void) {
    start();
    rig_limit("user", "1002", "70MiB", "70MiB");
    CHECK_EQ(rig_limit("user", "1001", "90MiB", "32MiB"), ENOSPC);
    CHECK_EQ(rig_limit("user", "1001", "10MiB", "20MiB"), EINVAL);
    CHECK_EQ(rig_limit("user", "1001", "20", ""), EINVAL);
    CHECK_HAS(rig.report.text, "give it a unit");
    CHECK_EQ(rig_limit("user", "1001", "lots", ""), EINVAL);
    CHECK_EQ(rig_limit("user", "-1", "1G", ""), EINVAL);
    CHECK_EQ(rig_limit("user", "", "", "2MiB"), EINVAL);
    CHECK_EQ(rig_limit("group", "", "2MiB", ""), EINVAL);
    CHECK_EQ(rig_limit("job", "1", "2MiB", ""), EINVAL);
    static const char *const paths[] = {"..", "/a/../b", "/a/..", "/a/./b", "/a//b", "/a/../"};
    for (size_t i = 0; i < LENGTH(paths); i++)
        CHECK_EQ(rig_limit("cgroup", paths[i], "2MiB", ""), EINVAL);
    CHECK_EQ(rig_limit("cgroup", "/.../..a/.b/c", "none", ""), 0);
    CHECK_EQ(rig_limit("client", "4321", "2MiB", ""), ESRCH);
    Wire__Empty empty = WIRE__EMPTY__INIT;
    const Wire__Limits *list =
        RIG_CALL(rig.control, GET_LIMITS, get_limits, &empty)->answer->limits;
    REQUIRE(list->n_limits == 1);
    CU_ASSERT_STRING_EQUAL(list->limits[0]->subject, "1002");
    CHECK_EQ(RIG_CALL(a->client, GET_LIMITS, get_limits, &empty)->answer->limits->n_limits, 0);
}

static void a_clients_reservation_ends_with_it(void) {
    start();
    CHECK_EQ(rig_limit("client", "100", "", "80MiB"), 0);
    CHECK_EQ(peer_ask(a2, 22, 0)->error, ENOMEM);
    peer_bury(a);
    peer_take(a2, 100);
}

static void a_job_starts_when_its_memory_is_free(void) {
    start();
    struct chunk *live = peer_take(b, 40);
    peer_hold_idle(b, 40);
    CU_ASSERT(is_granted(rig_job(rig_operator(alice), 7, "", "50MiB", 0)));
    CHECK_EQ(b->reclaims, 1);
    CHECK_EQ(rig_job(rig_operator(alice), 8, "", "30MiB", 0)->error, ENOMEM);
    const struct call *queued = rig_job(rig_operator(alice), 9, "", "30MiB", TIME_NEVER);
    rig_pass(60000);
    CU_ASSERT(!queued->answer);
    peer_release(b, live);
    rig_settle();
    CU_ASSERT(is_granted(queued) && GPU_STATS->withheld == 80 * MIB);
}

static void a_job_lasts_as_long_as_any_of_its_processes(void) {
    start();
    struct client *starter = rig_operator(alice);
    rig_job(starter, 7, "70MiB", "60MiB", 0);
    struct peer *child = peer_join_as(GPU, in_job(alice, 7));
    CHECK_EQ(peer_ask(peer_join_as(GPU, in_job(bob, 7)), 42, 0)->error, ENOMEM);
    peer_take(child, 20);
    broker_bury(starter);
    CHECK_EQ(GPU_STATS->withheld, 40 * MIB);
    peer_take(child, 50);
    CHECK_EQ(peer_ask(child, 2, 0)->error, EDQUOT);
    CHECK_HAS(rig.report.text, "--limit");
    peer_bury(child);
    peer_take(b, 100);
}

static void a_job_reserves_within_its_users_limit_and_reservation(void) {
    start();
    rig_limit("user", "1001", "60MiB", "60MiB");
    peer_take(b, 40);
    CHECK_EQ(rig_job(rig_operator(alice), 6, "", "62MiB", TIME_NEVER)->error, EDQUOT);
    CU_ASSERT(is_granted(rig_job(rig_operator(alice), 7, "", "50MiB", 0)));
    CHECK_EQ(GPU_STATS->withheld, 60 * MIB);
    CHECK_EQ(peer_ask(a, 12, 0)->error, EDQUOT);
    peer_take(a, 10);
    peer_take(peer_join_as(GPU, in_job(alice, 7)), 50);
}

static void a_job_keeps_its_whole_reservation_under_a_lowered_limit(void) {
    start();
    rig_job(rig_operator(alice), 7, "", "12MiB", 0);
    peer_take(a, 4);
    struct peer *member = peer_join_as(GPU, in_job(alice, 7));
    rig_limit("user", "1001", "14MiB", "");
    peer_hold_idle(member, 2);
    peer_take(member, 12);
}

static void a_job_inside_a_job_draws_on_it(void) {
    start();
    rig_job(rig_operator(alice), 7, "60MiB", "60MiB", 0);
    peer_take(b, 40);
    CU_ASSERT(is_granted(rig_job(rig_operator(in_job(alice, 7)), 8, "", "40MiB", 0)));
    struct who inner = in_job(alice, 8);
    inner.outer_job = 7;
    struct peer *outer = peer_join_as(GPU, in_job(alice, 7));
    CHECK_EQ(peer_ask(outer, 22, 0)->error, EDQUOT);
    peer_take(outer, 20);
    peer_take(peer_join_as(GPU, inner), 40);
}

static void a_job_that_comes_back_counts_what_its_processes_hold(void) {
    start();
    peer_take(peer_join_as(GPU, in_job(alice, 7)), 50);
    peer_take(b, 40);
    CU_ASSERT(is_granted(rig_job(rig_operator(alice), 7, "", "60MiB", 0)));
    CHECK_EQ(GPU_STATS->withheld, 10 * MIB);
}

static const Wire__Room *room_of(struct peer *peer) {
    Wire__GetRoom question = WIRE__GET_ROOM__INIT;
    return RIG_CALL(peer->client, GET_ROOM, get_room, &question)->answer->room;
}

static void the_room_is_what_can_really_be_had(void) {
    start();
    peer_take(b, 10);
    peer_hold_idle(b, 20);
    peer_leave_cached(b, 6);
    rig_limit("user", "1003", "", "14MiB");
    CU_ASSERT(room_of(a)->available == 76 * MIB && room_of(a)->reclaimable == 26 * MIB);
    rig_limit("user", "1001", "50MiB", "30MiB");
    peer_take(a2, 8);
    peer_hold_idle(a2, 4);
    CU_ASSERT(room_of(a)->available == 42 * MIB && room_of(a)->total == 50 * MIB);
    CHECK_EQ(peer_ask(a, 44, 0)->error, EDQUOT);
    peer_take(a, 42);
}

static void a_reservation_must_fit_the_default_limit(void) {
    rig_start("");
    rig_limit("user", "", "20MiB", "");
    CHECK_EQ(rig_limit("user", "1003", "", "50MiB"), EINVAL);
    CHECK_HAS(rig.report.text, "is above the limit, 20 MiB");
    CHECK_EQ(rig_limit("user", "1003", "50MiB", "50MiB"), 0);
}

static const struct test tests[] = {
    TEST(a_reservation_must_fit_the_default_limit),
    TEST(each_kind_of_limit_admits_its_last_byte_and_no_more),
    TEST(a_users_own_limit_beats_the_default),
    TEST(only_members_are_reclaimed_from_before_a_limit_refuses),
    TEST(requests_at_the_driver_count_against_the_limit),
    TEST(a_larger_cached_segment_does_not_pass_the_limit),
    TEST(a_batch_shrinks_to_fit_the_limit),
    TEST(a_lowered_limit_takes_idle_memory_and_leaves_live),
    TEST(a_request_waits_under_its_limit_and_holds_nobody_back),
    TEST(a_reservation_is_kept_from_others_and_there_for_its_owner),
    TEST(idle_memory_inside_a_reservation_is_left_alone),
    TEST(overlapping_reservations_are_both_kept),
    TEST(a_bad_rule_changes_nothing),
    TEST(a_clients_reservation_ends_with_it),
    TEST(a_job_starts_when_its_memory_is_free),
    TEST(a_job_lasts_as_long_as_any_of_its_processes),
    TEST(a_job_reserves_within_its_users_limit_and_reservation),
    TEST(a_job_keeps_its_whole_reservation_under_a_lowered_limit),
    TEST(a_job_inside_a_job_draws_on_it),
    TEST(a_job_that_comes_back_counts_what_its_processes_hold),
    TEST(the_room_is_what_can_really_be_had),
};
TESTS_MAIN("broker_limits", tests)
