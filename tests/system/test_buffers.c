/* Named buffers between processes and users. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/system/scenario.h"

enum { ACQUIRERS = 10 };

static void modes_decide_who_reads(void) {
    DAEMON(NULL);
    struct actor *alice = actor_start_as(AS(ALICE), ""),
                 *friend = actor_start_as(AS(BOB, .group = ALICE), ""),
                 *stranger = actor_start_as(AS(CAROL), "");
    DO(alice, "put private 2");
    DO(alice, "put team 2 mode=0640");
    DO(alice, "put public 2 mode=0644");
    CHECK_EQ(ASK(friend, "get private owner=%d", ALICE), -EACCES);
    DO(friend, "get team owner=%d", ALICE);
    CHECK_EQ(ASK(stranger, "get team owner=%d", ALICE), -EACCES);
    DO(stranger, "get public owner=%d", ALICE);
    CHECK_EQ(ASK(stranger, "pattern"), ASK(alice, "pattern"));
    CHECK_EQ(ASK(stranger, "rm public owner=%d", ALICE), -EPERM);
    CHECK_EQ(ASK(stranger, "list"), 1);
    CHECK_EQ(ASK(friend, "list"), 2);
    DO(actor_start(""), "get private owner=%d", ALICE);

    /* Nobody can plant a buffer under another's name. */
    CHECK_EQ(ASK(stranger, "get public"), -ENOENT);
    DO(stranger, "put public 2 mode=0644");
    DO(friend, "get public owner=%d", ALICE);
    CHECK_EQ(ASK(friend, "pattern"), ASK(alice, "pattern"));
    CHECK_EQ(ASK(friend, "put planted 2 owner=%d", ALICE) < 0, true);
    CHECK_EQ(ASK(alice, "get planted"), -ENOENT);
}

static void check_unwritable(int descriptor) {
    CHECK_EQ(pwrite(descriptor, "x", 1, 0), -1);
    CHECK_EQ(ftruncate(descriptor, 0), -1);
    CHECK_EQ(fallocate(descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, MIB), -1);
    CHECK_EQ(mmap(NULL, MIB, PROT_WRITE, MAP_SHARED, descriptor, 0) == MAP_FAILED, true);
    void *view = mmap(NULL, MIB, PROT_READ, MAP_SHARED, descriptor, 0);
    REQUIRE(view != MAP_FAILED);
    CHECK_EQ(mprotect(view, MIB, PROT_WRITE), -1);
    munmap(view, MIB);
    close(descriptor);
}

static void a_reader_cannot_alter_a_buffer(void) {
    DAEMON(NULL);
    struct actor *writer = actor_start(""), *reader = actor_start("");
    DO(writer, "put weights 2");
    DO(reader, "get weights");
    DO(reader, "scribble");
    DO(writer, "scribble");

    struct dial dial;
    Wire__BufferName name = WIRE__BUFFER_NAME__INIT;
    Wire__OpenBuffer request = WIRE__OPEN_BUFFER__INIT;
    Wire__Message *answer = NULL;
    int descriptor = -1;
    name.memory = memory_position();
    name.name = (char *)"weights";
    request.name = &name;
    daemon_join(&dial);
    REQUIRE(wire_send(dial.socket, &WIRE_MESSAGE(OPEN_BUFFER, open_buffer, 1, &request)) == 0);
    REQUIRE(wire_receive(&dial.reader, dial.socket, PATIENCE_MS, &answer, &descriptor) == 0);
    wire_message_free(answer);
    check_unwritable(open(text_of("/proc/self/fd/%d", descriptor), O_RDWR));
    check_unwritable(descriptor);
    dial_close(&dial);

    DO(actor_start(""), "get weights");
    daemon_end(SIGTERM); /* it would keep the buffer for as long as this process lives */
}

/* ---- One writer ---- */

static struct actor *acquirers[ACQUIRERS];

static size_t count_answers(struct actor **last) {
    size_t count = 0;
    for (size_t i = 0; i < ACQUIRERS; i++) {
        if (acquirers[i]->pid && has_answered(acquirers[i])) {
            *last = acquirers[i];
            count++;
        }
    }
    return count;
}

static struct actor *await_the_only_writer(void) {
    struct actor *writer = NULL;
    AWAIT(count_answers(&writer) > 0);
    STAYS(count_answers(&writer) == 1);
    REQUIRE(writer && ANSWER(writer) == 1);
    return writer;
}

static void of_ten_one_writes_and_another_takes_over(void) {
    DAEMON(NULL);
    for (size_t i = 0; i < ACQUIRERS; i++)
        acquirers[i] = actor_start("");
    for (size_t i = 0; i < ACQUIRERS; i++)
        tell(acquirers[i], "acquire weights 2");
    struct actor *first = await_the_only_writer(), *bystander = actor_start("");
    CHECK_EQ(ASK(bystander, "get weights"), -ENOENT);
    CHECK_SAYS(bystander->error, "still being written by pid %d", first->pid);
    tell(bystander, "get weights wait_ms=forever");

    actor_kill(first);
    struct actor *second = await_the_only_writer();
    CHECK_EQ(has_answered(bystander), false);
    DO(second, "publish");
    DONE(bystander);
    for (size_t i = 0; i < ACQUIRERS; i++) {
        if (acquirers[i] == first || acquirers[i] == second)
            continue;
        DONE(acquirers[i]);
        DO(acquirers[i], "check");
        CHECK_EQ(ASK(acquirers[i], "pattern"), ASK(second, "pattern"));
    }
    CHECK_EQ(books()->published, 2 * MIB);
    CHECK_EQ(books()->driver_allocations, 2);
}

/* ---- Lifetimes ---- */

static void a_buffer_outlives_its_writer_and_its_name(void) {
    DAEMON(NULL);
    struct actor *writer = actor_start(""), *reader = actor_start("");
    DO(writer, "put weights 60");
    const long long pattern = ASK(writer, "pattern");
    actor_kill(writer);
    DO(reader, "get weights");
    CHECK_EQ(ASK(reader, "pattern"), pattern);

    struct actor *other = actor_start("");
    DO(other, "rm weights");
    CHECK_EQ(ASK(other, "alloc 0 60"), -ENOMEM);
    DO(reader, "check");
    actor_kill(reader);
    AWAIT(books()->published == 0);
    DO(other, "alloc 0 60");
}

static void a_buffer_expires_but_not_under_its_reader(void) {
    DAEMON(NULL);
    struct actor *a = actor_start(""), *b = actor_start("");
    DO(a, "put brief 2 ttl_ms=20");
    AWAIT(books()->buffers == 0);
    CHECK_EQ(ASK(b, "get brief"), -ENOENT);
    CHECK_EQ(books()->published, 2 * MIB);
    DO(a, "check");
    DO(a, "drop");
    AWAIT(books()->published == 0);
}

static void only_unused_evictable_buffers_are_evicted(void) {
    DAEMON(NULL);
    struct actor *a = actor_start(""), *b = actor_start("");
    DO(a, "put fixed 30");
    DO(a, "put spare 30 evictable=on");
    DO(a, "put used 30 evictable=on");
    DO(b, "alloc 0 40");
    CHECK_EQ(ASK(b, "get spare"), -ENOENT);
    CHECK_EQ(ASK(b, "alloc 1 30"), -ENOMEM);
    CHECK_SAYS(b->error, "named buffers take %s", BYTES(60 * MIB));
    DO(a, "get fixed");
    DO(b, "alloc 1 30");
    CHECK_EQ(books()->buffers, 1);
}

static void a_reader_of_a_gpu_buffer_changes_only_its_own_copy(void) {
    DAEMON(text_of("limit.user.%d=10MiB", CAROL));
    struct actor *alice = actor_start_as(AS(ALICE), ""), *bob = actor_start_as(AS(BOB), ""),
                 *bob2 = actor_start_as(AS(BOB), ""), *carol = actor_start_as(AS(CAROL), "");
    DO(alice, "put weights 12 mode=0644");
    DO(bob, "get weights owner=%d", ALICE);
    DO(bob2, "get weights owner=%d", ALICE);
    CHECK_EQ(ASK(bob, "pattern"), ASK(alice, "pattern"));
    CHECK_EQ(books()->published, 24 * MIB);
    CHECK_EQ(ASK(carol, "get weights owner=%d", ALICE), -EDQUOT);
    CHECK_HAS(carol->error, "a copy of another user's read-only buffer");
    DO(bob2, "drop");
    DO(bob, "unprotect");
    DO(bob, "scribble");
    DO(bob, "drop");
    AWAIT(books()->reserved == 12 * MIB);
    DO(alice, "get weights");
    DO(bob, "get weights owner=%d", ALICE);
}

static void users_who_may_write_share_one_allocation(void) {
    DAEMON(NULL);
    DO(actor_start_as(AS(ALICE), ""), "put weights 12 mode=0664");
    DO(actor_start_as(AS(BOB, .group = ALICE), ""), "get weights owner=%d", ALICE);
    CHECK_EQ(books()->published, 12 * MIB);
    DO(actor_start_as(AS(CAROL), ""), "get weights owner=%d", ALICE);
    CHECK_EQ(books()->published, (on_gpu() ? 24 : 12) * MIB);
}

static void a_cgroups_buffers_are_removed_once_unused(void) {
    DAEMON(NULL);
    struct actor *writer = actor_start(""), *reader = actor_start("");
    DO(writer, "put unused 2");
    DO(writer, "put open 2");
    DO(writer, "drop");
    DO(reader, "get open");
    CHECK_EQ(CTL_AS(AS(0), "rm", "--cgroup", "/no/such/job"), 0);
    CHECK_EQ(ASK(writer, "list"), 2);
    CHECK_EQ(CTL_AS(AS(0), "rm", "--cgroup", "/"), 0);
    CHECK_EQ(ASK(writer, "list"), 1);
    DO(reader, "drop");
    CHECK_EQ(ASK(reader, "list"), 0);
}

static const struct scenario scenarios[] = {
    SCENARIO(a_reader_of_a_gpu_buffer_changes_only_its_own_copy, GPU | USERS),
    SCENARIO(users_who_may_write_share_one_allocation, HOST | GPU | USERS),
    SCENARIO(a_cgroups_buffers_are_removed_once_unused, HOST),
    SCENARIO(modes_decide_who_reads, HOST | GPU | USERS),
    SCENARIO(a_reader_cannot_alter_a_buffer, HOST),
    SCENARIO(of_ten_one_writes_and_another_takes_over, HOST | GPU),
    SCENARIO(a_buffer_outlives_its_writer_and_its_name, HOST | GPU),
    SCENARIO(a_buffer_expires_but_not_under_its_reader, HOST | GPU),
    SCENARIO(only_unused_evictable_buffers_are_evicted, HOST | GPU),
};
SCENARIOS_MAIN(scenarios)
