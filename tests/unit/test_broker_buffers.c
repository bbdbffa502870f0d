/* Named buffers, in cuda:0. The capacity is 100 MiB. */
#include <stdio.h>

#include "tests/unit/rig.h"

#define OPEN WIRE__INTENT__INTENT_OPEN
#define CREATE WIRE__INTENT__INTENT_CREATE
#define ACQUIRE WIRE__INTENT__INTENT_ACQUIRE

static const struct who alice = {.uid = 1001};
static struct peer *a, *a2, *b;

static void start(void) {
    rig_start("");
    a = peer_join_as(GPU, alice);
    a2 = peer_join_as(GPU, alice);
    b = peer_join_as(GPU, (struct who){.uid = 1002});
}

/* The name is always one of alice's. */
static struct call *ask(struct peer *peer, const char *name, Wire__OpenBuffer request) {
    request.name = &(Wire__BufferName){.name = (char *)name, .has_owner = true, .owner = alice.uid};
    return RIG_CALL(peer->client, OPEN_BUFFER, open_buffer, &request);
}

static uint32_t try_open(struct peer *peer, const char *name) {
    return ask(peer, name, (Wire__OpenBuffer){.intent = OPEN})->error;
}

static const Wire__Buffer *buffer_of(const struct call *call) {
    REQUIRE(call->answer && call->answer->body_case == WIRE__MESSAGE__BODY_BUFFER);
    return call->answer->buffer;
}

static struct call *give_size(struct peer *peer, uint64_t id, uint64_t size, uint64_t wait_ms) {
    Wire__SizeBuffer request = {.id = id, .size = size, .wait_ms = wait_ms};
    return RIG_CALL(peer->client, SIZE_BUFFER, size_buffer, &request);
}

static struct call *publish(struct peer *peer, uint64_t id) {
    Wire__PublishBuffer request = {.id = id, .metadata = (char *)"v1"};
    return RIG_CALL(peer->client, PUBLISH_BUFFER, publish_buffer, &request);
}

static void close_buffer(struct peer *peer, uint64_t id) {
    RIG_CALL(peer->client, CLOSE_BUFFER, close_buffer, &((Wire__CloseBuffer){.id = id}));
}

static uint32_t remove_buffer(struct client *client, const char *name) {
    Wire__BufferName request = {.name = (char *)name, .has_owner = true, .owner = alice.uid};
    return RIG_CALL(client, REMOVE_BUFFER, remove_buffer, &request)->error;
}

/* Publishes and closes it. */
static uint64_t put(const char *name, uint64_t mib, Wire__OpenBuffer settings) {
    settings.intent = CREATE;
    const uint64_t id = buffer_of(ask(a, name, settings))->id;
    buffer_of(give_size(a, id, mib * MIB, 0));
    buffer_of(publish(a, id));
    close_buffer(a, id);
    return id;
}

static void a_buffer_is_new_memory_and_is_unseen_until_published(void) {
    start();
    const struct chunk *used = peer_leave_cached(a, 4);
    const uint64_t id = buffer_of(ask(a, "w", (Wire__OpenBuffer){.intent = CREATE}))->id;
    CHECK_EQ(publish(a, id)->error, EINVAL);
    const struct call *sized = give_size(a, id, 3 * MIB, 0);
    const struct chunk *chunk = &rig.chunks[sized->descriptor];
    CU_ASSERT(chunk != used && chunk->is_zeroed && buffer_of(sized)->segment_size == 4 * MIB);
    CHECK_EQ(try_open(a2, "w"), ENOENT);
    CHECK_HAS(rig.report.text, "still being written by pid 100");
    CHECK_EQ(ask(a2, "w", (Wire__OpenBuffer){.intent = CREATE})->error, EEXIST);
    CHECK_EQ(publish(a2, id)->error, ENOENT);
    CU_ASSERT_PTR_NULL(rig.kept);

    publish(a, id);
    peer_bury(a);
    const struct call *opened = ask(a2, "w", (Wire__OpenBuffer){0});
    CU_ASSERT(opened->descriptor == sized->descriptor && buffer_of(opened)->size == 3 * MIB);
    CU_ASSERT_STRING_EQUAL(buffer_of(opened)->metadata, "v1");
}

static void one_of_many_writes_and_the_next_takes_over(void) {
    start();
    struct peer *peers[] = {a, a2, peer_join_as(GPU, alice), peer_join_as(GPU, alice)};
    const struct call *calls[LENGTH(peers)];
    for (size_t i = 0; i < LENGTH(peers); i++)
        calls[i] = ask(peers[i], "w", (Wire__OpenBuffer){.intent = ACQUIRE, .wait_ms = TIME_NEVER});
    const struct call *hasty = ask(b, "w", (Wire__OpenBuffer){.intent = ACQUIRE, .wait_ms = 10});
    CHECK_EQ(hasty->error, EACCES);
    hasty = ask(a2, "w", (Wire__OpenBuffer){.intent = ACQUIRE, .wait_ms = 10});
    give_size(a, buffer_of(calls[0])->id, 60 * MIB, 0);
    rig_pass(10);
    CU_ASSERT(hasty->error == ETIMEDOUT && !calls[1]->answer);

    peer_bury(a);
    rig_settle();
    const uint64_t id = buffer_of(calls[1])->id;
    CU_ASSERT(!buffer_of(calls[1])->published && !calls[2]->answer && !calls[3]->answer);
    buffer_of(give_size(a2, id, 60 * MIB, 0));
    publish(a2, id);
    CU_ASSERT(buffer_of(calls[2])->published && buffer_of(calls[3])->id == id);
}

static void the_mode_decides_who_opens_and_only_the_owner_removes(void) {
    start();
    struct peer *colleague = peer_join_as(GPU, (struct who){.uid = 1003, .group = alice.uid});
    put("private", 2, (Wire__OpenBuffer){0});
    put("group", 2, (Wire__OpenBuffer){.mode = 0640});
    put("public", 2, (Wire__OpenBuffer){.mode = 0644});
    CU_ASSERT(try_open(colleague, "private") == EACCES && try_open(b, "group") == EACCES);
    CU_ASSERT(try_open(colleague, "group") == 0 && try_open(b, "public") == 0);
    ask(a, "draft", (Wire__OpenBuffer){.intent = CREATE, .mode = 0644});
    CHECK_EQ(try_open(b, "draft"), ENOENT);
    CHECK_HAS(rig.report.text, "being written; raise");
    CHECK_EQ(ask(a, "x", (Wire__OpenBuffer){.intent = CREATE, .mode = 0755})->error, EINVAL);
    CHECK_EQ(ask(b, "x", (Wire__OpenBuffer){.intent = CREATE})->error, EPERM);
    CHECK_EQ(ask(b, "x", (Wire__OpenBuffer){.intent = ACQUIRE})->error, ETIMEDOUT);

    Wire__Empty empty = WIRE__EMPTY__INIT;
    CHECK_EQ(RIG_CALL(b->client, GET_BUFFERS, get_buffers, &empty)->answer->buffers->n_buffers, 1);
    Wire__OpenBuffer own = {.name = &(Wire__BufferName){.name = (char *)"public"}};
    CHECK_EQ(RIG_CALL(b->client, OPEN_BUFFER, open_buffer, &own)->error, ENOENT);
    CHECK_HAS(rig.report.text, "uid 1001 has one");
    CHECK_EQ(remove_buffer(b->client, "public"), EPERM);
    CU_ASSERT(remove_buffer(a2->client, "group") == 0 && remove_buffer(rig.control, "public") == 0);
}

static void a_removed_buffer_is_charged_until_its_last_close(void) {
    start();
    rig_limit("user", "1001", "50MiB", "");
    const uint64_t id = put("w", 40, (Wire__OpenBuffer){0});
    try_open(a2, "w");
    remove_buffer(a->client, "w");
    CU_ASSERT(try_open(a, "w") == ENOENT && !rig.kept);
    CHECK_EQ(peer_ask(a, 12, 0)->error, EDQUOT);
    CHECK_HAS(rig.report.text, "40 MiB of it in named buffers");
    close_buffer(a2, id);
    CU_ASSERT(GPU_STATS->reserved == 0 && rig.frees == 1);
}

static void removing_a_draft_ends_its_wait_for_memory(void) {
    start();
    peer_take(b, 80);
    const uint64_t id = buffer_of(ask(a, "w", (Wire__OpenBuffer){.intent = CREATE}))->id;
    const struct call *waiting = give_size(a, id, 40 * MIB, TIME_NEVER);
    remove_buffer(rig.control, "w");
    CU_ASSERT(waiting->error == ENOENT && GPU_STATS->waiters == 0);
}

static void a_writer_that_others_wait_for_passes_the_queue(void) {
    start();
    peer_take(a2, 60);
    peer_ask(b, 100, TIME_NEVER);
    const uint64_t id = buffer_of(ask(a, "w", (Wire__OpenBuffer){.intent = CREATE}))->id;
    const struct call *sizing = give_size(a, id, 2 * MIB, TIME_NEVER);
    CU_ASSERT_PTR_NULL(sizing->answer);
    ask(a2, "w", (Wire__OpenBuffer){.intent = ACQUIRE, .wait_ms = TIME_NEVER});
    rig_pass(20);
    CHECK_EQ(buffer_of(sizing)->size, 2 * MIB);
}

static void a_reader_that_keeps_a_removed_buffer_passes_the_queue(void) {
    start();
    put("w", 40, (Wire__OpenBuffer){0});
    try_open(a2, "w");
    remove_buffer(a->client, "w");
    peer_ask(b, 100, TIME_NEVER);
    CHECK_EQ(peer_ask(peer_join_as(GPU, alice), 2, 0)->error, ENOMEM);
    CHECK_EQ(peer_ask(a2, 2, 0)->error, 0);
}

static void a_buffer_expires_on_time(void) {
    start();
    put("late", 2, (Wire__OpenBuffer){.ttl_ms = 2000});
    put("early", 2, (Wire__OpenBuffer){.ttl_ms = 1000});
    rig_pass(999);
    CHECK_EQ(GPU_STATS->buffers, 2);
    rig_pass(1);
    CHECK_EQ(GPU_STATS->buffers, 1);
    rig_pass(1000);
    CU_ASSERT(GPU_STATS->reserved == 0 && rig.wake_ms == TIME_NEVER);
}

static void eviction_comes_last_and_takes_the_longest_unused(void) {
    start();
    const Wire__OpenBuffer evictable = {.evictable = true};
    put("fixed", 20, (Wire__OpenBuffer){0});
    put("open", 20, evictable);
    const uint64_t used = put("used", 20, evictable);
    put("unused", 20, evictable);
    try_open(a2, "open");
    try_open(a2, "used");
    close_buffer(a2, used);
    peer_hold_idle(a, 20);
    CHECK_EQ(peer_ask(b, 62, 0)->error, ENOMEM);
    peer_take(b, 20);
    CHECK_EQ(GPU_STATS->buffers, 4);
    peer_take(b, 20);
    CU_ASSERT(GPU_STATS->buffers == 3 && try_open(a, "unused") == ENOENT);
    Wire__GetEvents all = WIRE__GET_EVENTS__INIT;
    const Wire__Events *events =
        RIG_CALL(rig.control, GET_EVENTS, get_events, &all)->answer->events;
    CHECK_HAS(events->events[events->n_events - 1]->kind, "eviction");
    CHECK_HAS(events->events[events->n_events - 1]->detail, "\"unused\"");
}

static void a_user_has_only_so_many(void) {
    start();
    for (int i = 0; i <= USER_BUFFERS_MAX; i++) {
        char name[16];
        snprintf(name, sizeof name, "%d", i);
        CHECK_EQ(ask(a, name, (Wire__OpenBuffer){.intent = CREATE})->error,
                 i < USER_BUFFERS_MAX ? 0 : EDQUOT);
    }
}

static void reconnect_with(struct peer *peer, uint64_t id) {
    Wire__Kept__Buffer buffer = {.id = id, .segment_size = 40 * MIB}, *list = &buffer;
    broker_end_session(peer->client);
    broker_begin_session(peer->client, peer, &peer->page, -1);
    rig_show_gpu(peer->client);
    peer_send(peer,
              &WIRE_MESSAGE(KEPT, kept, 0, &((Wire__Kept){.n_buffers = 1, .buffers = &list})));
}

static void one_that_the_last_daemon_lost_counts_once(void) {
    start();
    reconnect_with(a, 5);
    reconnect_with(a2, 5);
    CHECK_EQ(GPU_STATS->orphaned, 40 * MIB);
    close_buffer(a, 5);
    CHECK_EQ(peer_ask(b, 62, 0)->error, ENOMEM);
    peer_bury(a2);
    peer_take(b, 100);
}

static void one_that_it_kept_comes_back_whole(void) {
    start();
    const uint64_t id = put("w", 40, (Wire__OpenBuffer){.mode = 0640, .ttl_ms = 5000});
    State__Buffer *record = rig.kept;
    rig.kept = NULL;
    start();
    rig.chunks[0] = (struct chunk){.exists = true, .size = 40 * MIB};
    rig_limit("user", "1001", "50MiB", "");
    rig_pass(1000);
    struct error error;
    record->version++;
    CHECK_EQ(broker_restore(rig.broker, record, 0, &error), -EPROTO);
    record->version--;
    CHECK_EQ(broker_restore(rig.broker, record, 0, &error), 0);
    state__buffer__free_unpacked(record, NULL);

    reconnect_with(a2, id);
    reconnect_with(b, id); /* which may not read it */
    const Wire__Buffer *buffer = buffer_of(ask(a, "w", (Wire__OpenBuffer){0}));
    CU_ASSERT(buffer->id == id && buffer->users == 2 && buffer->mode == 0640);
    CU_ASSERT(buffer->expires_in_ms == 4000 && GPU_STATS->orphaned == 0);
    CHECK_EQ(peer_ask(a, 12, 0)->error, EDQUOT);
}

static const struct test tests[] = {
    TEST(a_buffer_is_new_memory_and_is_unseen_until_published),
    TEST(one_of_many_writes_and_the_next_takes_over),
    TEST(the_mode_decides_who_opens_and_only_the_owner_removes),
    TEST(a_removed_buffer_is_charged_until_its_last_close),
    TEST(removing_a_draft_ends_its_wait_for_memory),
    TEST(a_writer_that_others_wait_for_passes_the_queue),
    TEST(a_reader_that_keeps_a_removed_buffer_passes_the_queue),
    TEST(a_buffer_expires_on_time),
    TEST(eviction_comes_last_and_takes_the_longest_unused),
    TEST(a_user_has_only_so_many),
    TEST(one_that_the_last_daemon_lost_counts_once),
    TEST(one_that_it_kept_comes_back_whole),
};
TESTS_MAIN("broker_buffers", tests)
