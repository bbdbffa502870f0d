/* Other PID namespaces: a dead one's memory, and uids that mean nothing outside the daemon's. */
#include <glob.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/broker/core/identity.h"
#include "tests/system/manager.h"
#include "tests/system/scenario.h"

enum { STATUS_NO_DAEMON = 3, STATUS_NOT_PERMITTED = 6, STATUS_NO_ROLE = 127 };

#define CONTAINED(...) AS(__VA_ARGS__, .has_own_pids = true)

static size_t namespaces_held(void) {
    glob_t files;
    size_t count = 0;
    daemon_descriptors();
    REQUIRE(glob(text_of("/proc/%d/fd/*", sandbox_daemon()), 0, NULL, &files) == 0);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        char target[8] = "";
        count += readlink(files.gl_pathv[i], target, sizeof target - 1) > 0 &&
                 strstr(target, "pid:[") == target;
    }
    globfree(&files);
    return count;
}

/* Linux gives a namespace's number to the next new one, unless somebody has its file open. */
static void a_dead_containers_number_is_held_while_its_memory_is_cached(void) {
    DAEMON(WARM);
    for (size_t dead = 1; dead <= 3; dead++) {
        struct actor *tenant = actor_start_as(CONTAINED(0), "policy=exact");
        DO(tenant, "move-in 0 6");
        DO(tenant, "free 0");
        DO(tenant, "close");
        AWAIT(books()->cached == dead * 6 * MIB);
        actor_exit(tenant);
        AWAIT(all_books()->n_clients == 0);
        CHECK_EQ(namespaces_held(), dead);
    }
    CHECK_EQ(books()->cache_hits, 0);
    daemon_empty();
    AWAIT(namespaces_held() == 0);
}

static void a_containers_sessions_share_one_descriptor(void) {
    DAEMON(NULL);
    struct actor *tenant = actor_start_as(CONTAINED(ALICE), "");
    REQUIRE(ASK(tenant, "fork") > 0);
    DO(actor_open(tenant, ""), "alloc 0 6");
    CHECK_EQ(namespaces_held(), 1);
    DO(tenant, "exit");
    actor_exit(tenant);
    daemon_empty();
    AWAIT(namespaces_held() == 0);
}

/* ---- Rights ---- */

static void check_has_no_rights(struct role role, uid_t victims_uid) {
    const char *owner = text_of("%u", victims_uid);
    struct actor *victim = actor_start_as(AS(victims_uid), ""), *guest = actor_start_as(role, "");
    DO(victim, "put private 2 mode=0640");
    DO(victim, "label 1 61440 secret");
    CHECK_EQ(ASK(victim, "alloc 1 60"), -ENOMEM);

    CHECK_EQ(ASK(guest, "get private owner=%s", owner), -EACCES);
    CHECK_EQ(ASK(guest, "rm private owner=%s", owner), -EPERM);
    CHECK_HAS(guest->error, "in another namespace");
    CHECK_EQ(ASK(guest, "get private"), -ENOENT);
    CHECK_EQ(ASK(guest, "rm private"), -ENOENT);
    CHECK_EQ(ASK(guest, "list"), 0);
    CHECK_EQ(CTL_AS(role, "trim"), STATUS_NOT_PERMITTED);
    CHECK_EQ(CTL_AS(role, "limit", "--user", owner, "--limit", "2MiB"), STATUS_NOT_PERMITTED);

    const char *pid = text_of("\"pid\": %d,", victim->pid);
    CHECK_EQ(CTL_AS(AS(0), "events", "--json"), 0);
    CHECK_HAS(sandbox_read(CTL_OUT), pid);
    CHECK_EQ(CTL_AS(role, "events", "--json"), 0);
    CU_ASSERT_PTR_NULL(strstr(sandbox_read(CTL_OUT), pid));
    CHECK_EQ(CTL_AS(role, "stats", "--by", "label", "--json"), 0);
    CU_ASSERT(!strstr(sandbox_read(CTL_OUT), pid) && !strstr(sandbox_read(CTL_OUT), "secret"));
    CHECK_EQ(ASK(guest, "alloc 0 60"), -ENOMEM);
    CU_ASSERT_PTR_NULL(strstr(guest->error, text_of("pid %d ", victim->pid)));
    daemon_finish();
}

static void a_containers_root_is_no_administrator(void) {
    DAEMON(NULL);
    check_has_no_rights(CONTAINED(0), ALICE);
    DAEMON(NULL);
    check_has_no_rights(CONTAINED(0), 0);
}

/* This daemon may not look at the namespaces of other users' processes. */
static void nor_is_it_of_a_service_account(void) {
    daemon_set_user(CAROL);
    DAEMON("users=all");
    check_has_no_rights(CONTAINED(0), 0);
}

static void nor_is_the_daemons_uid_in_a_container(void) {
    daemon_set_user(CAROL);
    DAEMON("users=all");
    check_has_no_rights(CONTAINED(CAROL), ALICE);
    DAEMON("users=all");
    check_has_no_rights(CONTAINED(CAROL), CAROL);
}

static void the_admin_group_counts_in_a_container(void) {
    DAEMON(text_of("admin_group=%d", TEAM_GROUP));
    CHECK_EQ(CTL_AS(CONTAINED(BOB, .group = TEAM_GROUP), "trim"), 0);
}

static void hide_other_users(void) {
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("proc", "/proc", "proc", 0, "hidepid=2") < 0)
        _exit(STATUS_NO_ROLE);
}

static void the_nodes_root_is_known_under_hidepid(void) {
    if (CTL_AS(AS(0, .prepare = hide_other_users), "--version") != 0) {
        test_skip("it needs to mount /proc");
        return;
    }
    sandbox_next_role(AS(CAROL, .prepare = hide_other_users));
    sandbox_daemon_start((const char *const[]){"users=all", NULL});
    CHECK_EQ(CTL_AS(AS(0), "trim"), 0);
    CHECK_EQ(CTL_AS(CONTAINED(0), "trim"), STATUS_NOT_PERMITTED);
}

/* ---- Buffers ---- */

static void a_buffer_outlives_its_container(void) {
    static const uid_t uids[] = {ALICE, CAROL, 0};
    manager_start();
    daemon_set_user(CAROL);
    DAEMON("users=all");
    sandbox_write("in", "weights");
    REQUIRE(chmod("in", 0644) == 0);
    for (size_t i = 0; i < LENGTH(uids); i++)
        REQUIRE(CTL_AS(CONTAINED(uids[i]), "put", "--memory", memory_name(), "model", "in") == 0);
    daemon_end(SIGKILL);
    DAEMON("users=all");
    for (size_t i = 0; i < LENGTH(uids); i++) {
        CHECK_EQ(CTL_AS(CONTAINED(uids[i]), "get", "model"), 0);
        CHECK_HAS(sandbox_read(CTL_OUT), "weights");
    }
    CHECK_EQ(CTL_AS(AS(ALICE), "get", "model"), 0);
}

static void a_containers_root_plants_no_buffer(void) {
    DAEMON(NULL);
    struct actor *root = actor_start(""), *guest = actor_start_as(CONTAINED(0), "");
    DO(guest, "put model 2");
    CHECK_EQ(ASK(root, "get model"), -ENOENT);
    CHECK_EQ(ASK(root, "get model owner=0"), -ENOENT);
    DO(root, "rm model owner=%u", PRINCIPAL_SQUASHED_ROOT);
    DO(root, "put public 2 mode=0644");
    DO(guest, "get public owner=0");
}

static void a_persons_daemon_serves_that_persons_containers(void) {
    daemon_set_user(CAROL);
    DAEMON(NULL);
    DO(actor_start_as(AS(CAROL), ""), "put model 2");
    DO(actor_start_as(CONTAINED(CAROL), ""), "get model");
    CHECK_EQ(CTL_AS(CONTAINED(CAROL), "trim"), STATUS_NOT_PERMITTED);
    CHECK_EQ(CTL_AS(CONTAINED(0), "stats"), STATUS_NO_DAEMON);
}

#define AS_ROOT (USERS | NAMESPACES)

static const struct scenario scenarios[] = {
    SCENARIO(a_dead_containers_number_is_held_while_its_memory_is_cached, HOST | GPU | AS_ROOT),
    SCENARIO(a_containers_sessions_share_one_descriptor, HOST | AS_ROOT),
    SCENARIO(a_containers_root_is_no_administrator, HOST | AS_ROOT),
    SCENARIO(nor_is_it_of_a_service_account, HOST | AS_ROOT),
    SCENARIO(nor_is_the_daemons_uid_in_a_container, HOST | AS_ROOT),
    SCENARIO(the_admin_group_counts_in_a_container, HOST | AS_ROOT),
    SCENARIO(the_nodes_root_is_known_under_hidepid, HOST | AS_ROOT),
    SCENARIO(a_buffer_outlives_its_container, HOST | GPU | AS_ROOT),
    SCENARIO(a_containers_root_plants_no_buffer, HOST | AS_ROOT),
    SCENARIO(a_persons_daemon_serves_that_persons_containers, HOST | GPU | AS_ROOT),
};
SCENARIOS_MAIN(scenarios)
