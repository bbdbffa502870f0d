/* The copies that readers get of alice's GPU buffers, and the end of a cgroup's buffers. The
 * capacity is 100 MiB. */
#include "tests/unit/rig.h"

enum { ALICE = 1001, BOB, CAROL };

static struct peer *alice, *bob, *bob2, *carol;
static int original; /* the descriptor of the last buffer that was put */

static void start(void) {
    rig_start("");
    alice = peer_join_as(GPU, (struct who){.uid = ALICE, .cgroup = "/job_1/step_0"});
    bob = peer_join_as(GPU, (struct who){.uid = BOB});
    bob2 = peer_join_as(GPU, (struct who){.uid = BOB});
    carol = peer_join_as(GPU, (struct who){.uid = CAROL, .group = ALICE});
}

static Wire__BufferName name = {.name = (char *)"w", .has_owner = true, .owner = ALICE};

static struct call *open_as(struct peer *peer, uint64_t wait_ms) {
    Wire__OpenBuffer request = {.name = &name, .wait_ms = wait_ms, .copy_wait_ms = wait_ms};
    return RIG_CALL(peer->client, OPEN_BUFFER, open_buffer, &request);
}

static const Wire__Buffer *buffer_of(const struct call *call) {
    REQUIRE(call->answer && call->answer->body_case == WIRE__MESSAGE__BODY_BUFFER);
    return call->answer->buffer;
}

static void close_as(struct peer *peer, const struct call *opened) {
    Wire__CloseBuffer request = {.id = buffer_of(opened)->id};
    RIG_CALL(peer->client, CLOSE_BUFFER, close_buffer, &request);
}

static void put(uint64_t mib, Wire__OpenBuffer settings) {
    settings.name = &name;
    settings.intent = WIRE__INTENT__INTENT_CREATE;
    const struct call *draft = RIG_CALL(alice->client, OPEN_BUFFER, open_buffer, &settings);
    Wire__SizeBuffer size = {.id = buffer_of(draft)->id, .size = mib * MIB};
    Wire__PublishBuffer publish = {.id = size.id, .metadata = (char *)"v1"};
    original = RIG_CALL(alice->client, SIZE_BUFFER, size_buffer, &size)->descriptor;
    buffer_of(RIG_CALL(alice->client, PUBLISH_BUFFER, publish_buffer, &publish));
    close_as(alice, draft);
}

static void remove_it(void) {
    RIG_CALL(alice->client, REMOVE_BUFFER, remove_buffer, &name);
}

static bool is_copy(const struct call *call) {
    const Wire__Buffer *buffer = buffer_of(call);
    return call->descriptor != original && buffer->published && buffer->owner == ALICE &&
           rig.chunks[call->descriptor].original == &rig.chunks[original];
}

static void only_those_who_may_write_get_the_originals_descriptor(void) {
    static const struct {
        uint32_t mode;
        bool group_shares, others_share;
    } cases[] = {{0644, false, false}, {0664, true, false}, {0666, true, true}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        start();
        put(10, (Wire__OpenBuffer){.mode = cases[i].mode});
        CHECK_EQ(is_copy(open_as(carol, 0)), !cases[i].group_shares);
        CHECK_EQ(is_copy(open_as(bob, 0)), !cases[i].others_share);
        CHECK_EQ(open_as(alice, 0)->descriptor, original);
        CHECK_EQ(open_as(peer_join(GPU), 0)->descriptor, original);
        CHECK_EQ(is_copy(open_as(peer_join_as(GPU, (struct who){.pid_namespace = 7}), 0)),
                 !cases[i].others_share);
    }
}

static void each_user_pays_for_one_copy_until_its_last_close(void) {
    start();
    rig_limit("user", "", "30MiB", "");
    put(20, (Wire__OpenBuffer){.mode = 0644});
    const struct call *first = open_as(bob, 0), *second = open_as(bob2, 0);
    CU_ASSERT(is_copy(first) && first->descriptor == second->descriptor);
    CU_ASSERT_STRING_EQUAL(buffer_of(first)->metadata, "v1");
    CU_ASSERT(buffer_of(first)->users == 1 && buffer_of(second)->users == 2);
    CU_ASSERT(open_as(carol, 0)->descriptor != first->descriptor);
    CHECK_EQ(peer_ask(bob, 12, 0)->error, EDQUOT);
    peer_take(alice, 10);
    remove_it();
    CHECK_EQ(GPU_STATS->published, 40 * MIB);
    close_as(bob, first);
    CHECK_EQ(GPU_STATS->published, 40 * MIB);
    peer_bury(bob2);
    rig_settle();
    CU_ASSERT(GPU_STATS->published == 20 * MIB && GPU_STATS->cached == 0);
}

static void readers_that_come_together_wait_for_one_copy(void) {
    start();
    put(40, (Wire__OpenBuffer){.mode = 0644});
    rig.driver_stalled = true;
    const struct call *first = open_as(bob, 0), *second = open_as(bob2, 0);
    rig_pass(LEASE_MS / 2);
    rig.driver_stalled = false;
    rig_settle();
    CU_ASSERT(is_copy(first) && buffer_of(second)->id == buffer_of(first)->id);
}

static void each_waits_as_long_as_it_has_asked_to(void) {
    start();
    put(40, (Wire__OpenBuffer){.mode = 0644});
    struct chunk *chunk = peer_take(carol, 40);
    Wire__OpenBuffer acquire = {
        .name = &name, .intent = WIRE__INTENT__INTENT_ACQUIRE, .wait_ms = TIME_NEVER};
    CHECK_EQ(RIG_CALL(bob->client, OPEN_BUFFER, open_buffer, &acquire)->error, ENOMEM);
    const struct call *patient = open_as(bob, TIME_NEVER), *hasty = open_as(bob2, 0);
    rig_pass(LEASE_MS);
    CU_ASSERT(hasty->error == ENOMEM && !patient->answer);

    const struct call *heir = open_as(bob2, TIME_NEVER);
    peer_bury(bob);
    peer_release(carol, chunk);
    rig_settle();
    CU_ASSERT(is_copy(heir));
}

static void an_original_stays_while_it_is_copied(void) {
    start();
    put(40, (Wire__OpenBuffer){.mode = 0644});
    struct chunk *chunk = peer_take(carol, 40);
    const struct call *call = open_as(bob, TIME_NEVER);
    remove_it();
    peer_release(carol, chunk);
    rig_settle();
    CU_ASSERT(is_copy(call) && GPU_STATS->published == 40 * MIB);
}

static void and_is_not_evicted_for_its_copy_nor_while_that_is_open(void) {
    start();
    put(60, (Wire__OpenBuffer){.mode = 0644, .evictable = true});
    CHECK_EQ(open_as(bob, 0)->error, ENOMEM);
    remove_it();
    put(40, (Wire__OpenBuffer){.mode = 0644, .evictable = true});
    const struct call *call = open_as(bob, 0);
    CHECK_EQ(peer_ask(carol, 40, 0)->error, ENOMEM);
    close_as(bob, call);
    peer_take(carol, 100);
}

static void a_reader_cannot_hold_the_original_by_listing_it(void) {
    start();
    put(40, (Wire__OpenBuffer){.mode = 0644});
    Wire__Kept__Buffer listed = {.id = rig.kept->id}, *list = &listed;
    broker_end_session(bob->client);
    broker_begin_session(bob->client, bob, &bob->page, -1);
    rig_show_gpu(bob->client);
    peer_send(bob, &WIRE_MESSAGE(KEPT, kept, 0, &((Wire__Kept){.n_buffers = 1, .buffers = &list})));
    remove_it();
    CHECK_EQ(GPU_STATS->reserved, 0);
}

static void remove_cgroup(struct client *client, const char *path) {
    Wire__BufferName request = {.cgroup = (char *)path};
    CHECK_EQ(RIG_CALL(client, REMOVE_BUFFER, remove_buffer, &request)->error, 0);
}

static void a_cgroups_buffer_keeps_its_name_while_another_job_has_it_open(void) {
    start();
    put(10, (Wire__OpenBuffer){.mode = 0644});
    remove_cgroup(bob->client, "/job_1");
    remove_cgroup(rig.control, "/job_10");
    remove_cgroup(rig.control, "/job");
    const struct call *first = open_as(bob, 0);
    remove_cgroup(rig.control, "/sys/fs/cgroup/job_1/");
    const struct call *second = open_as(carol, 0);
    close_as(bob, first);
    close_as(carol, second);
    CU_ASSERT(!rig.kept && GPU_STATS->reserved == 0);
}

/* ---- In any order ---- */

enum { ROUNDS = 300, STEPS = 60, READERS = 4 };

static void check_answers(unsigned since) {
    for (const struct call *call = rig.calls + since; call < rig.calls + rig.call_count; call++)
        if (call->answer && call->answer->has_fd && buffer_of(call)->published)
            REQUIRE(rig.chunks[call->descriptor].original || !rig.chunks[call->descriptor].exists);
}

static void take_a_step(uint64_t *dice, struct peer *reader, const struct call **last) {
    static const uint64_t waits_ms[] = {0, 0, 100, TIME_NEVER};
    switch (test_random(dice, 10)) {
    case 0:
        if (*last && (*last)->answer && !(*last)->error)
            close_as(reader, *last);
        break;
    case 1:
        if (*last)
            RIG_CALL(reader->client, CANCEL, cancel, &((Wire__Cancel){.request = (*last)->id}));
        break;
    case 2:
        peer_disconnect(reader);
        peer_connect(reader);
        break;
    case 3:
        rig.driver_stalled = !rig.driver_stalled;
        break;
    case 4:
        rig.allocation_error = test_random(dice, 3) ? 0 : test_random(dice, 2) ? -EIO : -ENOMEM;
        break;
    case 5:
        rig_pass(test_random(dice, 2) ? 50 : LEASE_MS / 4);
        break;
    case 6:
        if (test_random(dice, 8) == 0)
            remove_it();
        break;
    default:
        *last = open_as(reader, waits_ms[test_random(dice, LENGTH(waits_ms))]);
    }
}

static void any_order_gives_only_copies_and_leaves_nothing(void) {
    uint64_t dice = test_seed();
    for (unsigned round = 0; round < ROUNDS * test_scale(); round++) {
        start();
        put(20 + 10 * test_random(&dice, 4),
            (Wire__OpenBuffer){.mode = 0644,
                               .evictable = test_random(&dice, 2) == 0,
                               .ttl_ms = 2000 * test_random(&dice, 2)});
        struct peer *readers[READERS] = {bob, bob2, peer_join_as(GPU, (struct who){.uid = BOB}),
                                         carol};
        const struct call *last[READERS] = {0};
        for (unsigned step = 0; step < STEPS; step++) {
            const uint64_t who = test_random(&dice, READERS);
            const unsigned since = rig.call_count;
            take_a_step(&dice, readers[who], &last[who]);
            check_answers(since);
        }
        for (unsigned who = 0; who < READERS; who++)
            peer_bury(readers[who]);
        rig.driver_stalled = false;
        remove_it();
        REQUIRE(GPU_STATS->reserved == 0 && !broker_has_buffers(rig.broker));
    }
}

static const struct test tests[] = {
    TEST(only_those_who_may_write_get_the_originals_descriptor),
    TEST(each_user_pays_for_one_copy_until_its_last_close),
    TEST(readers_that_come_together_wait_for_one_copy),
    TEST(each_waits_as_long_as_it_has_asked_to),
    TEST(an_original_stays_while_it_is_copied),
    TEST(and_is_not_evicted_for_its_copy_nor_while_that_is_open),
    TEST(a_reader_cannot_hold_the_original_by_listing_it),
    TEST(a_cgroups_buffer_keeps_its_name_while_another_job_has_it_open),
    TEST(any_order_gives_only_copies_and_leaves_nothing),
};
TESTS_MAIN("broker_copies", tests)
