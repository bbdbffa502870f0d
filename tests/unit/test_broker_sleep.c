/* Who is put to sleep, and how wakes are admitted. The capacity is 100 MiB, and a page 10. */
#include "tests/unit/rig.h"

enum { PAGE_MIB = 10, IDLE_MS = 1000, TURN_MS = 2000 };

/* A client whose memory is all pages. */
static struct program {
    struct peer *peer;
    uint64_t pages[16], awake, asleep;
    const struct call *call; /* of its lease that is open */
} a, b, c;

static void describe(struct program *program, Wire__Sleeper said) {
    said.reason = said.reason ? said.reason : (char *)"";
    said.asleep = program->asleep * PAGE_MIB * MIB;
    peer_send(program->peer, &WIRE_MESSAGE(SLEEPER, sleeper, 0, &said));
    rig_settle();
}

static void start(const char *options) {
    rig_start(options);
    struct program *all[] = {&a, &b, &c};
    for (uint32_t i = 0; i < LENGTH(all); i++) {
        *all[i] = (struct program){
            .peer = peer_join_as(GPU, (struct who){.uid = 1001 + i, .job = i + 1})};
        describe(all[i], (Wire__Sleeper){.is_gated = true});
    }
}

static void count(struct program *program, uint64_t awake) {
    program->awake = awake;
    program->peer->page.counters[0].busy = awake * PAGE_MIB * MIB;
}

static void ask(struct program *program, uint64_t pages, uint64_t of_wake) {
    Wire__Lease lease = {.size = pages * PAGE_MIB * MIB,
                         .page_size = PAGE_MIB * MIB,
                         .transport = LOCAL,
                         .wake_bytes = of_wake * PAGE_MIB * MIB,
                         .waits_for_sleep = true,
                         .wait_ms = of_wake ? TIME_NEVER : 0};
    program->call = RIG_CALL(program->peer->client, LEASE, lease, &lease);
}

/* Takes in the grant, if it has come. */
static bool has_got(struct program *program, uint64_t pages) {
    const Wire__Message *answer = program->call->answer;
    if (!answer || program->call->error)
        return false;
    for (uint64_t i = 0; i < pages; i++)
        program->pages[program->awake + i] = answer->grant->segment + i;
    count(program, program->awake + pages);
    return true;
}

static void take(struct program *program, uint64_t pages) {
    ask(program, pages, 0);
    REQUIRE(has_got(program, pages));
}

static void give_page(struct program *program) {
    Wire__Unmapped unmapped = WIRE__UNMAPPED__INIT;
    unmapped.instance = RIG_INSTANCE;
    unmapped.segment = program->pages[program->awake - 1];
    unmapped.is_asleep = true;
    count(program, program->awake - 1);
    program->asleep++;
    peer_send(program->peer, &WIRE_MESSAGE(UNMAPPED, unmapped, 0, &unmapped));
    rig_settle();
}

static void answer(struct program *program, const char *excuse) {
    Wire__Slept slept = WIRE__SLEPT__INIT;
    slept.reason = (char *)excuse;
    const uint64_t id = program->peer->sleep_id;
    REQUIRE(id);
    program->peer->sleep_id = 0;
    peer_send(program->peer, &WIRE_MESSAGE(SLEPT, slept, id, &slept));
    rig_settle();
}

/* Returns how many pages it was asked for. */
static uint64_t obey(struct program *program) {
    const uint64_t pages =
        program->peer->sleep_id ? program->peer->sleep.bytes / MIB / PAGE_MIB : 0;
    for (uint64_t i = 0; i < pages; i++)
        give_page(program);
    if (pages > 0)
        answer(program, "");
    return pages;
}

/* Lets time pass in which it keeps calling. */
static void work(struct program *program, uint64_t duration_ms) {
    for (; duration_ms > 0; duration_ms -= 100) {
        program->peer->page.used_ticks = (int32_t)((rig.now_ms - 1000000) / PAGE_TICK_MS + 1);
        rig_pass(100);
    }
}

/* Leaves a with 3 pages awake and 4 asleep, and b with 7. */
static void trade(const char *options) {
    start(options);
    take(&a, 7);
    rig_pass(IDLE_MS);
    ask(&b, 7, 0);
    REQUIRE(obey(&a) == 4 && has_got(&b, 7));
}

/* ---- Who sleeps ---- */

static void only_the_shortfall_sleeps_and_only_when_it_is_needed(void) {
    start("");
    take(&a, 6);
    rig_pass(60000);
    take(&b, 4);
    CHECK_EQ(a.peer->sleep_id, 0);
    ask(&c, 2, 0);
    CHECK_EQ(a.peer->sleep.idle_ms, IDLE_MS);
    CU_ASSERT(obey(&a) == 2 && has_got(&c, 2) && !b.peer->sleep_id);
    CHECK_EQ(GPU_STATS->asleep, 20 * MIB);
}

static void idle_memory_goes_before_live_memory(void) {
    start("");
    take(&a, 5);
    peer_hold_idle(peer_join(GPU), 50);
    rig_pass(IDLE_MS);
    take(&b, 5);
    CHECK_EQ(a.peer->sleep_id, 0);
}

static void a_program_that_knows_nothing_of_sleep_gets_only_idle_programs_memory(void) {
    start("");
    take(&a, 7);
    struct peer *plain = peer_join(GPU);
    work(&a, 2 * TURN_MS);
    CHECK_EQ(peer_ask(plain, 50, 0)->error, ENOMEM);
    rig_pass(IDLE_MS + 100);
    const struct ask *ask = peer_ask(plain, 50, 0);
    CU_ASSERT(obey(&a) == 2 && ask->chunk);
}

static void busy_programs_take_turns(void) {
    start("");
    take(&a, 7);
    ask(&b, 7, 0);
    work(&a, TURN_MS - 100);
    CU_ASSERT(!a.peer->sleep_id && !b.call->answer);
    work(&a, 200);
    CHECK_EQ(a.peer->sleep.idle_ms, 0);
    CU_ASSERT(obey(&a) == 4 && has_got(&b, 7));

    ask(&a, 4, 4);
    work(&b, TURN_MS - 200);
    CU_ASSERT(!b.peer->sleep_id);
    work(&b, 300);
    CU_ASSERT(obey(&b) == 4 && has_got(&a, 4));
}

static void none_sleeps_for_a_lower_priority_until_that_has_aged(void) {
    start("");
    Wire__StartJob job = WIRE__START_JOB__INIT;
    job.job = 1;
    job.has_priority = true;
    job.priority = 2;
    RIG_CALL(rig_operator((struct who){.uid = 1001}), START_JOB, start_job, &job);
    take(&a, 4);
    rig_pass(100);
    take(&b, 4);
    rig_pass(IDLE_MS);
    ask(&c, 3, 0);
    CU_ASSERT(!a.peer->sleep_id && obey(&b) == 1 && has_got(&c, 3));
    ask(&c, 5, 0);
    rig_pass(19900);
    CU_ASSERT(!a.peer->sleep_id && !b.peer->sleep_id && !c.call->answer);
    rig_pass(200);
    CU_ASSERT(obey(&b) == 3 && obey(&a) == 2 && has_got(&c, 5));
}

static void what_is_reserved_or_resident_stays(void) {
    start("");
    REQUIRE(rig_limit("user", "1001", "", "30MiB") == 0);
    take(&a, 5);
    take(&b, 5);
    describe(&b,
             (Wire__Sleeper){.is_gated = true, .resident = 40 * MIB, .reason = (char *)"exported"});
    rig_pass(IDLE_MS);
    Wire__Lease lease = {.size = 40 * MIB, .transport = LOCAL, .waits_for_sleep = true};
    CHECK_EQ(RIG_CALL(peer_join(GPU)->client, LEASE, lease, &lease)->error, ENOMEM);
    CHECK_HAS(rig.report.text, "staying awake: exported");
    ask(&c, 3, 0);
    CU_ASSERT(obey(&a) == 2 && obey(&b) == 1 && has_got(&c, 3));
}

static void one_that_refuses_or_is_stopped_leaves_it_to_another(void) {
    for (int is_stopped = 0; is_stopped < 2; is_stopped++) {
        start("");
        take(&a, 5);
        rig_pass(100);
        take(&b, 5);
        rig_pass(IDLE_MS);
        ask(&c, 2, 0);
        if (is_stopped)
            rig_pass(ANSWER_MS);
        else
            answer(&a, "it is capturing");
        CU_ASSERT(obey(&b) == 2 && has_got(&c, 2));
    }
}

/* Whichever of the two is asked refuses, after as long as a drain may take. */
static void refuse_slowly(void) {
    rig_pass(ANSWER_MS / 2);
    if (a.peer->sleep_id)
        answer(&a, "its kernels are still running");
    else if (b.peer->sleep_id)
        answer(&b, "its kernels are still running");
}

static void two_that_keep_refusing_leave_it_to_a_third(void) {
    start("");
    take(&a, 3);
    take(&b, 3);
    rig_pass(100);
    take(&c, 3);
    rig_pass(IDLE_MS);
    const struct ask *ask = peer_ask(peer_join(GPU), 30, 0);
    refuse_slowly();
    refuse_slowly();
    CU_ASSERT(obey(&c) == 2 && ask->chunk);
}

static void a_request_waits_five_minutes_for_a_kernel_and_less_for_the_stopped(void) {
    for (int is_stopped = 0; is_stopped < 2; is_stopped++) {
        start("lease_timeout_ms=5000");
        take(&a, 7);
        rig_pass(IDLE_MS);
        for (int request = 0; request < 2; request++) {
            const uint64_t due_ms = rig.now_ms + (is_stopped ? 5000 : 300000);
            ask(&c, 7, 0);
            while (!c.call->answer && rig.now_ms < due_ms + 60000)
                is_stopped ? rig_pass(100) : refuse_slowly();
            CHECK_EQ(c.call->error, ENOMEM);
            CU_ASSERT(rig.now_ms >= due_ms && rig.now_ms <= due_ms + 2000);
        }
    }
}

static void a_pool_sleeps_only_once_its_program_has_said_so(void) {
    start("");
    describe(&a, (Wire__Sleeper){0});
    take(&a, 7);
    rig_pass(60000);
    ask(&b, 5, 0);
    CHECK_EQ(b.call->error, ENOMEM);
    describe(&a, (Wire__Sleeper){.consented = 70 * MIB});
    CHECK_EQ(a.peer->sleep_id, 0);
    ask(&b, 5, 0);
    CU_ASSERT(obey(&a) == 2 && has_got(&b, 5));
}

static void holders_that_wait_for_each_other_sleep_and_do_not_fail(void) {
    start("");
    take(&a, 5);
    take(&b, 5);
    ask(&a, 2, 0);
    ask(&b, 2, 0);
    rig_pass(TURN_MS + 20);
    CU_ASSERT(obey(&b) == 2 && has_got(&a, 2) && !b.call->answer);
    rig_pass(IDLE_MS + 100);
    CU_ASSERT(obey(&a) == 2 && has_got(&b, 2));
}

/* ---- Wakes ---- */

static void a_wake_is_granted_as_the_sleepers_pages_come_and_nobody_cuts_in(void) {
    trade("");
    rig_pass(IDLE_MS);
    ask(&a, 1, 4);
    CHECK_EQ(b.peer->sleep.bytes, 40 * MIB);
    give_page(&b);
    REQUIRE(has_got(&a, 1));
    give_page(&b);
    const struct ask *other = peer_ask(peer_join(GPU), 10, 0);
    CU_ASSERT(!other->chunk);
    for (uint64_t left = 3; left > 0; left--) {
        ask(&a, 1, left);
        if (left < 3)
            give_page(&b);
        REQUIRE(has_got(&a, 1));
    }
    CU_ASSERT(GPU_STATS->wakes == 1 && GPU_STATS->asleep == 40 * MIB);
}

static void no_piece_of_a_wake_is_granted_while_the_whole_cannot_be(void) {
    trade("");
    peer_bury(b.peer);
    struct peer *plain = peer_join(GPU);
    peer_take(plain, 40);
    ask(&a, 1, 4);
    rig_pass(60000);
    CU_ASSERT(!a.call->answer);
    peer_bury(plain);
    rig_settle();
    CU_ASSERT(has_got(&a, 1));
}

static void what_sleeps_counts_against_limits_and_can_always_wake(void) {
    trade("");
    peer_bury(b.peer);
    REQUIRE(rig_limit("user", "1001", "80MiB", "") == 0);
    CHECK_EQ(peer_ask(peer_join_as(GPU, (struct who){.uid = 1001}), 20, 0)->error, EDQUOT);
    REQUIRE(rig_limit("user", "1001", "20MiB", "") == 0);
    ask(&a, 5, 5); /* more than sleeps */
    CHECK_EQ(a.call->error, EDQUOT);
    ask(&a, 4, 4);
    CU_ASSERT(has_got(&a, 4));
}

static void a_program_cannot_outgrow_the_gpu_by_sleeping(void) {
    trade("");
    ask(&a, 4, 0);
    CHECK_EQ(a.call->error, ENOMEM);
}

/* ---- The host's memory ---- */

static const struct call *ask_for_backup(struct program *program, uint64_t mib) {
    Wire__Backup backup = {.bytes = mib * MIB};
    return RIG_CALL(program->peer->client, BACKUP, backup, &backup);
}

static void copies_of_what_is_awake_make_room_for_others(void) {
    start("");
    const uint64_t budget = rig_stats()->backup_capacity / MIB;
    CHECK_EQ(ask_for_backup(&a, budget + 1)->answer->backup_room->bytes, budget * MIB);
    const struct call *call = ask_for_backup(&b, 10);
    CU_ASSERT(!call->answer && a.peer->sheds == 1);
    peer_send(a.peer, &WIRE_MESSAGE(BACKUP, backup, 0, &(Wire__Backup){.bytes = 0}));
    rig_settle();
    CHECK_EQ(call->answer->backup_room->bytes, 10 * MIB);
    peer_bury(b.peer);
    CHECK_EQ(rig_stats()->backups, 0);
}

/* ---- By hand ---- */

static const struct call *command(uint32_t uid, const struct program *program, bool is_asleep) {
    Wire__SetAsleep body = {.pid = program->peer->pid, .is_asleep = is_asleep};
    return RIG_CALL(rig_operator((struct who){.uid = uid}), SET_ASLEEP, set_asleep, &body);
}

static void its_user_can_put_it_to_sleep_and_wake_it(void) {
    start("");
    take(&a, 3);
    CHECK_EQ(command(1002, &a, true)->error, ESRCH);
    const struct call *call = command(1001, &a, true);
    answer(&a, "it is capturing");
    CU_ASSERT(call->error == EBUSY && strstr(rig.report.text, "awake in cuda:0: it is capturing"));
    call = command(1001, &a, true);
    CU_ASSERT(!call->answer && obey(&a) == 3 && call->answer && !call->error);
    call = command(0, &a, false);
    CU_ASSERT(!call->answer && a.peer->wakes == 1);
    ask(&a, 3, 3);
    CU_ASSERT(call->answer && !call->error);
}

static const struct test tests[] = {
    TEST(only_the_shortfall_sleeps_and_only_when_it_is_needed),
    TEST(idle_memory_goes_before_live_memory),
    TEST(a_program_that_knows_nothing_of_sleep_gets_only_idle_programs_memory),
    TEST(busy_programs_take_turns),
    TEST(none_sleeps_for_a_lower_priority_until_that_has_aged),
    TEST(what_is_reserved_or_resident_stays),
    TEST(one_that_refuses_or_is_stopped_leaves_it_to_another),
    TEST(two_that_keep_refusing_leave_it_to_a_third),
    TEST(a_request_waits_five_minutes_for_a_kernel_and_less_for_the_stopped),
    TEST(a_pool_sleeps_only_once_its_program_has_said_so),
    TEST(holders_that_wait_for_each_other_sleep_and_do_not_fail),
    TEST(a_wake_is_granted_as_the_sleepers_pages_come_and_nobody_cuts_in),
    TEST(no_piece_of_a_wake_is_granted_while_the_whole_cannot_be),
    TEST(what_sleeps_counts_against_limits_and_can_always_wake),
    TEST(a_program_cannot_outgrow_the_gpu_by_sleeping),
    TEST(copies_of_what_is_awake_make_room_for_others),
    TEST(its_user_can_put_it_to_sleep_and_wake_it),
};
TESTS_MAIN("broker_sleep", tests)
