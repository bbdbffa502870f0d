/* Settings that change under running clients. The capacity starts at 100 MiB. */
#include "tests/unit/rig.h"

static const struct who alice = {.uid = 1001, .group = 50, .cgroup = "/a"},
                        bob = {.uid = 1002, .cgroup = "/b"};
static struct peer *a, *b;

struct line {
    const char *kind, *subject, *limit, *reserve;
};

static void start(void) {
    rig_start("");
    a = peer_join_as(GPU, alice);
    b = peer_join_as(GPU, bob);
}

#define RELOAD(options, ...) reload(options, (const struct line[]){__VA_ARGS__, {0}})
static void reload(const char *options, const struct line *lines) {
    struct broker *model = rig_model(options);
    for (; lines && lines->kind; lines++) {
        Wire__SetLimit rule = WIRE__SET_LIMIT__INIT;
        rule.kind = (char *)lines->kind;
        rule.subject = (char *)lines->subject;
        rule.limit = (char *)lines->limit;
        rule.reserve = (char *)lines->reserve;
        struct error error;
        REQUIRE(broker_set_limit(model, &rule, &error) == 0);
    }
    CHECK_EQ(broker_reconfigure(rig.broker, model), 0);
    broker_free(model);
    rig_settle();
}

static const struct line each_kind[] = {{"client", "", "30%", ""},
                                        {"user", "", "30%", ""},
                                        {"user", "1001", "30%", ""},
                                        {"group", "50", "30%", ""},
                                        {"cgroup", "/a", "30%", ""}};

static void each_kind_of_limit_comes_and_goes(void) {
    for (size_t i = 0; i < LENGTH(each_kind); i++) {
        start();
        peer_take(a, 30);
        RELOAD("", each_kind[i]);
        CHECK_EQ(peer_ask(a, 2, 0)->error, EDQUOT);
        RELOAD("capacity=200MiB", each_kind[i]);
        peer_take(a, 30);
        CHECK_EQ(peer_ask(a, 2, 0)->error, EDQUOT);
        reload("", NULL);
        peer_take(a, 40);
    }
}

static void a_reservation_moves_in_one_step(void) {
    start();
    RELOAD("", {"user", "1001", "", "80MiB"});
    const struct ask *ask = peer_ask(b, 60, TIME_NEVER);
    CU_ASSERT(ask->open);
    RELOAD("", {"user", "1002", "", "80MiB"});
    CU_ASSERT_PTR_NOT_NULL(ask->chunk);
    CHECK_EQ(GPU_STATS->withheld, 20 * MIB);
    reload("", NULL);
    CHECK_EQ(GPU_STATS->withheld, 0);
}

static void the_limits_of_processes_and_jobs_stay(void) {
    start();
    CHECK_EQ(rig_limit("client", "100", "10MiB", ""), 0);
    CHECK_EQ(rig_job(rig_operator(alice), 7, "", "20MiB", 0)->error, 0);
    reload("", NULL);
    CHECK_EQ(peer_ask(a, 12, 0)->error, EDQUOT);
    CHECK_EQ(GPU_STATS->withheld, 20 * MIB);
}

static void an_administrators_limit_outranks_the_file_until_it_is_removed(void) {
    for (size_t i = 0; i < LENGTH(each_kind); i++) {
        const struct line line = each_kind[i];
        start();
        CHECK_EQ(rig_limit(line.kind, line.subject, "10MiB", ""), 0);
        reload("", NULL);
        CHECK_EQ(peer_ask(a, 12, 0)->error, EDQUOT);
        RELOAD("", line);
        CHECK_EQ(peer_ask(a, 12, 0)->error, EDQUOT);
        CHECK_EQ(rig_limit(line.kind, line.subject, "none", ""), 0);
        RELOAD("", line);
        peer_take(a, 30);
        CHECK_EQ(peer_ask(a, 2, 0)->error, EDQUOT);
    }
}

static void a_lowered_limit_takes_idle_memory(void) {
    start();
    peer_hold_idle(a, 20);
    RELOAD("", {"user", "", "10MiB", ""});
    CHECK_EQ(GPU_STATS->leased, 0);
}

static void a_lowered_capacity_takes_what_is_idle_and_nothing_live(void) {
    start();
    struct chunk *first = peer_take(a, 30), *second = peer_take(a, 30);
    peer_hold_idle(b, 20);
    peer_leave_cached(b, 10);
    reload("capacity=40MiB", NULL);
    CHECK_EQ(rig_driver_bytes(GPU), 60 * MIB);
    CHECK_EQ(GPU_STATS->leased, 60 * MIB);
    CHECK_EQ(peer_ask(b, 2, 0)->error, ENOMEM);

    peer_release(a, first);
    CHECK_EQ(peer_ask(b, 30, 0)->error, ENOMEM);
    CHECK_EQ(rig_driver_bytes(GPU), 30 * MIB);
    peer_release(a, second);
    rig_settle();
    CHECK_EQ(GPU_STATS->cached, 30 * MIB);
}

static void what_a_stopped_client_pins_is_not_leased_beyond_the_capacity(void) {
    start();
    struct peer *other = peer_join_as(GPU, alice);
    peer_take(b, 40);
    peer_leave_cached(a, 30);
    peer_disconnect(a);
    reload("capacity=50MiB", NULL);
    CHECK_EQ(peer_ask(other, 30, 0)->error, ENOMEM);
}

static void a_raised_capacity_serves_those_that_wait(void) {
    start();
    peer_take(a, 80);
    const struct ask *ask = peer_ask(b, 80, TIME_NEVER);
    reload("capacity=160MiB", NULL);
    CU_ASSERT_PTR_NOT_NULL(ask->chunk);
}

static void times_change_but_for_the_one_that_clients_were_told(void) {
    start();
    peer_leave_cached(a, 10);
    reload("cache_idle_ms=100,lease_timeout_ms=1h", NULL);
    rig_pass(100);
    CHECK_EQ(rig_driver_bytes(GPU), 0);
    rig.driver_stalled = true;
    const struct ask *ask = peer_ask(b, 10, 0);
    rig_pass(LEASE_MS);
    CHECK_EQ(ask->error, ENOMEM);
}

static const struct test tests[] = {
    TEST(each_kind_of_limit_comes_and_goes),
    TEST(a_reservation_moves_in_one_step),
    TEST(the_limits_of_processes_and_jobs_stay),
    TEST(an_administrators_limit_outranks_the_file_until_it_is_removed),
    TEST(a_lowered_limit_takes_idle_memory),
    TEST(a_lowered_capacity_takes_what_is_idle_and_nothing_live),
    TEST(what_a_stopped_client_pins_is_not_leased_beyond_the_capacity),
    TEST(a_raised_capacity_serves_those_that_wait),
    TEST(times_change_but_for_the_one_that_clients_were_told),
};
TESTS_MAIN("broker_reload", tests)
