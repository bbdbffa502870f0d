/* Clients of several users and transports work under pressure and limits, while they and the daemon
 * are killed. The seed fixes every choice, but not the timing. scripts/chaos runs the full form. */
#include <inttypes.h>
#include <sys/stat.h>

#include "tests/system/actor/roam.h"
#include "tests/system/manager.h"
#include "tests/system/scenario.h"

enum { CLIENTS = 32, CLIENTS_ON_A_GPU = 12, PAUSE_US_MAX = 30000 };
enum { KILLS = 50, RESTARTS = 1 }; /* times TEST_SCALE */

static struct actor *clients[CLIENTS];
static size_t client_count;
static uint64_t dice;
static bool has_users;

static void start_daemon(void) {
    const char *memory = memory_name();
    DAEMON("capacity=400MiB", "answer_timeout_ms=100", "cache_idle_ms=500", "context_idle_ms=never",
           text_of("%s.limit.client=60MiB", memory),
           text_of("%s.limit.user.%d=100MiB", memory, ALICE),
           text_of("%s.limit.group.%d=160MiB", memory, TEAM_GROUP),
           text_of("%s.reserve.user.%d=40MiB", memory, CAROL));
}

static void start_client(size_t place) {
    const struct role roles[] = {AS(0), AS(ALICE), AS(BOB, .group = TEAM_GROUP),
                                 AS(CAROL, .group = TEAM_GROUP)};
    static const char *const transports[] = {"auto", "auto", "vmm", "local"};
    if (has_users)
        sandbox_next_role(roles[test_random(&dice, LENGTH(roles))]);
    const char *transport = transports[test_random(&dice, LENGTH(transports))];
    const uint64_t wait_ms = test_random(&dice, 3) * 100;
    clients[place] = tell(actor_spawn(), "open %s daemon=auto,idle_ms=200,transport=%s,wait_ms=%d",
                          memory_name(), on_gpu() ? transport : "auto", (int)wait_ms);
    DONE(clients[place]);
    DO(clients[place], "roam %" PRIu64, test_random(&dice, UINT32_MAX));
}

static void pause_a_while(void) {
    sleep_us((long)test_random(&dice, PAUSE_US_MAX));
}

/* One that has found a wrong byte has exited, which actor_kill() reports. */
static void replace_a_client(void) {
    const size_t place = test_random(&dice, client_count);
    const pid_t stopped = clients[(place + 1) % client_count]->pid;
    const bool stops = test_random(&dice, 8) == 0;
    if (stops)
        process_stop(stopped);
    pause_a_while();
    actor_kill(clients[place]);
    REQUIRE(CU_get_number_of_failure_records() == 0);
    start_client(place);
    books();
    if (stops)
        kill(stopped, SIGCONT);
}

static void check_nothing_is_left(unsigned descriptors) {
    cast_exit();
    daemon_empty();
    CHECK_EQ(manager_count(), 0);
    AWAIT(daemon_descriptors() <= descriptors);

    Wire__Empty empty = WIRE__EMPTY__INIT;
    Wire__Message *answer =
        daemon_ask(&WIRE_MESSAGE(GET_LIMITS, get_limits, 1, &empty), WIRE__MESSAGE__BODY_LIMITS);
    CHECK_EQ(answer->limits->n_limits, 4);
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
    manager_start();
    start_daemon();
    const unsigned descriptors = descriptors_at_rest();
    for (size_t i = 0; i < client_count; i++)
        start_client(i);

    for (unsigned kill = 0; kill < kills; kill++) {
        replace_a_client();
        if (kill % (KILLS / RESTARTS) != KILLS / RESTARTS / 2)
            continue;
        daemon_end(test_random(&dice, 3) ? SIGKILL : SIGTERM);
        pause_a_while();
        start_daemon();
    }
    check_nothing_is_left(descriptors);

    struct roam_counts *counts = roam_counts_map();
    REQUIRE(counts);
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
