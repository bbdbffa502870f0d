/* Clients of several users and transports work under pressure and limits, while they and the daemon
 * are killed. Their live blocks never pass a limit or reach into a reservation, with a daemon or
 * without. The seed fixes every choice, but not the timing. scripts/chaos runs the full form. */
#include <inttypes.h>
#include <sys/stat.h>

#include "tests/system/actor/roam.h"
#include "tests/system/manager.h"
#include "tests/system/scenario.h"

enum { CLIENTS = ROAM_PLACES, CLIENTS_ON_A_GPU = 12, PAUSE_US_MAX = 30000, OUTAGE_US = 300000 };
enum { KILLS = 50, RESTARTS = 1 }; /* times TEST_SCALE */
enum { CAPACITY_MIB = 400, CLIENT_MIB = 60, ALICE_MIB = 100, BOB_MIB = 80, TEAM_MIB = 160 };
enum { CAROL_RESERVE_MIB = 40, JOB_MIB = 40 };

static struct actor *clients[CLIENTS], *job;
static uid_t users[CLIENTS];
static struct roam_counts *counts;
static size_t client_count;
static uint64_t dice;
static bool has_users;

static void start_daemon(void) {
    const char *memory = memory_name();
    DAEMON(text_of("capacity=%dMiB", CAPACITY_MIB), "answer_timeout_ms=100", "cache_idle_ms=500",
           "context_idle_ms=never", text_of("%s.limit.client=%dMiB", memory, CLIENT_MIB),
           text_of("%s.limit.user.%d=%dMiB", memory, ALICE, ALICE_MIB),
           text_of("%s.limit.group.%d=%dMiB", memory, TEAM_GROUP, TEAM_MIB),
           text_of("%s.reserve.user.%d=%dMiB", memory, CAROL, CAROL_RESERVE_MIB));
}

static void start_client(size_t place) {
    const struct role roles[] = {AS(0), AS(ALICE), AS(BOB, .group = TEAM_GROUP),
                                 AS(CAROL, .group = TEAM_GROUP)};
    static const char *const transports[] = {"auto", "auto", "vmm", "local"};
    static const uid_t uids[] = {0, ALICE, BOB, CAROL};
    const uint64_t role = has_users ? test_random(&dice, LENGTH(roles)) : 0;
    if (has_users)
        sandbox_next_role(roles[role]);
    users[place] = uids[role];
    counts->holdings[place].bytes = 0;
    const char *transport = transports[test_random(&dice, LENGTH(transports))];
    const uint64_t wait_ms = test_random(&dice, 3) * 100;
    clients[place] = tell(actor_spawn(), "open %s daemon=auto,idle_ms=200,transport=%s,wait_ms=%d",
                          memory_name(), on_gpu() ? transport : "auto", (int)wait_ms);
    DONE(clients[place]);
    DO(clients[place], "roam %" PRIu64 " %zu", test_random(&dice, UINT32_MAX), place);
}

/* ---- Limits and reservations ---- */

/* These two are in no settings, so only the last daemon can tell the next of them. */
static void set_limit_and_start_job(void) {
    const char *size = text_of("%dMiB", JOB_MIB),
               *program = text_of("%s", built_program("tests/system/actor"));
    job = actor_spawn_by((const char *const[]){CTL_PROGRAM, "run", "--memory", memory_name(),
                                               "--reserve", size, "--limit", size, program, NULL});
    actor_open(job, "daemon=auto");
    CHECK_EQ(CTL_AS(AS(0), "limit", "--user", text_of("%d", BOB), "--memory", memory_name(),
                    "--limit", text_of("%dMiB", BOB_MIB)),
             0);
}

static void use_the_reservation(bool has_daemon) {
    DO(job, "alloc 0 %d", JOB_MIB);
    if (has_daemon)
        CHECK_EQ(ASK(job, "alloc 1 2"), -EDQUOT);
    DO(job, "free-all");
    DO(job, "trim");
}

/* What they all had at one moment. One that frees something meanwhile counts as having nothing. */
static void read_holdings(uint64_t bytes[CLIENTS]) {
    unsigned frees[CLIENTS];
    for (size_t i = 0; i < client_count; i++) {
        frees[i] = counts->holdings[i].frees;
        bytes[i] = counts->holdings[i].bytes;
    }
    for (size_t i = 0; i < client_count; i++)
        if (counts->holdings[i].bytes < bytes[i] || counts->holdings[i].frees != frees[i])
            bytes[i] = 0;
}

static void check_holdings(void) {
    uint64_t bytes[CLIENTS], all = 0, alice = 0, bob = 0, carol = 0;
    read_holdings(bytes);
    for (size_t i = 0; i < client_count; i++) {
        REQUIRE(bytes[i] <= CLIENT_MIB * MIB);
        all += bytes[i];
        alice += users[i] == ALICE ? bytes[i] : 0;
        bob += users[i] == BOB ? bytes[i] : 0;
        carol += users[i] == CAROL ? bytes[i] : 0;
    }
    REQUIRE(alice <= ALICE_MIB * MIB);
    REQUIRE(bob <= BOB_MIB * MIB);
    REQUIRE(bob + carol <= TEAM_MIB * MIB);
    REQUIRE(all + excess(CAROL_RESERVE_MIB * MIB, carol) + JOB_MIB * MIB <= CAPACITY_MIB * MIB);
}

/* ---- Faults ---- */

static void watch_for(uint64_t duration_us) {
    const uint64_t end_ns = clock_ns() + 1000 * duration_us;
    do {
        sleep_us(POLL_US);
        check_holdings();
    } while (clock_ns() < end_ns);
}

/* One client sleeps through it, so the next daemon knows only from the last what that holds. */
static void restart_the_daemon(void) {
    const pid_t stopped = clients[test_random(&dice, client_count)]->pid;
    process_stop(stopped);
    daemon_end(test_random(&dice, 3) ? SIGKILL : SIGTERM);
    watch_for(OUTAGE_US / 2 + test_random(&dice, OUTAGE_US));
    use_the_reservation(false);
    start_daemon();
    use_the_reservation(true);
    watch_for(OUTAGE_US / 2);
    kill(stopped, SIGCONT);
}

/* One that has found a wrong byte has exited, which actor_kill() reports. */
static void replace_a_client(void) {
    const size_t place = test_random(&dice, client_count);
    const pid_t stopped = clients[(place + 1) % client_count]->pid;
    const bool stops = test_random(&dice, 8) == 0;
    if (stops)
        process_stop(stopped);
    watch_for(test_random(&dice, PAUSE_US_MAX));
    actor_kill(clients[place]);
    REQUIRE(CU_get_number_of_failure_records() == 0);
    start_client(place);
    books();
    if (stops)
        kill(stopped, SIGCONT);
    else if (test_random(&dice, 8) == 0)
        use_the_reservation(true);
}

static void check_nothing_is_left(unsigned descriptors) {
    cast_exit();
    daemon_empty();
    CHECK_EQ(manager_count(), 0);
    AWAIT(daemon_descriptors() <= descriptors);

    Wire__Empty empty = WIRE__EMPTY__INIT;
    Wire__Message *answer =
        daemon_ask(&WIRE_MESSAGE(GET_LIMITS, get_limits, 1, &empty), WIRE__MESSAGE__BODY_LIMITS);
    CHECK_EQ(answer->limits->n_limits, 5);
    for (size_t i = 0; i < answer->limits->n_limits; i++)
        CHECK_EQ(answer->limits->limits[i]->used, 0);
    wire_message_free(answer);
    if (on_simulator())
        CHECK_EQ(ASK(actor_spawn(), "in-use 0"), 0);
}

/* The driver opens some files for good when it is first used. */
static unsigned descriptors_at_rest(void) {
    static const char *const transports[] = {"transport=auto", "transport=vmm"};
    for (size_t i = 0; on_gpu() && i < LENGTH(transports); i++) {
        struct actor *actor = actor_start(transports[i]);
        DO(actor, "alloc 0 20");
        DO(actor, "put %zu 2", i);
        actor_exit(actor);
    }
    daemon_empty();
    return daemon_descriptors();
}

static void chaos_leaves_no_trace(void) {
    const unsigned kills = KILLS * test_scale(), restarts = RESTARTS * test_scale();
    /* On a real GPU each has a context, which takes hundreds of MiB. */
    client_count = on_gpu() && !on_simulator() && test_scale() == 1 ? CLIENTS_ON_A_GPU : CLIENTS;
    dice = test_seed();
    if (!(has_users = role_can_change_user()))
        puts("All clients are of one user, as others need root.");
    sandbox_write(ROAM_COUNTS_FILE, "");
    REQUIRE(truncate(ROAM_COUNTS_FILE, sizeof(struct roam_counts)) == 0);
    REQUIRE(chmod(ROAM_COUNTS_FILE, 0666) == 0);
    REQUIRE((counts = roam_counts_map()));
    manager_start();
    start_daemon();
    const unsigned descriptors = descriptors_at_rest();
    set_limit_and_start_job();
    for (size_t i = 0; i < client_count; i++)
        start_client(i);

    for (unsigned kill = 0; kill < kills; kill++) {
        replace_a_client();
        if (kill % (KILLS / RESTARTS) == KILLS / RESTARTS / 2)
            restart_the_daemon();
    }
    check_nothing_is_left(descriptors);

    printf("%zu clients, %u kills, %u restarts: %u blocks, %u buffers published, %u opened, "
           "%u refusals\n",
           client_count, kills, restarts, counts->blocks, counts->published, counts->opened,
           counts->refusals);
    REQUIRE(counts->blocks && counts->published && counts->opened && counts->refusals);
    munmap(counts, sizeof *counts);
}

static const struct scenario scenarios[] = {
    SCENARIO(chaos_leaves_no_trace, HOST | GPU),
};
SCENARIOS_MAIN(scenarios)
