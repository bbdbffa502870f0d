/* Peers that break the protocol, ask too much or do not listen. The test plays them itself. */
#include <pthread.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/broker/broker.h"
#include "tests/system/scenario.h"

static void check_turned_away(struct dial *dial, const char *why) {
    Wire__Message *answer = NULL;
    int descriptor;
    REQUIRE(wire_receive(&dial->reader, dial->socket, PATIENCE_MS, &answer, &descriptor) == 0);
    REQUIRE(answer->body_case == WIRE__MESSAGE__BODY_REFUSE);
    CHECK_HAS(answer->refuse->report, why);
    wire_message_free(answer);
    CHECK_EQ(wire_receive(&dial->reader, dial->socket, PATIENCE_MS, &answer, &descriptor),
             -ECONNRESET);
    dial_close(dial);
}

static struct dial connect_bare(void) {
    const struct sockaddr_un address = {AF_UNIX, SANDBOX_SOCKET};
    const struct dial dial = {.socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0),
                              .reader.bytes_max = WIRE_REPLY_BYTES_MAX,
                              .page_descriptor = -1};
    REQUIRE(dial.socket >= 0 && connect(dial.socket, (const void *)&address, sizeof address) == 0);
    return dial;
}

static void check_bytes_refused(const char *bytes, size_t size, const char *why) {
    struct dial dial;
    daemon_dial(&dial, false);
    CHECK_EQ(wire_write(dial.socket, (const uint8_t *)bytes, size, -1), size);
    check_turned_away(&dial, why);
}

enum stage { BEFORE_HELLO, AS_OPERATOR, BEFORE_KEPT, AS_CLIENT };

static void check_refused(enum stage stage, const Wire__Message *message, const char *why) {
    struct dial dial;
    if (stage == BEFORE_HELLO)
        dial = connect_bare();
    else if (stage == AS_CLIENT)
        daemon_join(&dial);
    else
        daemon_dial(&dial, stage == AS_OPERATOR);
    CHECK_EQ(wire_send(dial.socket, message), 0);
    check_turned_away(&dial, why);
}

static void a_bad_message_ends_only_its_session(void) {
    DAEMON(NULL);
    struct actor *a = actor_start("");
    DO(a, "alloc 0 40");
    struct dial silent = connect_bare();
    CHECK_EQ(wire_write(silent.socket, (const uint8_t *)"\x10\0\0\0\x08", 5, -1), 5);

    check_bytes_refused("\3\0\0\0\xff\xff\xff", 7, "malformed");
    check_bytes_refused("\xff\xff\xff\xff", 4, "longer than");

    Wire__Lease lease = WIRE__LEASE__INIT;
    const Wire__Message leasing = WIRE_MESSAGE(LEASE, lease, 1, &lease);
    lease.size = SEGMENT_UNIT;
    check_refused(BEFORE_HELLO, &leasing, "must begin with a hello");
    check_refused(AS_OPERATOR, &leasing, "out of turn");
    check_refused(BEFORE_KEPT, &leasing, "out of turn");
    lease.size = 1;
    check_refused(AS_CLIENT, &leasing, "no segment size");
    lease.memory = 99;
    check_refused(AS_CLIENT, &leasing, "no memory 99");

    Wire__Empty empty = WIRE__EMPTY__INIT;
    check_refused(AS_CLIENT,
                  &WIRE_MESSAGE(RECLAIMED, reclaimed, 1, &(Wire__Reclaimed)WIRE__RECLAIMED__INIT),
                  "not asked");
    check_refused(AS_CLIENT, &WIRE_MESSAGE(PONG, pong, 1, &empty), "not a request");

    /* Ids count up from 1, so A's segment is among these. */
    Wire__Release release = WIRE__RELEASE__INIT;
    release.memory = (uint32_t)all_books()->n_memories - 1; /* host */
    release.n_segments = 1;
    for (uint64_t id = 1; id <= 8; id++) {
        release.segments = &id;
        check_refused(AS_CLIENT, &WIRE_MESSAGE(RELEASE, release, 0, &release), "does not hold");
    }

    CHECK_EQ(account_of(a->pid)->leased, 40 * MIB);
    DO(a, "alloc 1 60");
    CHECK_EQ(sandbox_read(a->log)[0], '\0');
    dial_close(&silent);
}

/* ---- Peers that stay ---- */

/* Its descriptor is closed. */
static Wire__Message *next_answer(struct dial *dial) {
    Wire__Message *answer = NULL;
    int descriptor = -1;
    REQUIRE(wire_receive(&dial->reader, dial->socket, PATIENCE_MS, &answer, &descriptor) == 0);
    if (descriptor >= 0)
        close(descriptor);
    return answer;
}

/* A newcomer connects, and gets memory that another has to give up. */
static void check_others_are_served(void) {
    struct actor *a = actor_start(""), *b = actor_start("");
    DO(a, "alloc 0 60");
    DO(a, "free 0");
    DO(b, "alloc 0 62");
    DO(b, "free 0");
    actor_exit(a);
    actor_exit(b);
}

/* The daemon would keep all that the test holds for as long as the test lives. */
static void leave(struct dial *dial) {
    dial_close(dial);
    daemon_end(SIGTERM);
}

/* Sends the message over and over, until the daemon has stopped reading. */
static void send_until_ignored(struct dial *dial, const Wire__Message *message) {
    enum { COPIES = 256, BYTES_SENT_MAX = 64 << 20 };
    uint8_t frames[COPIES * 64];
    const size_t size = wire_frame_size(message);
    REQUIRE(size * COPIES <= sizeof frames);
    for (size_t i = 0; i < COPIES; i++)
        wire_frame_pack(message, frames + i * size);
    size_t sent = 0;
    for (unsigned refusals = 0; refusals < 20;) {
        const size_t at = sent % (size * COPIES);
        const ssize_t count =
            send(dial->socket, frames + at, size * COPIES - at, MSG_DONTWAIT | MSG_NOSIGNAL);
        REQUIRE((count > 0 || errno == EAGAIN) && sent < BYTES_SENT_MAX);
        sent += count > 0 ? (size_t)count : 0;
        refusals = count > 0 ? 0 : refusals + 1;
        if (count < 0)
            books(); /* which gives the daemon some turns */
    }
}

static void one_that_never_reads_is_not_heard(void) {
    DAEMON(NULL);
    struct dial dial;
    Wire__Empty empty = WIRE__EMPTY__INIT;
    daemon_dial(&dial, true);
    send_until_ignored(&dial, &WIRE_MESSAGE(GET_STATS, get_stats, 1, &empty));
    check_others_are_served();
    dial_close(&dial);
}

static void one_that_never_reads_takes_few_descriptors(void) {
    DAEMON(NULL);
    DO(actor_start(""), "put weights 2");
    struct dial dial;
    Wire__BufferName name = WIRE__BUFFER_NAME__INIT;
    Wire__OpenBuffer request = WIRE__OPEN_BUFFER__INIT;
    name.memory = memory_position();
    name.name = (char *)"weights";
    request.name = &name;
    daemon_join(&dial);
    const unsigned before = daemon_descriptors();
    send_until_ignored(&dial, &WIRE_MESSAGE(OPEN_BUFFER, open_buffer, 1, &request));
    CHECK_EQ(daemon_descriptors() - before <= 16, true);
    check_others_are_served();
    leave(&dial);
}

/* Cancels have no answer, so nothing holds it back. */
static void *flood(void *socket) {
    Wire__Cancel cancel = WIRE__CANCEL__INIT;
    cancel.request = 1;
    const Wire__Message message = WIRE_MESSAGE(CANCEL, cancel, 0, &cancel);
    uint8_t frames[1 << 16];
    const size_t size = wire_frame_size(&message), total = sizeof frames / size * size;
    for (size_t at = 0; at < total; at += size)
        wire_frame_pack(&message, frames + at);
    for (size_t at = 0;;) {
        const ssize_t count = send(*(int *)socket, frames + at, total - at, MSG_NOSIGNAL);
        if (count < 0 && errno != EAGAIN)
            return NULL;
        at += count > 0 ? (size_t)count : 0;
        at = at == total ? 0 : at;
    }
}

static void a_flood_starves_nobody(void) {
    DAEMON(NULL);
    static struct dial dial; /* the thread outlasts a failed test */
    pthread_t thread;
    daemon_join(&dial);
    REQUIRE(pthread_create(&thread, NULL, flood, &dial.socket) == 0);
    check_others_are_served();
    CHECK_EQ(pthread_tryjoin_np(thread, NULL), EBUSY);
    shutdown(dial.socket, SHUT_RDWR);
    pthread_join(thread, NULL);
    leave(&dial);
}

static void send_lease(struct dial *dial, uint32_t memory, uint64_t id, uint64_t size) {
    Wire__Lease lease = WIRE__LEASE__INIT;
    lease.memory = memory;
    lease.size = lease.min_size = size;
    lease.wait_ms = PATIENCE_MS;
    REQUIRE(wire_send(dial->socket, &WIRE_MESSAGE(LEASE, lease, id, &lease)) == 0);
}

/* It flags its page as Linux does for the dying, and lives on. */
static void a_false_death_frees_nothing_and_blocks_nobody(void) {
    DAEMON("answer_timeout_ms=20", "lease_timeout_ms=1s");
    struct dial dial;
    daemon_join(&dial);
    struct page *page =
        mmap(NULL, sizeof *page, PROT_READ | PROT_WRITE, MAP_SHARED, dial.page_descriptor, 0);
    REQUIRE(page != MAP_FAILED);
    send_lease(&dial, memory_position(), 1, 30 * MIB);
    wire_message_free(next_answer(&dial));
    page->life.__data.__lock = FUTEX_OWNER_DIED;
    struct actor *a = actor_start(""), *b = actor_start("wait_ms=20s");
    DO(a, "alloc 0 60");
    DO(a, "free 0");
    DO(b, "alloc 0 30");
    CHECK_EQ(ASK(a, "alloc 0 60"), -ENOMEM);
    CHECK_EQ(account_of(getpid())->leased, 30 * MIB);
    munmap(page, sizeof *page);
    leave(&dial);
}

/* ---- Stated limits ---- */

static void requests_past_the_limit_are_refused(void) {
    DAEMON(NULL);
    DO(actor_start(""), "alloc 0 60");
    const uint32_t memory = memory_position();
    struct dial dial;
    daemon_join(&dial);
    for (uint64_t id = 1; id <= WIRE_LEASES_MAX + 1; id++)
        send_lease(&dial, memory, id, 80 * MIB);
    Wire__Message *answer = next_answer(&dial);
    REQUIRE(answer->body_case == WIRE__MESSAGE__BODY_REFUSE);
    CHECK_EQ(answer->id, WIRE_LEASES_MAX + 1);
    CHECK_HAS(answer->refuse->report, "too many requests");
    wire_message_free(answer);
    dial_close(&dial);
    AWAIT(books()->waiters == 0);
    DO(actor_start(""), "alloc 0 40");
    daemon_end(SIGTERM);
}

static void buffers_past_the_limit_are_refused(void) {
    DAEMON("capacity=2GiB");
    struct actor *alice = actor_start_as(AS(ALICE), "");
    for (unsigned i = 0; i < USER_BUFFERS_MAX; i++)
        DO(alice, "put %u 3", i);
    CHECK_EQ(ASK(alice, "put more 3"), -EDQUOT);
    CHECK_HAS(alice->error, "remove some");
    DO(actor_start_as(AS(BOB), ""), "put more 3");
    DO(alice, "rm 0");
    DO(alice, "put more 3");
}

static const struct scenario scenarios[] = {
    SCENARIO(a_bad_message_ends_only_its_session, HOST),
    SCENARIO(one_that_never_reads_is_not_heard, HOST),
    SCENARIO(one_that_never_reads_takes_few_descriptors, HOST),
    SCENARIO(a_flood_starves_nobody, HOST),
    SCENARIO(a_false_death_frees_nothing_and_blocks_nobody, HOST),
    SCENARIO(requests_past_the_limit_are_refused, HOST),
    SCENARIO(buffers_past_the_limit_are_refused, HOST | USERS),
};
SCENARIOS_MAIN(scenarios)
