/* What survives the daemon: buffers through the descriptor store, and the count of what is held. */
#include <sys/mman.h>
#include <unistd.h>

#include "tests/system/manager.h"
#include "tests/system/scenario.h"

enum { DESCRIPTORS_PER_BUFFER = 2, FILE_BYTES = 60000 };

static char file_text[FILE_BYTES + 1];

static void put_file(void) {
    uint64_t dice = 1;
    for (size_t i = 0; i < FILE_BYTES; i++)
        file_text[i] = (char)(1 + test_random(&dice, 255));
    sandbox_write("original", file_text);
    REQUIRE(CTL_AS(AS(0), "put", "--memory", memory_name(), "file", "original") == 0);
}

static void check_file(void) {
    CHECK_EQ(CTL_AS(AS(0), "get", "file"), 0);
    CHECK_EQ(strcmp(sandbox_read(CTL_OUT), file_text), 0);
}

static uint32_t users_of(const char *name) {
    Wire__Empty empty = WIRE__EMPTY__INIT;
    Wire__Message *list =
        daemon_ask(&WIRE_MESSAGE(GET_BUFFERS, get_buffers, 1, &empty), WIRE__MESSAGE__BODY_BUFFERS);
    uint32_t users = 0;
    for (size_t i = 0; i < list->buffers->n_buffers; i++)
        if (strcmp(list->buffers->buffers[i]->name, name) == 0)
            users = list->buffers->buffers[i]->users;
    wire_message_free(list);
    return users;
}

static void buffers_survive_in_the_store(void) {
    static const int signals[] = {SIGTERM, SIGKILL};
    manager_start();
    DAEMON("limit.user=60MiB", "host.limit.user=60MiB");
    put_file();
    struct actor *a = actor_start(""), *b = actor_start("");
    DO(a, "put removed 2");
    DO(a, "put weights 30");
    DO(a, "rm removed");
    DO(b, "get weights");
    for (size_t i = 0; i < LENGTH(signals); i++) {
        daemon_end(signals[i]);
        CHECK_EQ(manager_count(), 2 * DESCRIPTORS_PER_BUFFER);
        DO(b, "check");
        DAEMON("limit.user=60MiB", "host.limit.user=60MiB");
        AWAIT(users_of("weights") == 2);
        CHECK_EQ(books()->published, 32 * MIB);
        CHECK_EQ(books()->orphaned, 0);
        check_file();
        struct actor *late = actor_start("");
        CHECK_EQ(ASK(late, "get removed"), -ENOENT);
        DO(late, "get weights");
        CHECK_EQ(ASK(late, "alloc 0 30"), -EDQUOT);
        CHECK_SAYS(late->error, "%s of it in named buffers", BYTES(32 * MIB));
        actor_exit(late);
    }
    daemon_finish();
    CHECK_EQ(manager_count(), 0);
}

static void owners_and_modes_survive(void) {
    manager_start();
    daemon_set_user(CAROL);
    DAEMON("users=all");
    struct actor *alice = actor_start_as(AS(ALICE), "");
    DO(alice, "put team 2 mode=0640");
    actor_exit(alice);
    daemon_end(SIGKILL);
    DAEMON("users=all");
    CHECK_EQ(ASK(actor_start_as(AS(BOB), ""), "get team owner=%d", ALICE), -EACCES);
    DO(actor_start_as(AS(BOB, .group = ALICE), ""), "get team owner=%d", ALICE);
}

static void a_copy_is_counted_after_a_restart_and_made_anew_from_the_store(void) {
    manager_start();
    DAEMON(NULL);
    struct actor *alice = actor_start_as(AS(ALICE), ""), *bob = actor_start_as(AS(BOB), "");
    DO(alice, "put weights 10 mode=0644");
    DO(bob, "get weights owner=%d", ALICE);
    daemon_end(SIGKILL);
    CHECK_EQ(manager_count(), DESCRIPTORS_PER_BUFFER);
    DAEMON(NULL);
    AWAIT(books()->orphaned == 10 * MIB);
    DO(bob, "get weights owner=%d", ALICE);
    CHECK_EQ(ASK(bob, "pattern"), ASK(alice, "pattern"));
    CU_ASSERT(books()->published == 20 * MIB && books()->orphaned == 0);
}

static void a_draft_does_not_survive(void) {
    manager_start();
    DAEMON(NULL);
    struct actor *writer = actor_start("");
    CHECK_EQ(ASK(writer, "acquire weights 30"), 1);
    daemon_end(SIGKILL);
    CHECK_EQ(manager_count(), 0);
    DAEMON(NULL);
    AWAIT(books()->orphaned == 30 * MIB);
    CHECK_EQ(ASK(writer, "publish"), -ENOENT);
    CHECK_EQ(ASK(writer, "get weights"), -ENOENT);
    AWAIT(books()->orphaned == 0);
}

/* ---- Records as other releases leave them ---- */

/* Never change these bytes: running nodes have such records. The first two are the version. */
static const char record_of_version_1[] = "\x08\x01"
                                          "\x11\x2a\0\0\0\0\0\0\0" /* id 0x2a */
                                          "\x1a\x04host"
                                          "\x22\x03old"
                                          "\x2a\x05notes"
                                          "\x30\x05"     /* 5 bytes */
                                          "\x38\xa4\x03" /* mode 0644 */
                                          "\x40\x01"     /* evictable */
                                          "\x48\x01"     /* published at 1 ms */
                                          "\x58\xe9\x07" /* uid 1001 */
                                          "\x60\xea\x07" /* gid 1002 */
                                          "\x6a\x02\xeb\x07"
                                          "\x72\x04/job";
#define MEMORY_PART "m000000000000002a"
#define RECORD_PART "r000000000000002a"

static void store_file(const char *name, const char *bytes, size_t count, size_t size) {
    const int descriptor = memfd_create(name, MFD_CLOEXEC);
    REQUIRE(descriptor >= 0 && ftruncate(descriptor, (off_t)size) == 0);
    REQUIRE(write(descriptor, bytes, count) == (ssize_t)count);
    manager_add(name, descriptor);
}

static void store_old_buffer(void) {
    const size_t size = sizeof record_of_version_1 - 1;
    manager_start();
    store_file(MEMORY_PART, "hello", 5, SEGMENT_UNIT);
    store_file(RECORD_PART, record_of_version_1, size, size);
}

static void a_record_of_version_1_loads(void) {
    store_old_buffer();
    store_file("m000000000000002b", "half", 4, SEGMENT_UNIT); /* as a crash may leave it */
    DAEMON("host.limit.group.1003=10MiB", "host.limit.cgroup./job=20MiB");
    CHECK_EQ(manager_count(), DESCRIPTORS_PER_BUFFER);
    CHECK_EQ(CTL_AS(AS(0), "get", "--owner", "1001", "old"), 0);
    CHECK_EQ(strcmp(sandbox_read(CTL_OUT), "hello"), 0);
    CHECK_EQ(CTL_AS(AS(0), "buffers", "--json"), 0);
    static const char *const fields[] = {"\"notes\"", "\"0644\"", "\"gid\": 1002",
                                         "\"evictable\": true"};
    for (size_t i = 0; i < LENGTH(fields); i++)
        CHECK_HAS(sandbox_read(CTL_OUT), fields[i]);

    Wire__Empty empty = WIRE__EMPTY__INIT;
    Wire__Message *answer =
        daemon_ask(&WIRE_MESSAGE(GET_LIMITS, get_limits, 1, &empty), WIRE__MESSAGE__BODY_LIMITS);
    CHECK_EQ(answer->limits->n_limits, 2);
    for (size_t i = 0; i < answer->limits->n_limits; i++)
        CHECK_EQ(answer->limits->limits[i]->used, SEGMENT_UNIT);
    wire_message_free(answer);
}

static void a_record_of_a_later_version_is_left_alone(void) {
    store_old_buffer();
    REQUIRE(pwrite(manager_find(RECORD_PART), "\x63", 1, 1) == 1);
    DAEMON(NULL);
    CHECK_HAS(sandbox_read(SANDBOX_DAEMON_LOG), "its record has version 99");
    CHECK_EQ(books()->buffers, 0);
    daemon_finish();

    /* So the release that can read it still finds it whole. */
    REQUIRE(manager_count() == DESCRIPTORS_PER_BUFFER);
    REQUIRE(pwrite(manager_find(RECORD_PART), "\x01", 1, 1) == 1);
    DAEMON(NULL);
    CHECK_EQ(CTL_AS(AS(0), "get", "--owner", "1001", "old"), 0);
    CHECK_EQ(strcmp(sandbox_read(CTL_OUT), "hello"), 0);
}

/* ---- What clients hold ---- */

static void with_no_store_an_open_buffer_counts_once(void) {
    DAEMON(NULL);
    struct actor *a = actor_start(""), *b = actor_start("");
    DO(a, "put weights 40");
    DO(b, "get weights");
    daemon_end(SIGKILL);
    DAEMON(NULL);
    DO(a, "alloc 0 30");
    DO(b, "alloc 0 30");
    CHECK_EQ(books()->orphaned, 40 * MIB);
    CHECK_EQ(books()->buffers, 0);
    DO(a, "drop");
    CHECK_EQ(ASK(a, "alloc 1 30"), -ENOMEM);
    DO(b, "drop");
    AWAIT(books()->orphaned == 0);
    DO(a, "alloc 1 30");
}

static void a_successor_counts_against_limits(void) {
    const char *limit = text_of("%s.limit.user.%d=70MiB", memory_name(), ALICE);
    DAEMON(NULL);
    struct actor *alice = actor_start_as(AS(ALICE), "daemon=auto");
    DO(alice, "alloc 0 40");
    daemon_end(SIGKILL);
    DO(alice, "alloc 1 20");
    CHECK_EQ(ASK(alice, "local"), 20 * MIB);

    DAEMON(limit);
    AWAIT(account_of(alice->pid)->orphaned == 60 * MIB);
    struct actor *again = actor_start_as(AS(ALICE), ""), *bob = actor_start_as(AS(BOB), "");
    CHECK_EQ(ASK(again, "alloc 0 20"), -EDQUOT);
    CHECK_EQ(ASK(bob, "alloc 0 50"), -ENOMEM);
    DO(alice, "free 1");
    AWAIT(books()->orphaned == 40 * MIB);
    DO(again, "alloc 0 20");
    DO(bob, "alloc 0 40");
}

/* ---- A sticky error ---- */

static bool has_come_back(void) {
    const char *failure = strstr(sandbox_read(SANDBOX_DAEMON_LOG), "failed for good");
    return failure && strstr(failure, "listening");
}

/* The fault is set anew in the restarted daemon, which therefore gets no release with an event. */
static void a_sticky_error_completes_no_fence(void) {
    setenv("CUDASIM_FAIL", "cudaEventQuery:20+:700", 1);
    DAEMON(NULL);
    unsetenv("CUDASIM_FAIL");
    put_file();
    struct actor *a = actor_start(""), *b = actor_start("daemon=auto");
    DO(a, "alloc 0 80");
    DO(a, "hold");
    DO(a, "free 0");
    DO(b, "alloc 0 80");
    CHECK_EQ(ASK(b, "local"), 80 * MIB);
    DO(b, "check");

    AWAIT(has_come_back());
    CHECK_EQ(all_books()->pid, sandbox_daemon());
    AWAIT(books()->orphaned == 160 * MIB);
    DO(b, "free 0");
    AWAIT(books()->orphaned == 80 * MIB);
    STAYS(books()->orphaned == 80 * MIB);
    DO(a, "resume");
    AWAIT(books()->orphaned == 0);
    check_file();
    DO(actor_start("transport=vmm"), "alloc 0 80");
}

static const struct scenario scenarios[] = {
    SCENARIO(buffers_survive_in_the_store, HOST | GPU),
    SCENARIO(owners_and_modes_survive, HOST | GPU | USERS),
    SCENARIO(a_copy_is_counted_after_a_restart_and_made_anew_from_the_store, GPU | USERS),
    SCENARIO(a_draft_does_not_survive, HOST | GPU),
    SCENARIO(a_record_of_version_1_loads, HOST),
    SCENARIO(a_record_of_a_later_version_is_left_alone, HOST),
    SCENARIO(with_no_store_an_open_buffer_counts_once, HOST | GPU),
    SCENARIO(a_successor_counts_against_limits, HOST | GPU | USERS),
    SCENARIO(a_sticky_error_completes_no_fence, SIMULATOR),
};
SCENARIOS_MAIN(scenarios)
