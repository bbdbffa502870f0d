/* What the statistics say of outsiders, idle time, buffers and late clients. */
#include <string.h>

#include "daemon/broker/core/books.h"
#include "tests/unit/rig.h"

enum { ALICE = 1001, BOB = 1002 };

static struct peer *a, *b;

static void start(void) {
    rig_start("");
    a = peer_join_as(GPU, (struct who){.uid = ALICE, .cgroup = "/jobs/a"});
    b = peer_join_as(GPU, (struct who){.uid = BOB});
}

static const Wire__Stats *seen_by(const struct peer *peer) {
    Wire__Empty empty = WIRE__EMPTY__INIT;
    return RIG_CALL(peer->client, GET_STATS, get_stats, &empty)->answer->stats;
}

static const Wire__ClientStats *row_of(const struct peer *peer) {
    const Wire__Stats *stats = rig_stats();
    for (size_t i = 0; i < stats->n_clients; i++)
        if (stats->clients[i]->pid == peer->pid)
            return stats->clients[i];
    test_abandon("the client is not listed", __FILE__, __LINE__);
}

static void outsiders_are_named_to_their_user_and_to_an_administrator(void) {
    start();
    struct memory *gpu = &rig.broker->memories[GPU];
    gpu->outside.bytes = 77 * MIB;
    gpu->outside.processes = (struct process_list){3,
                                                   {{7, ALICE, 60 * MIB, "train"},
                                                    {8, BOB, 10 * MIB, "serve"},
                                                    {9, UID_UNKNOWN, 7 * MIB, ""}}};
    CHECK_EQ(rig_stats()->n_outsiders, 3);
    const Wire__Stats *own = seen_by(b);
    REQUIRE(own->n_outsiders == 1);
    CU_ASSERT(own->outsiders[0]->pid == 8 && own->outsiders[0]->bytes == 10 * MIB);
    CU_ASSERT(own->hidden_outsiders == 2 && own->memories[GPU]->outside == 77 * MIB);
}

static void idle_time_runs_from_the_last_request_or_hit(void) {
    start();
    rig_pass(1000);
    peer_hold_idle(a, 20);
    peer_take(a, 60);
    rig_pass(5000);
    CHECK_EQ(row_of(a)->idle_ms, 5000);
    a->page.used_ticks = 4000 / PAGE_TICK_MS;
    CHECK_EQ(row_of(a)->idle_ms, 2000);
    peer_take(b, 40); /* answering a reclaim is no use of its own */
    CHECK_EQ(row_of(a)->idle_ms, 2000);
    a->page.used_ticks = INT32_MAX;
    CHECK_EQ(row_of(a)->idle_ms, 0);
    a->page.used_ticks = INT32_MIN;
    CHECK_EQ(row_of(a)->idle_ms, 5000);

    a->client->priority = -3;
    peer_ask(a, 20, TIME_NEVER);
    rig_pass(5000);
    CU_ASSERT(row_of(a)->idle_ms == 0 && row_of(a)->priority == -3);
    CHECK_EQ(rig_stats()->waiters[0]->priority, -3);
}

static struct call *open_buffer(struct peer *peer, Wire__Intent intent) {
    Wire__BufferName name = WIRE__BUFFER_NAME__INIT;
    name.name = (char *)"weights";
    name.has_owner = true;
    name.owner = ALICE;
    Wire__OpenBuffer request = WIRE__OPEN_BUFFER__INIT;
    request.name = &name;
    request.intent = intent;
    request.mode = 0666;
    request.wait_ms = TIME_NEVER;
    return RIG_CALL(peer->client, OPEN_BUFFER, open_buffer, &request);
}

static void a_buffer_counts_for_its_maker_and_then_for_its_owner(void) {
    start();
    Wire__SizeBuffer size = WIRE__SIZE_BUFFER__INIT;
    Wire__PublishBuffer publish = WIRE__PUBLISH_BUFFER__INIT;
    size.id = publish.id = open_buffer(a, WIRE__INTENT__INTENT_CREATE)->answer->buffer->id;
    size.size = 20 * MIB;
    RIG_CALL(a->client, SIZE_BUFFER, size_buffer, &size);
    open_buffer(b, WIRE__INTENT__INTENT_OPEN);
    rig_pass(3000);
    const Wire__Stats *stats = rig_stats();
    REQUIRE(stats->n_waiters == 1 && stats->memories[GPU]->longest_wait_ms == 3000);
    CU_ASSERT(stats->waiters[0]->pid == b->pid && !strcmp(stats->waiters[0]->buffer, "weights"));
    CHECK_EQ(seen_by(a)->n_waiters, 0);

    RIG_CALL(a->client, PUBLISH_BUFFER, publish_buffer, &publish);
    CU_ASSERT(row_of(a)->published == 20 * MIB && rig_stats()->buffers[0]->pid == a->pid);
    CU_ASSERT(row_of(b)->published == 0 && row_of(b)->opened == 20 * MIB);
    CU_ASSERT(GPU_STATS->waiters == 0 && seen_by(b)->n_buffers == 0);
    peer_bury(a);
    const Wire__BufferStats *left = rig_stats()->buffers[0];
    CU_ASSERT(left->pid == 0 && left->uid == ALICE && left->bytes == 20 * MIB);
    CU_ASSERT(left->clients == 1 && strcmp(left->cgroup, "/jobs/a") == 0);
}

static uint64_t stalls(void) {
    const uint64_t *events = rig.broker->memories[GPU].counts.events;
    return events[STALL_RECLAIM] + events[STALL_UNMAP];
}

/* The peer's library reads for so long, and answers nothing. */
static void only_read(struct peer *peer, unsigned timeouts) {
    for (unsigned i = 0; i < timeouts; i++) {
        peer->page.reads++;
        rig_pass(ANSWER_MS);
    }
}

static void check_delay(void) {
    a->stopped = true;
    const struct ask *ask = peer_ask(b, 90, 0);
    only_read(a, 1);
    CHECK_EQ(ask->error, ENOMEM); /* as soon as beside a stopped one */
    CHECK_HAS(rig.report.text, "delayed");
    only_read(a, 3);
    CU_ASSERT(GPU_STATS->delayed_clients == 1 && GPU_STATS->unresponsive_clients == 0);
    CHECK_EQ(stalls(), 0);

    rig_pass(5 * (uint64_t)ANSWER_MS);
    CHECK_HAS(row_of(a)->state, "unresponsive");
    CHECK_EQ(stalls(), 1);
    a->page.reads++;
    CHECK_HAS(row_of(a)->state, "delayed");
    a->stopped = false;
    rig_settle();
    CHECK_HAS(row_of(a)->state, "active");
}

static void one_that_reads_and_owes_a_reclaim_is_delayed(void) {
    start();
    b = peer_join_as(GPU, (struct who){.uid = ALICE});
    peer_hold_idle(a, 80);
    check_delay();
}

static void one_that_reads_and_owes_an_unmap_is_delayed(void) {
    start();
    peer_leave_cached(a, 80);
    check_delay();
}

static const struct test tests[] = {
    TEST(outsiders_are_named_to_their_user_and_to_an_administrator),
    TEST(idle_time_runs_from_the_last_request_or_hit),
    TEST(a_buffer_counts_for_its_maker_and_then_for_its_owner),
    TEST(one_that_reads_and_owes_a_reclaim_is_delayed),
    TEST(one_that_reads_and_owes_an_unmap_is_delayed),
};
TESTS_MAIN("broker_stats", tests)
