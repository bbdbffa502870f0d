/* A GPU is served only to those who can open its device nodes. The simulator's are plain files. */
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/nodes.h"
#include "tests/system/scenario.h"

enum { STATUS_NOT_PERMITTED = 6 };

/* The simulator numbers the first GPU's node 1, and the second's 0. */
#define FIRST_NODE "cudasim/dev/nvidia1"
#define SECOND_NODE "cudasim/dev/nvidia0"

static int reserve_as(struct role role, const char *memory) {
    setenv("GPUCACHE_SHIM", "off", 1); /* other users may be unable to read the build folder */
    return CTL_AS(role, "run", "--memory", memory, "--reserve", "10MiB", "--", "true");
}

static void check_shut_out(struct role role, const char *node) {
    static const char *const options[] = {"", "transport=vmm", "transport=local", "policy=paged"};
    for (size_t i = 0; i < LENGTH(options); i++) {
        struct actor *actor = actor_start_as(role, options[i]);
        CHECK_EQ(ASK(actor, "alloc 0 20"), -EACCES);
        CHECK_SAYS(actor->error, "%s (Permission denied)", node);
        CHECK_EQ(ASK(actor, "put mine 2"), -EACCES);
        CHECK_EQ(ASK(actor, "get public owner=0"), -EACCES);
        actor_exit(actor);
    }
    CHECK_EQ(reserve_as(role, "cuda:0"), STATUS_NOT_PERMITTED);
    CHECK_HAS(sandbox_read(CTL_ERR), node);
}

static void others_reserve_and_allocate_on_a_gpu_that_they_may_open(void) {
    daemon_set_user(CAROL);
    DAEMON("users=all");
    CHECK_EQ(reserve_as(AS(ALICE), "cuda:0"), 0);
    CHECK_EQ(reserve_as(AS(0), "cuda:0"), 0);
    struct actor *alice = actor_start_as(AS(ALICE), "");
    DO(alice, "alloc 0 20");
    DO(alice, "put mine 2");
    daemon_end(SIGKILL);
    DAEMON("users=all");
    AWAIT(books()->orphaned == 22 * MIB);
    DO(alice, "alloc 1 20");
}

static void and_get_nothing_of_one_that_they_may_not(void) {
    setenv("CUDASIM_DEVICES", "256,256", 1);
    DAEMON(NULL);
    DO(actor_start(""), "put public 2 mode=0666");
    REQUIRE(chmod(FIRST_NODE, 0644) == 0);
    check_shut_out(AS(ALICE), FIRST_NODE);
    CHECK_EQ(books()->reserved, 2 * MIB);
    CHECK_EQ(reserve_as(AS(ALICE), "cuda:1"), 0);
    CHECK_EQ(reserve_as(AS(ALICE), "host"), 0);
    CHECK_EQ(CTL_AS(AS(ALICE), "run", "--limit", "10MiB", "--", "true"), 0);

    struct actor *alice = actor_start_as(AS(ALICE), "");
    CHECK_EQ(ASK(alice, "alloc 0 20"), -EACCES);
    REQUIRE(chmod(FIRST_NODE, 0666) == 0);
    DO(alice, "alloc 0 20");
}

static void a_mig_instance_takes_its_capabilities_too(void) {
    static const char *const nodes[] = {FIRST_NODE, "cudasim/dev/nvidia-caps/nvidia-cap3",
                                        "cudasim/dev/nvidia-caps/nvidia-cap4"};
    setenv("CUDASIM_MIG", "1", 1);
    DAEMON(NULL);
    DO(actor_start(""), "put public 2 mode=0666");
    for (size_t i = 0; i < LENGTH(nodes); i++) {
        REQUIRE(chmod(nodes[i], 0600) == 0);
        check_shut_out(AS(ALICE), nodes[i]);
        REQUIRE(chmod(nodes[i], i ? 0444 : 0666) == 0);
    }
    DO(actor_start_as(AS(ALICE), ""), "alloc 0 20");
}

static void the_check_can_be_turned_off(void) {
    DAEMON("check_access=off");
    REQUIRE(chmod(FIRST_NODE, 0600) == 0);
    DO(actor_start_as(AS(ALICE), ""), "alloc 0 20");
}

static void a_daemon_that_finds_no_nodes_serves_its_own_user_alone(void) {
    REQUIRE(mkdir("cudasim", 0777) == 0 && chmod("cudasim", 0777) == 0);
    sandbox_write("cudasim/dev", "no folder");
    DAEMON(NULL);
    CHECK_HAS(sandbox_read(SANDBOX_DAEMON_LOG), "check_access=off");
    DO(actor_start(""), "alloc 0 20");
    CHECK_EQ(reserve_as(AS(ALICE), "cuda:0"), STATUS_NOT_PERMITTED);
    struct actor *alice = actor_start_as(AS(ALICE), "daemon=auto");
    DO(alice, "alloc 0 20");
    CHECK_EQ(ASK(alice, "local"), 20 * MIB);
    CHECK_HAS(sandbox_read(alice->log), "cannot find its device nodes");
}

/* ---- Clients that the test plays itself ---- */

/* Returns the refusal's error, or 0. */
static uint32_t ask(struct dial *dial, const Wire__Message *request, const char *report) {
    Wire__Message *answer = NULL;
    int descriptor = -1;
    REQUIRE(wire_send(dial->socket, request) == 0);
    REQUIRE(wire_receive(&dial->reader, dial->socket, PATIENCE_MS, &answer, &descriptor) == 0);
    const uint32_t error =
        answer->body_case == WIRE__MESSAGE__BODY_REFUSE ? answer->refuse->error : 0;
    if (error)
        CHECK_HAS(answer->refuse->report, report);
    if (descriptor >= 0)
        close(descriptor);
    wire_message_free(answer);
    return error;
}

static uint32_t lease(struct dial *dial, const char *report) {
    Wire__Lease body = WIRE__LEASE__INIT;
    body.size = 2 * MIB;
    body.transport = WIRE__TRANSPORT__TRANSPORT_VMM;
    return ask(dial, &WIRE_MESSAGE(LEASE, lease, 1, &body), report);
}

static void show(struct dial *dial, const char *path, int flags) {
    Wire__ShowNode body = WIRE__SHOW_NODE__INIT;
    Wire__Message message = WIRE_MESSAGE(SHOW_NODE, show_node, 0, &body);
    message.has_fd = true;
    const int descriptor = open(path, flags | O_CLOEXEC);
    REQUIRE(descriptor >= 0 && wire_send_with(dial->socket, &message, descriptor) == 0);
    close(descriptor);
}

static void a_client_that_shows_nothing_is_told_to_upgrade(void) {
    daemon_set_user(CAROL);
    DAEMON("users=all");
    struct dial dial;
    Wire__Kept__Segment segment = WIRE__KEPT__SEGMENT__INIT, *list = &segment;
    Wire__Kept kept = WIRE__KEPT__INIT;
    segment.size = 100 * MIB;
    kept.n_segments = 1;
    kept.segments = &list;
    daemon_dial(&dial, false);
    REQUIRE(wire_send(dial.socket, &WIRE_MESSAGE(KEPT, kept, 0, &kept)) == 0);
    CHECK_EQ(lease(&dial, "upgrade"), EACCES);
    DO(actor_start_as(AS(ALICE), ""), "alloc 0 100");
    daemon_ping(&dial);
    dial_close(&dial);

    Wire__StartJob job = WIRE__START_JOB__INIT;
    job.job = 1;
    job.reserve = (char *)"10MiB";
    daemon_dial(&dial, true);
    CHECK_EQ(ask(&dial, &WIRE_MESSAGE(START_JOB, start_job, 1, &job), "upgrade"), EACCES);
    dial_close(&dial);
    daemon_end(SIGTERM); /* it would wait for this process's death */
}

static void the_daemons_own_user_need_show_nothing(void) {
    DAEMON(NULL);
    struct dial dial;
    daemon_join(&dial);
    CHECK_EQ(dial.welcome->welcome->memories[0]->n_device_nodes, 0);
    CHECK_EQ(lease(&dial, ""), 0);
    dial_close(&dial);
    daemon_end(SIGTERM);
}

static void only_the_right_node_counts_and_only_if_it_is_open(void) {
    static const struct {
        const char *path;
        int flags;
    } wrong[] = {{FIRST_NODE, O_PATH},  {FIRST_NODE, O_RDONLY}, {FIRST_NODE, O_WRONLY},
                 {SECOND_NODE, O_RDWR}, {"/dev/null", O_RDWR},  {"cudasim/dev/nvidiactl", O_RDWR}};
    setenv("CUDASIM_DEVICES", "256,256", 1);
    daemon_set_user(CAROL);
    DAEMON("users=all");
    struct dial dial;
    daemon_join(&dial);
    const unsigned descriptors = daemon_descriptors();
    for (size_t i = 0; i < LENGTH(wrong); i++) {
        show(&dial, wrong[i].path, wrong[i].flags);
        CHECK_EQ(lease(&dial, FIRST_NODE), EACCES);
    }
    CHECK_EQ(daemon_descriptors(), descriptors);
    show(&dial, FIRST_NODE, O_RDWR);
    CHECK_EQ(lease(&dial, ""), 0);
    dial_close(&dial);
    daemon_end(SIGTERM);
}

static void a_capability_must_be_open_too(void) {
    setenv("CUDASIM_MIG", "1", 1);
    daemon_set_user(CAROL);
    DAEMON("users=all");
    struct dial dial;
    daemon_join(&dial);
    show(&dial, FIRST_NODE, O_RDWR);
    show(&dial, "cudasim/dev/nvidia-caps/nvidia-cap3", O_RDONLY);
    show(&dial, "cudasim/dev/nvidia-caps/nvidia-cap4", O_PATH);
    CHECK_EQ(lease(&dial, "nvidia-cap4"), EACCES);
    dial_close(&dial);
    daemon_end(SIGTERM);
}

static void a_client_shows_a_daemon_no_other_file(void) {
    static const char *const paths[] = {"./secret", "./nvidia0", "./nvidia0.txt", "./nvidia"};
    sandbox_write("secret", "");
    sandbox_write("nvidia0.txt", "");
    sandbox_write("nvidia", "");
    REQUIRE(symlink("secret", "nvidia0") == 0);
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    for (size_t i = 0; i < LENGTH(paths); i++) {
        Wire__Memory memory = {.n_device_nodes = 1, .device_nodes = (char **)&paths[i]};
        const Wire__Welcome welcome = {.n_memories = 1, .memories = &(Wire__Memory *){&memory}};
        CHECK_EQ(nodes_show(ends[0], &welcome, 0), -EACCES);
    }
    close(ends[0]);
    close(ends[1]);
}

static const struct scenario scenarios[] = {
    SCENARIO(others_reserve_and_allocate_on_a_gpu_that_they_may_open, GPU | USERS),
    SCENARIO(and_get_nothing_of_one_that_they_may_not, SIMULATOR | USERS),
    SCENARIO(a_mig_instance_takes_its_capabilities_too, SIMULATOR | USERS),
    SCENARIO(the_check_can_be_turned_off, SIMULATOR | USERS),
    SCENARIO(a_daemon_that_finds_no_nodes_serves_its_own_user_alone, SIMULATOR | USERS),
    SCENARIO(a_client_that_shows_nothing_is_told_to_upgrade, GPU | USERS),
    SCENARIO(the_daemons_own_user_need_show_nothing, GPU),
    SCENARIO(only_the_right_node_counts_and_only_if_it_is_open, SIMULATOR | USERS),
    SCENARIO(a_capability_must_be_open_too, SIMULATOR | USERS),
    SCENARIO(a_client_shows_a_daemon_no_other_file, HOST),
};
SCENARIOS_MAIN(scenarios)
