/* When programs are asked to count their own caches, and when to free them. The capacity is 100
 * MiB, and a block 10. */
#include <errno.h>

#include "tests/unit/rig.h"

enum { BLOCK_MIB = 10, FRESH_MS = 100 };

static struct program {
    struct peer *peer;
    struct chunk *blocks[10];
    uint64_t held, cached,
        stuck; /* in blocks; it counts the last as cached, and cannot free them */
    unsigned counts, shrinks;
} a, b;
static struct peer *asker;

static void join(struct program *program, uint32_t uid, uint64_t held, uint64_t cached) {
    *program =
        (struct program){.peer = peer_join_as(GPU, (struct who){.uid = uid}), .cached = cached};
    while (program->held < held)
        program->blocks[program->held++] = peer_take(program->peer, BLOCK_MIB);
    peer_send(program->peer,
              &WIRE_MESSAGE(SHRINKER, shrinker, 0, &(Wire__Shrinker){.can_shrink = true}));
}

/* Each holds 50 MiB. */
static void start(uint64_t cached_by_a, uint64_t cached_by_b) {
    rig_start("");
    join(&a, 1001, 5, cached_by_a);
    join(&b, 1002, 5, cached_by_b);
    asker = peer_join_as(GPU, (struct who){.uid = 1001});
}

static bool answer(struct program *program) {
    struct peer *peer = program->peer;
    const uint64_t id = peer->shrink_id;
    if (!id)
        return false;
    peer->shrink_id = 0;
    ++*(peer->shrink.bytes ? &program->shrinks : &program->counts);
    for (uint64_t freed = 0; freed < peer->shrink.bytes && program->cached > 0;
         freed += BLOCK_MIB * MIB) {
        peer_release(peer, program->blocks[--program->held]);
        program->cached--;
    }
    Wire__Shrunk body = {.cached = (program->cached + program->stuck) * BLOCK_MIB * MIB,
                         .doubtful = program->stuck * BLOCK_MIB * MIB};
    peer_send(peer, &WIRE_MESSAGE(SHRUNK, shrunk, id, &body));
    rig_settle();
    return true;
}

static void answer_all(void) {
    while (answer(&a) || answer(&b))
        continue;
}

static void answer_for(uint64_t duration_ms) {
    for (uint64_t ms = 0; ms < duration_ms; ms += 10) {
        answer_all();
        rig_pass(10);
    }
}

static const struct ask *ask(uint64_t mib, uint64_t wait_ms) {
    const struct ask *asked = peer_ask(asker, mib, wait_ms);
    answer_all();
    return asked;
}

static void the_richest_gives_first_and_only_what_is_lacking(void) {
    start(1, 4);
    CU_ASSERT(ask(30, 0)->chunk != NULL);
    CU_ASSERT(a.counts == 1 && a.shrinks == 0 && b.shrinks == 1 && b.held == 2);
    CU_ASSERT(ask(20, 0)->chunk != NULL);
    CU_ASSERT(a.held == 4 && b.held == 1);
}

static void idle_memory_goes_first_and_not_in_vain(void) {
    start(2, 0);
    peer_set_use(b.peer, b.blocks[--b.held], IDLE);
    CU_ASSERT(ask(40, 0)->error == ENOMEM);
    CU_ASSERT(a.counts == 1 && a.shrinks == 0 && b.peer->reclaims == 0);
    CU_ASSERT(ask(10, 0)->chunk != NULL);
    CU_ASSERT(a.counts == 1);
}

static void nobody_counts_for_what_all_their_memory_could_not_serve(void) {
    start(5, 5);
    peer_send(b.peer, &WIRE_MESSAGE(SHRINKER, shrinker, 0, &(Wire__Shrinker){.can_shrink = false}));
    CU_ASSERT(ask(60, 0)->error == ENOMEM);
    CU_ASSERT(a.counts + b.counts == 0);
}

static void a_waiting_request_has_them_count_now_and_then(void) {
    start(1, 0);
    const struct ask *waiting = ask(30, TIME_NEVER);
    answer_for(10 * FRESH_MS);
    CU_ASSERT(waiting->open && a.shrinks == 0 && a.counts <= 11);
    b.cached = 2;
    answer_for(2 * FRESH_MS);
    CU_ASSERT(waiting->chunk && a.shrinks == 1 && b.shrinks == 1);
}

static void one_that_cannot_free_what_it_counts_is_left_to_rest(void) {
    start(0, 0);
    a.stuck = 3;
    const struct ask *waiting = ask(30, 7500);
    answer_for(7600);
    CU_ASSERT(waiting->error == ENOMEM);
    CHECK_EQ(a.shrinks, 4); /* at 0, 1, 3 and 7 s */
    CU_ASSERT(ask(30, 0)->error == ENOMEM && a.shrinks == 4);
    a.stuck = 0;
    a.cached = 3;
    CU_ASSERT(ask(30, 0)->chunk != NULL);
}

static void under_a_limit_only_its_members_are_asked(void) {
    start(2, 5);
    REQUIRE(rig_limit("user", "1001", "50MiB", "") == 0);
    CU_ASSERT(ask(20, 0)->chunk != NULL);
    CU_ASSERT(a.held == 3 && b.counts + b.shrinks == 0);
}

static void one_that_does_not_answer_is_passed_over_once(void) {
    start(5, 2);
    const struct ask *first = peer_ask(asker, 10, 0);
    answer(&b);
    answer(&b);
    CU_ASSERT(first->chunk != NULL);
    const struct ask *second = peer_ask(asker, 30, 0);
    answer(&b);
    CU_ASSERT(second->open);
    rig_pass(ANSWER_MS);
    CU_ASSERT(second->error == ENOMEM);
    CU_ASSERT(peer_ask(asker, 50, 0)->error == ENOMEM);
}

static const Wire__Room *room_of(const struct peer *peer) {
    return RIG_CALL(peer->client, GET_ROOM, get_room, &(Wire__GetRoom){.memory = GPU})
        ->answer->room;
}

static void what_is_available_has_others_fresh_and_certain_counts(void) {
    start(2, 1);
    b.stuck = 3;
    CU_ASSERT(room_of(asker)->is_counting);
    answer_all();
    CU_ASSERT(!room_of(asker)->is_counting && a.counts == 1);
    CHECK_EQ(room_of(asker)->available, 30 * MIB);
    CHECK_EQ(room_of(a.peer)->available, 10 * MIB);
    rig_pass(FRESH_MS);
    CHECK_EQ(room_of(asker)->available, 0);
    rig_pass(FRESH_MS);
    CU_ASSERT(!room_of(asker)->is_counting);
}

/* Behind a gate all of a process's memory must fit at once, so others' sleep cannot help. */
static void a_gated_process_is_refused_only_after_its_own_cache(void) {
    for (uint64_t cached = 0; cached <= 4; cached += 4) {
        rig_start("");
        b = (struct program){.peer = peer_join(GPU)};
        join(&a, 1001, 7, cached);
        Wire__Sleeper said = {.is_gated = true, .reason = (char *)""};
        peer_send(a.peer, &WIRE_MESSAGE(SLEEPER, sleeper, 0, &said));
        const struct ask *ask = peer_ask(a.peer, 50, TIME_NEVER);
        answer_all();
        CU_ASSERT(cached ? ask->chunk && a.held == 5 : ask->error == ENOMEM);
    }
}

static const struct test tests[] = {
    TEST(the_richest_gives_first_and_only_what_is_lacking),
    TEST(idle_memory_goes_first_and_not_in_vain),
    TEST(nobody_counts_for_what_all_their_memory_could_not_serve),
    TEST(a_waiting_request_has_them_count_now_and_then),
    TEST(one_that_cannot_free_what_it_counts_is_left_to_rest),
    TEST(under_a_limit_only_its_members_are_asked),
    TEST(one_that_does_not_answer_is_passed_over_once),
    TEST(what_is_available_has_others_fresh_and_certain_counts),
    TEST(a_gated_process_is_refused_only_after_its_own_cache),
};
TESTS_MAIN("broker_shrink", tests)
