/* How a GPU's memory gets to each user, and GPUs that are set up in other ways. */
#include "tests/system/scenario.h"

static void check_served(struct actor *actor, const char *transport) {
    DO(actor, "alloc 0 80");
    CHECK_HAS(account_of(actor->pid)->transport, transport);
    CHECK_EQ(books()->leased, 80 * MIB);
    DO(actor, "free 0");
}

static void idle_memory_moves_between_transports(void) {
    DAEMON(NULL);
    struct actor *by_ipc = actor_start("transport=ipc"), *by_vmm = actor_start("transport=vmm"),
                 *by_itself = actor_start("transport=local");
    for (int round = 0; round < 2; round++) {
        check_served(by_ipc, "ipc");
        check_served(by_vmm, "vmm");
        check_served(by_itself, "local");
        check_served(by_vmm, "vmm");
    }
}

static void another_user_has_vmm_and_local(void) {
    DAEMON(NULL);
    check_served(actor_start_as(AS(ALICE), "transport=vmm"), "vmm");
    check_served(actor_start_as(AS(BOB), "transport=local"), "local");
    sandbox_next_role(AS(BOB));
    struct actor *bob = actor_spawn();
    const long long opened = ASK(bob, "open cuda:0 daemon=require,transport=ipc");
    CHECK_EQ(opened ? opened : ASK(bob, "alloc 0 80"), -ENODEV);
    CHECK_HAS(bob->error, "the daemon's own user");
}

/* The daemon cannot watch another user's events, so the client keeps what is still in use. */
static void another_user_waits_for_the_kernels(void) {
    DAEMON(NULL);
    struct actor *alice = actor_start_as(AS(ALICE), ""), *bob = actor_start_as(AS(BOB), "");
    DO(alice, "alloc 0 80");
    DO(alice, "hold");
    DO(alice, "free 0");
    tell(bob, "alloc 0 80");
    AWAIT(books()->reclaims > 0);
    STAYS(!has_answered(bob) && books()->driver_frees == 0);
    DO(alice, "resume");
    DONE(bob);
}

static void a_failed_import_falls_back(void) {
    DAEMON(NULL);
    setenv("CUDASIM_FAIL", "cuMemImportFromShareableHandle:1+:1", 1);
    struct actor *alice = actor_start_as(AS(ALICE), "");
    check_served(alice, "local");
    CHECK_HAS(sandbox_read(alice->log), "transport=vmm does not work");
    CHECK_EQ(ASK(alice, "in-use 0"), 80 * MIB);
}

static void without_vmm_others_allocate_for_themselves(void) {
    setenv("CUDASIM_VMM", "0", 1);
    DAEMON(NULL);
    check_served(actor_start(""), "ipc");
    struct actor *alice = actor_start_as(AS(ALICE), "");
    check_served(alice, "local");
    CHECK_EQ(ASK(alice, "put weights 2"), -ENODEV);
    CHECK_HAS(alice->error, "cannot share memory by descriptor");
}

static void an_exclusive_gpu_is_left_to_its_client(void) {
    setenv("CUDASIM_EXCLUSIVE", "1", 1);
    DAEMON("headroom=2MiB");
    CHECK_HAS(books()->backend, "local");
    for (int turn = 0; turn < 2; turn++) {
        struct actor *a = actor_start("");
        check_served(a, "local");
        CHECK_EQ(ASK(a, "alloc 0 120"), -ENOMEM);
        CHECK_EQ(ASK(a, "context %d", a->pid), 1);
        CHECK_EQ(ASK(a, "context %d", sandbox_daemon()), 0);
        CHECK_EQ(ASK(a, "put weights 2"), -ENODEV);
        CHECK_HAS(a->error, "nvidia-smi -c DEFAULT");
        actor_exit(a);
    }
}

static void the_daemon_is_no_mps_client(void) {
    setenv("CUDASIM_MPS", "1", 1);
    DAEMON(NULL);
    struct actor *a = actor_start("");
    check_served(a, "ipc");
    CHECK_EQ(ASK(a, "mps %d", a->pid), 1);
    CHECK_EQ(ASK(a, "mps %d", sandbox_daemon()), 0);
}

/* The daemon sees only the second device. */
static void check_hidden_device(const char *fix) {
    setenv("CUDASIM_DEVICES", "256,256", 1);
    setenv("CUDA_VISIBLE_DEVICES", "1", 1);
    DAEMON(NULL);
    check_served(actor_start(""), "ipc");
    check_served(actor_start("transport=vmm"), "vmm");
    setenv("CUDA_VISIBLE_DEVICES", "0", 1);
    struct actor *other = actor_spawn();
    CHECK_EQ(ASK(other, "open cuda:0 daemon=require"), -ENODEV);
    CHECK_HAS(other->error, fix);
    DO(other, "open cuda:0 daemon=auto");
    DO(other, "alloc 0 80");
    CHECK_EQ(ASK(other, "local"), 80 * MIB);
}

static void a_hidden_gpu_names_the_fix(void) {
    check_hidden_device("CUDA_VISIBLE_DEVICES");
}

static void mig_instances_are_told_apart(void) {
    setenv("CUDASIM_MIG", "1", 1);
    check_hidden_device("a MIG instance needs a daemon of its own");
}

static void check_context(struct actor *witness, bool expected) {
    AWAIT(books()->has_context == expected);
    if (on_simulator())
        CHECK_EQ(ASK(witness, "context %d", sandbox_daemon()), expected);
}

static void the_context_is_dropped_and_made_again(void) {
    DAEMON("context_idle_ms=1", "cache_idle_ms=1");
    struct actor *keeper = actor_start("");
    check_context(keeper, false);
    DO(keeper, "put weights 2");
    DO(keeper, "drop");
    for (int round = 0; round < 2; round++) {
        check_context(keeper, false);
        struct actor *a = actor_start(round ? "transport=vmm" : "");
        DO(a, "alloc 0 80");
        check_context(keeper, true);
        DO(a, "free 0");
        DO(a, "trim");
        actor_exit(a);
    }
    check_context(keeper, false);
    DO(keeper, "get weights");
    DO(keeper, "alloc 0 80");
}

static const struct scenario scenarios[] = {
    SCENARIO(idle_memory_moves_between_transports, GPU),
    SCENARIO(another_user_has_vmm_and_local, GPU | USERS),
    SCENARIO(another_user_waits_for_the_kernels, GPU | USERS),
    SCENARIO(a_failed_import_falls_back, SIMULATOR | USERS),
    SCENARIO(without_vmm_others_allocate_for_themselves, SIMULATOR | USERS),
    SCENARIO(an_exclusive_gpu_is_left_to_its_client, SIMULATOR),
    SCENARIO(the_daemon_is_no_mps_client, SIMULATOR),
    SCENARIO(a_hidden_gpu_names_the_fix, SIMULATOR),
    SCENARIO(mig_instances_are_told_apart, SIMULATOR),
    SCENARIO(the_context_is_dropped_and_made_again, GPU),
};
SCENARIOS_MAIN(scenarios)
