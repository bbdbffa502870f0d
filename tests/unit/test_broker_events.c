/* The log of events: what goes in, who sees it, and what is dropped. The capacity is 100 MiB. */
#include <string.h>

#include "daemon/broker/core/event.h"
#include "tests/unit/rig.h"

enum { ALICE = 1001, BOB };

static struct peer *a, *a2, *b;

static void start(void) {
    rig_start("");
    a = peer_join_as(GPU, (struct who){.uid = ALICE, .cgroup = "/job_7"});
    a2 = peer_join_as(GPU, (struct who){.uid = ALICE});
    b = peer_join_as(GPU, (struct who){.uid = BOB});
}

static const Wire__Events *ask(uint32_t uid, Wire__GetEvents request) {
    request.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&wire__get_events__descriptor);
    return RIG_CALL(rig_operator((struct who){.uid = uid}), GET_EVENTS, get_events, &request)
        ->answer->events;
}

static const Wire__Events *seen_by(uint32_t uid) {
    return ask(uid, (Wire__GetEvents){0});
}

static const Wire__Event *latest(uint32_t uid, const char *kind, const char *reason) {
    const Wire__Events *all = seen_by(uid);
    for (size_t i = all->n_events; i-- > 0;) {
        if (strcmp(all->events[i]->kind, kind) == 0) {
            CHECK_HAS(all->events[i]->reason, reason);
            return all->events[i];
        }
    }
    test_abandon(kind, __FILE__, __LINE__);
}

static bool names(const Wire__Event *event, const struct peer *peer) {
    char words[32];
    snprintf(words, sizeof words, "pid %u (", peer->pid);
    return strstr(event->detail, words);
}

static void a_refusal_names_other_users_only_to_an_administrator(void) {
    start();
    peer_take(b, 80);
    CHECK_EQ(peer_ask(a, 40, 0)->error, ENOMEM);
    rig_pass(1500);
    const Wire__Event *own = latest(ALICE, "refusal", "full");
    CU_ASSERT(own->pid == a->pid && own->uid == ALICE && own->size == 40 * MIB);
    CHECK_EQ(own->age_ms, 1500);
    CHECK_HAS(own->memory, "cuda:0");
    CHECK_HAS(own->cgroup, "/job_7");
    CHECK_HAS(own->detail, "Other users hold 80 MiB");
    CU_ASSERT(!names(own, b) && names(latest(0, "refusal", "full"), b));
    CHECK_EQ(seen_by(BOB)->n_events, 0);
    CHECK_EQ(seen_by(BOB)->kinds[EVENT_REFUSAL]->hidden, 1);
}

static void each_refusal_has_its_reason(void) {
    start();
    peer_ask(a, 102, 0);
    latest(0, "refusal", "too_large");
    rig_limit("user", "1002", "60MiB", "60MiB");
    peer_ask(b, 62, 0);
    latest(0, "refusal", "limit");
    peer_ask(a, 50, 0);
    latest(0, "refusal", "reserved");
    rig_limit("user", "1002", "none", "0");
    rig.outsiders = (GPU_MIB - 10) * MIB;
    peer_ask(a, 50, 0);
    latest(0, "refusal", "driver_full");
    rig.outsiders = 0;
    rig.allocation_error = -EIO;
    peer_ask(a, 50, 0);
    latest(0, "refusal", "error");
    rig.allocation_error = 0;
    peer_leave_pending(peer_join(GPU), 80);
    peer_ask(a, 50, 0);
    rig_pass(LEASE_MS);
    CHECK_EQ(latest(0, "refusal", "timeout")->duration_ms, LEASE_MS);

    start();
    peer_take(a, 40);
    peer_take(b, 40);
    peer_ask(a, 30, TIME_NEVER);
    peer_ask(b, 30, TIME_NEVER);
    rig_pass(2000);
    CU_ASSERT(!names(latest(BOB, "refusal", "deadlock"), a));
}

static void hits_and_quiet_refusals_are_no_events(void) {
    start();
    peer_leave_cached(a, 80);
    peer_take(a, 80);
    peer_lease(b, (Wire__Lease){.size = 40 * MIB, .may_wait = true});
    peer_lease(b, (Wire__Lease){.size = 40 * MIB, .only_if_spare = true});
    rig_settle();
    CHECK_EQ(GPU_STATS->cache_hits, 1);
    CHECK_EQ(seen_by(0)->last, 0);
}

static void a_wait_has_a_beginning_and_an_end(void) {
    start();
    struct chunk *held = peer_take(b, 80);
    peer_ask(a, 40, TIME_NEVER);
    rig_pass(3000);
    CHECK_EQ(seen_by(0)->n_events, 1);
    CU_ASSERT(names(latest(0, "wait", "began"), b) && !names(latest(ALICE, "wait", "began"), b));
    const Wire__WaiterStats *waiter = rig_stats()->waiters[0];
    CU_ASSERT(waiter->pid == a->pid && waiter->size == 40 * MIB && waiter->waited_ms == 3000);
    Wire__Empty empty = WIRE__EMPTY__INIT;
    const Wire__Stats *others = RIG_CALL(b->client, GET_STATS, get_stats, &empty)->answer->stats;
    CU_ASSERT(others->n_waiters == 0 && others->memories[GPU]->longest_wait_ms == 3000);
    peer_release(b, held);
    rig_settle();
    CHECK_EQ(latest(0, "wait", "granted")->duration_ms, 3000);
    peer_ask(b, 80, TIME_NEVER);
    peer_disconnect(b);
    latest(0, "wait", "cancelled");
}

static void a_reclaim_says_for_whom(void) {
    start();
    peer_hold_idle(b, 80);
    peer_take(a, 40);
    const Wire__Event *own = latest(BOB, "reclaim", "request");
    CU_ASSERT(own->pid == b->pid && own->size == 80 * MIB && !names(own, a));
    CU_ASSERT(names(latest(0, "reclaim", "request"), a));
    peer_hold_idle(b, 20);
    rig_trim("", false);
    rig_settle();
    CHECK_EQ(latest(BOB, "reclaim", "trim")->size, 20 * MIB);
    peer_hold_idle(b, 20);
    b->stopped = true;
    rig_limit("user", "1002", "2MiB", "");
    rig_pass(ANSWER_MS);
    latest(BOB, "stall", "reclaim");
    CHECK_EQ(GPU_STATS->unresponsive_clients, 1);
    b->stopped = false;
    rig_settle();
    CHECK_EQ(latest(BOB, "reclaim", "limit")->duration_ms, ANSWER_MS);
}

static void a_lowered_capacity_is_told_from_the_headroom(void) {
    start();
    peer_hold_idle(b, 80);
    struct broker *model = rig_model("capacity=40MiB");
    CHECK_EQ(broker_reconfigure(rig.broker, model), 0);
    broker_free(model);
    rig_settle();
    CHECK_HAS(latest(BOB, "reclaim", "limit")->detail, "capacity");

    rig_start("headroom=100MiB");
    peer_hold_idle(peer_join_as(GPU, (struct who){.uid = BOB}), 20);
    rig.outsiders = (GPU_MIB - 30) * MIB;
    rig_pass(600);
    CHECK_EQ(latest(BOB, "reclaim", "headroom")->size, 20 * MIB);
}

static void a_death_is_told_from_an_exit(void) {
    start();
    peer_take(a, 20);
    peer_leave_cached(a2, 2);
    peer_take(b, 30);
    a->page.is_exiting = a2->page.is_exiting = true;
    struct peer *const all[] = {a, a2, b};
    for (size_t i = 0; i < LENGTH(all); i++) {
        peer_kill(all[i]);
        peer_bury(all[i]);
    }
    CHECK_EQ(seen_by(0)->n_events, 2);
    CHECK_EQ(latest(ALICE, "death", "exit")->size, 20 * MIB);
    CHECK_EQ(latest(BOB, "death", "abrupt")->size, 30 * MIB);
}

static size_t count_of(const Wire__Events *all, const struct peer *peer) {
    size_t count = 0;
    for (size_t i = 0; i < all->n_events; i++)
        count += all->events[i]->pid == peer->pid && strcmp(all->events[i]->kind, "refusal") == 0;
    return count;
}

static void a_flood_drops_only_the_flooders_events(void) {
    start();
    peer_ask(a2, 102, 0);
    peer_ask(b, 102, 0);
    for (int i = 0; i < 2 * EVENTS_MAX; i++) {
        peer_ask(a, 102, 0);
        peer_hold_idle(b, 60);
        rig_trim("", false);
        rig_settle();
    }
    const Wire__Events *all = seen_by(0);
    CU_ASSERT(count_of(all, a2) == 1 && count_of(all, b) == 1);
    CHECK_EQ(count_of(all, a), EVENTS_MAX - 2);
    CHECK_EQ(all->kinds[EVENT_REFUSAL]->total, 2 * EVENTS_MAX + 2);
    CHECK_EQ(all->kinds[EVENT_RECLAIM]->kept, EVENTS_MAX);
    for (size_t i = 1; i < all->n_events; i++)
        CU_ASSERT(all->events[i - 1]->sequence < all->events[i]->sequence);
    CHECK_EQ(all->events[all->n_events - 1]->sequence, all->last);
}

static void turn_away(uint32_t uid, uint32_t pid) {
    broker_note_turned_away(
        rig.broker, &(struct identity){.uid = uid, .principal = uid, .pid = pid, .cgroup = ""},
        NULL, "no");
}

static void many_processes_of_one_user_lose_their_oldest(void) {
    start();
    peer_ask(b, 102, 0);
    for (uint32_t pid = 1; pid <= 2 * EVENTS_MAX; pid++)
        turn_away(ALICE, pid);
    CHECK_EQ(seen_by(BOB)->n_events, 1);
    CHECK_EQ(seen_by(ALICE)->events[0]->pid, EVENTS_MAX + 2);
    for (uint32_t uid = 1; uid <= 2 * EVENTS_MAX; uid++)
        turn_away(uid, 1);
    CHECK_EQ(seen_by(0)->events[0]->uid, EVENTS_MAX + 1);
}

static void a_follower_gets_only_what_is_new(void) {
    start();
    peer_ask(a, 102, 0);
    const Wire__Events *first = seen_by(0);
    peer_ask(b, 102, 0);
    Wire__GetEvents next = {.instance = first->instance, .after = first->last};
    CU_ASSERT(ask(0, next)->n_events == 1 && ask(0, next)->events[0]->pid == b->pid);
    next.after = UINT64_MAX;
    CHECK_EQ(ask(0, next)->n_events, 0);
    next.instance++;
    CHECK_EQ(ask(0, next)->n_events, 2);
    const Wire__Events *totals = ask(BOB, (Wire__GetEvents){.only_totals = true});
    CU_ASSERT(totals->n_events == 0 && totals->totals[REFUSAL_TOO_LARGE]->count == 2);
}

static const struct test tests[] = {
    TEST(a_refusal_names_other_users_only_to_an_administrator),
    TEST(each_refusal_has_its_reason),
    TEST(hits_and_quiet_refusals_are_no_events),
    TEST(a_wait_has_a_beginning_and_an_end),
    TEST(a_reclaim_says_for_whom),
    TEST(a_lowered_capacity_is_told_from_the_headroom),
    TEST(a_death_is_told_from_an_exit),
    TEST(a_flood_drops_only_the_flooders_events),
    TEST(many_processes_of_one_user_lose_their_oldest),
    TEST(a_follower_gets_only_what_is_new),
};
TESTS_MAIN("broker_events", tests)
