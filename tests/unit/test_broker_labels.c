/* Surveys of the clients' labels. */
#include "tests/unit/rig.h"

static struct peer *a, *b;

static void start(void) {
    rig_start("");
    a = peer_join_as(GPU, (struct who){.uid = 1001});
    b = peer_join_as(GPU, (struct who){.uid = 1002});
    peer_take(a, 10);
    peer_take(b, 20);
}

static struct call *survey(struct client *asker) {
    Wire__Empty empty = WIRE__EMPTY__INIT;
    return RIG_CALL(asker, GET_LABELS, get_labels, &empty);
}

/* With `count` entries that are all the same. */
static int answer(struct peer *peer, uint32_t memory, const char *text, size_t count) {
    Wire__Surveyed__Label label = WIRE__SURVEYED__LABEL__INIT, *list[WIRE_LABELS_MAX + 1];
    label.memory = memory;
    label.label = (char *)text;
    label.live = UINT64_MAX;
    Wire__Surveyed body = WIRE__SURVEYED__INIT;
    body.labels = list;
    while (body.n_labels < count)
        list[body.n_labels++] = &label;
    struct error error;
    const int r = broker_receive(peer->client,
                                 &WIRE_MESSAGE(SURVEYED, surveyed, peer->survey_id, &body), &error);
    rig_settle();
    return r;
}

static void a_user_surveys_and_sees_only_its_own(void) {
    start();
    const struct call *own = survey(rig_operator((struct who){.uid = 1001}));
    CU_ASSERT(a->surveys == 1 && b->surveys == 0);
    const struct call *all = survey(rig.control);
    CU_ASSERT(a->surveys == 1 && b->surveys == 1);
    CHECK_EQ(answer(b, GPU, "secret", 1), 0);
    CHECK_EQ(answer(a, GPU, "a\033b", 1), 0);
    REQUIRE(own->answer && all->answer && own->answer->labels->n_labels == 1);
    CHECK_HAS(own->answer->labels->labels[0]->label, "a\\x1bb");
    CHECK_EQ(own->answer->labels->labels[0]->live, 10 * MIB);
    CHECK_EQ(all->answer->labels->n_labels, 2);
}

static void a_stopped_client_is_asked_and_awaited_once(void) {
    start();
    const struct call *call = survey(rig.control);
    CHECK_EQ(survey(rig.control)->error, EBUSY);
    answer(a, GPU, "x", 1);
    rig_pass(999);
    REQUIRE(!call->answer);
    rig_pass(1);
    for (int round = 0; round < 2; round++) {
        REQUIRE(call->answer && call->answer->labels->n_missing_pids == 1);
        CHECK_EQ(call->answer->labels->missing_pids[0], b->pid);
        CHECK_EQ(call->answer->labels->n_labels, 1);
        call = survey(rig.control);
        answer(a, GPU, "x", 1);
    }
    CHECK_EQ(b->surveys, 1);
    CHECK_EQ(answer(b, GPU, "late", 1), 0);
}

static void a_user_has_only_so_many_open(void) {
    start();
    for (int i = 0; i <= 8; i++)
        CHECK_EQ(survey(rig_operator((struct who){.uid = 1001}))->error, i < 8 ? 0 : EBUSY);
    CHECK_EQ(survey(rig.control)->error, 0);
}

static void either_side_may_leave(void) {
    start();
    struct client *gone = rig_operator((struct who){0});
    survey(gone);
    const struct call *call = survey(rig.control);
    broker_bury(gone);
    answer(a, GPU, "x", 1);
    peer_kill(b);
    peer_bury(b);
    rig_settle();
    REQUIRE(call->answer);
    CU_ASSERT(call->answer->labels->n_labels == 1 && call->answer->labels->n_missing_pids == 0);
}

static void a_wrong_answer_ends_the_session(void) {
    start();
    CHECK_EQ(answer(a, GPU, "unasked", 1), -EBADMSG);
    survey(rig.control);
    CHECK_EQ(answer(a, MEMORIES, "x", 1), -EBADMSG);
    CHECK_EQ(answer(a, GPU, "x", WIRE_LABELS_MAX + 1), -EBADMSG);
    CHECK_EQ(answer(a, GPU, "x", WIRE_LABELS_MAX), 0);
    CHECK_EQ(answer(a, GPU, "again", 1), -EBADMSG);
}

static const struct test tests[] = {
    TEST(a_user_surveys_and_sees_only_its_own), TEST(a_stopped_client_is_asked_and_awaited_once),
    TEST(a_user_has_only_so_many_open),         TEST(either_side_may_leave),
    TEST(a_wrong_answer_ends_the_session),
};
TESTS_MAIN("broker_labels", tests)
