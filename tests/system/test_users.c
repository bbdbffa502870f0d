/* Other users and containers: what they get, what they may do, and what they never see. */
#include <sys/stat.h>

#include "tests/system/scenario.h"

enum { STATUS_FAILED = 1, STATUS_NO_DAEMON = 3, STATUS_NOT_PERMITTED = 6 };

static void check_transport(struct role role, const char *on_a_gpu) {
    struct actor *actor = actor_start_as(role, "");
    DO(actor, "alloc 0 20");
    const Wire__ClientStats *account = account_of(actor->pid);
    CHECK_EQ(account->uid, role.uid);
    CHECK_EQ(account->leased, 20 * MIB);
    CHECK_HAS(account->transport, on_gpu() ? on_a_gpu : "memfd");
    CHECK_EQ(sandbox_read(actor->log)[0], '\0');
}

static void a_root_daemon_serves_all(void) {
    DAEMON(NULL);
    check_transport(AS(0), "ipc");
    check_transport(AS(ALICE), "vmm");
    check_transport(AS(BOB), "vmm");
}

static void a_service_account_serves_all(void) {
    daemon_set_user(CAROL);
    DAEMON("users=all");
    check_transport(AS(CAROL), "ipc");
    check_transport(AS(ALICE), "vmm");
    check_transport(AS(0), "vmm");
}

static void a_container_gets_descriptors(void) {
    DAEMON(NULL);
    check_transport(AS(0, .has_own_pids = true), "vmm");
    daemon_finish();

    /* This one may not look at the namespaces of other users' processes. */
    daemon_set_user(CAROL);
    DAEMON("users=all");
    check_transport(AS(CAROL, .has_own_pids = true), "vmm");
    check_transport(AS(ALICE, .has_own_pids = true), "vmm");
}

/* ---- Tenants ---- */

/* The memory has room for one of them, and all stay alive, with what they had mapped. */
static void hand_over(const struct role *tenants, size_t count) {
    DAEMON("capacity=6MiB", "users=all");
    for (size_t i = 0; i < count; i++) {
        struct actor *tenant = actor_start_as(tenants[i], "");
        DO(tenant, "move-in 0 6");
        DO(tenant, "free 0");
        CHECK_EQ(account_of(tenant->pid)->leased, 6 * MIB);
    }
    CHECK_EQ(books()->cache_hits, 0);
    CHECK_EQ(books()->driver_frees, count - 1);
}

static void a_new_user_reads_only_zeros(void) {
    const struct role tenants[] = {AS(ALICE), AS(BOB), AS(0), AS(ALICE)};
    hand_over(tenants, LENGTH(tenants));
}

static void a_new_container_reads_only_zeros(void) {
    const struct role tenants[] = {AS(ALICE), AS(ALICE, .has_own_pids = true),
                                   AS(ALICE, .has_own_pids = true), AS(0)};
    hand_over(tenants, LENGTH(tenants));
    daemon_finish();
    daemon_set_user(CAROL);
    hand_over(tenants, LENGTH(tenants));
}

static void a_removed_buffer_leaves_only_zeros(void) {
    DAEMON("capacity=6MiB");
    struct actor *alice = actor_start_as(AS(ALICE), ""), *bob = actor_start_as(AS(BOB), "");
    DO(alice, "put secret 6");
    DO(alice, "drop");
    DO(alice, "rm secret");
    DO(bob, "move-in 0 6");
}

static void one_users_processes_share_the_cache(void) {
    DAEMON(NULL);
    struct actor *first = actor_start_as(AS(ALICE), "");
    DO(first, "alloc 0 80");
    DO(first, "free 0");
    DO(actor_start_as(AS(ALICE), ""), "alloc 0 80");
    CHECK_EQ(books()->cache_hits, 1);
    CHECK_EQ(books()->driver_allocations, 1);
}

/* ---- Rights ---- */

static void check_rights(struct role role, int status) {
    const char *alice = text_of("%d", ALICE);
    struct actor *owner = actor_start_as(AS(ALICE), "");
    DO(owner, "put weights 2 mode=0644");
    DO(owner, "alloc 0 20");
    DO(owner, "free 0");
    CHECK_EQ(CTL_AS(role, "trim"), status);
    CHECK_EQ(account_of(owner->pid)->leased, status ? 20 * MIB : 0);
    CHECK_EQ(CTL_AS(role, "rm", "--memory", "host", "--owner", alice, "weights"), status);
    CHECK_EQ(ASK(owner, "rm weights"), status ? 0 : -ENOENT);
    CHECK_EQ(CTL_AS(role, "limit", "--memory", "host", "--user", alice, "--limit", "30MiB"),
             status);
    if (status)
        CHECK_HAS(sandbox_read(CTL_ERR), "admin_group");
    CHECK_EQ(ASK(owner, "alloc 0 40"), status ? 0 : -EDQUOT);
    REQUIRE(CTL_AS(AS(0), "limit", "--memory", "host", "--user", alice, "--limit", "none") == 0);
    actor_exit(owner);
}

static void only_administrators_change_things(void) {
    daemon_set_user(CAROL);
    DAEMON("users=all", text_of("admin_group=%d", TEAM_GROUP));
    check_rights(AS(BOB), STATUS_NOT_PERMITTED);
    check_rights(AS(BOB, .group = TEAM_GROUP), 0);
    check_rights(AS(CAROL), 0);
    check_rights(AS(0), 0);
}

static void a_buffers_mode_says_who_may_get_it(void) {
    DAEMON(NULL);
    const struct role alice = AS(ALICE), friend = AS(BOB, .group = ALICE), stranger = AS(CAROL);
    sandbox_write("in", "of alice");
    REQUIRE(chmod("in", 0644) == 0);
    REQUIRE(CTL_AS(alice, "put", "--mode=600", "private", "in") == 0);
    REQUIRE(CTL_AS(alice, "put", "--mode=640", "team", "in") == 0);
    REQUIRE(CTL_AS(alice, "put", "--mode=0644", "public", "in") == 0);
    const char *owner = text_of("--owner=%d", ALICE);
    CHECK_EQ(CTL_AS(friend, "get", owner, "private"), STATUS_NOT_PERMITTED);
    CHECK_EQ(CTL_AS(friend, "get", owner, "team"), 0);
    CHECK_EQ(CTL_AS(stranger, "get", owner, "team"), STATUS_NOT_PERMITTED);
    CHECK_EQ(CTL_AS(stranger, "get", owner, "public"), 0);
    CHECK_HAS(sandbox_read(CTL_OUT), "of alice");
    CHECK_EQ(CTL_AS(stranger, "get", "public"), STATUS_FAILED);
    CHECK_SAYS(sandbox_read(CTL_ERR), "uid %d has one", ALICE);
}

static void others_see_totals_and_their_own(void) {
    DAEMON(NULL);
    struct actor *alice = actor_start_as(AS(ALICE), ""), *bob = actor_start_as(AS(BOB), "");
    DO(alice, "alloc 0 60");
    DO(bob, "alloc 0 20");
    CHECK_EQ(CTL_AS(AS(BOB), "stats", "--json"), 0);
    const char *stats = sandbox_read(CTL_OUT);
    CHECK_SAYS(stats, "\"leased\": %d", 80 << 20);
    CHECK_SAYS(stats, "\"uid\": %d", BOB);
    CHECK_HAS(stats, "\"hidden_clients\": 1");
    REQUIRE(!strstr(stats, text_of("\"uid\": %d", ALICE)));

    CHECK_EQ(ASK(bob, "alloc 1 40"), -ENOMEM);
    CHECK_SAYS(bob->error, "pid %d (actor, this process) holds", bob->pid);
    CHECK_SAYS(bob->error, "Other users hold %s", BYTES(60 * MIB));
    REQUIRE(!strstr(bob->error, text_of("pid %d ", alice->pid)));

    struct actor *root = actor_start("");
    CHECK_EQ(ASK(root, "alloc 0 40"), -ENOMEM);
    CHECK_SAYS(root->error, "pid %d (actor) holds %s", alice->pid, BYTES(60 * MIB));
}

static void check_turned_away(const char *fix) {
    sandbox_next_role(AS(ALICE));
    struct actor *alice = actor_spawn();
    CHECK_EQ(ASK(alice, "open host daemon=require"), -ENODEV);
    CHECK_HAS(alice->error, fix);
    CHECK_EQ(CTL_AS(AS(ALICE), "stats"), STATUS_NO_DAEMON);
    CHECK_HAS(sandbox_read(CTL_ERR), fix);
}

static void a_private_daemon_turns_others_away(void) {
    daemon_set_user(CAROL);
    DAEMON(NULL);
    check_turned_away("users=all");
    DO(actor_start_as(AS(CAROL), ""), "alloc 0 20");
    daemon_finish();

    daemon_set_user(0);
    DAEMON("users=own");
    check_turned_away("users=all");
    /* It does not rely on the socket's mode. */
    REQUIRE(chmod(SANDBOX_SOCKET, 0666) == 0);
    check_turned_away("serves only its own user");
}

static const struct scenario scenarios[] = {
    SCENARIO(a_root_daemon_serves_all, HOST | GPU | USERS),
    SCENARIO(a_service_account_serves_all, HOST | GPU | USERS),
    SCENARIO(a_container_gets_descriptors, GPU | USERS | NAMESPACES),
    SCENARIO(a_new_user_reads_only_zeros, HOST | GPU | USERS),
    SCENARIO(a_new_container_reads_only_zeros, HOST | GPU | USERS | NAMESPACES),
    SCENARIO(a_removed_buffer_leaves_only_zeros, HOST | GPU | USERS),
    SCENARIO(one_users_processes_share_the_cache, HOST | GPU | USERS),
    SCENARIO(only_administrators_change_things, HOST | USERS),
    SCENARIO(a_buffers_mode_says_who_may_get_it, HOST | USERS),
    SCENARIO(others_see_totals_and_their_own, HOST | USERS),
    SCENARIO(a_private_daemon_turns_others_away, HOST | USERS),
};
SCENARIOS_MAIN(scenarios)
