/* Framing and descriptor passing, over a socket pair. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/bytes.h"
#include "proto/wire.h"
#include "tests/support/runner.h"

static int near = -1, far = -1;
static struct wire_reader reader;
static Wire__Message *message;
static int descriptor;

static void start(void) {
    close(near);
    close(far);
    wire_reader_clear(&reader);
    reader.bytes_max = WIRE_REQUEST_BYTES_MAX;
    int pair[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == 0);
    near = pair[0];
    far = pair[1];
}

static int receive(void) {
    wire_message_free(message);
    message = NULL;
    return wire_receive(&reader, near, 0, &message, &descriptor);
}

static void put(const void *bytes, size_t size, int with_descriptor) {
    REQUIRE(wire_write(far, bytes, size, with_descriptor) == (ssize_t)size);
}

static size_t pack_ping(uint8_t *frame, uint64_t id, bool has_fd) {
    Wire__Empty empty = WIRE__EMPTY__INIT;
    Wire__Message ping = WIRE_MESSAGE(PING, ping, id, &empty);
    ping.has_fd = has_fd;
    wire_frame_pack(&ping, frame);
    return wire_frame_size(&ping);
}

/* The file's size is the message's id, so that a mix-up shows. */
static int file_for(uint64_t id) {
    const int file = memfd_create("wire", MFD_CLOEXEC);
    REQUIRE(ftruncate(file, (off_t)id) == 0);
    return file;
}

static void the_length_comes_first_and_is_little_endian(void) {
    uint8_t frame[32];
    REQUIRE(pack_ping(frame, 1, false) == 9);
    CU_ASSERT(memcmp(frame, "\x05\0\0\0\x08\x01\x9a\x01\0", 9) == 0);
}

static void messages_and_descriptors_survive_any_cutting(void) {
    uint64_t state = test_seed(), received = 0;
    start();
    for (uint64_t id = 1; id <= 2000; id++) {
        uint8_t frame[32];
        const int file = id % 3 ? file_for(id) : -1;
        const size_t size = pack_ping(frame, id, file >= 0);
        for (size_t sent = 0, piece; sent < size; sent += piece) {
            piece = min_u64(size - sent, 1 + test_random(&state, 12));
            put(frame + sent, piece, sent ? -1 : file);
            if (id % 10 && test_random(&state, 4))
                continue;
            while (receive() == 0) {
                REQUIRE(message->id == ++received && (descriptor >= 0) == (received % 3 != 0));
                if (descriptor < 0)
                    continue;
                REQUIRE(lseek(descriptor, 0, SEEK_END) == (off_t)received);
                REQUIRE(fcntl(descriptor, F_GETFD) == FD_CLOEXEC);
                close(descriptor);
            }
        }
        if (file >= 0)
            close(file);
    }
    CHECK_EQ(received, 2000);
}

static void a_message_may_fill_the_limit_but_not_pass_it(void) {
    static char name[20000];
    memset(name, 'x', sizeof name - 1);
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.name = name;
    const Wire__Message *big = &WIRE_MESSAGE(HELLO, hello, 0, &hello);
    start();
    reader.bytes_max = wire__message__get_packed_size(big);
    CHECK_EQ(wire_send(far, big), 0);
    REQUIRE(receive() == 0);
    CU_ASSERT_STRING_EQUAL(message->hello->name, name);
    reader.bytes_max--;
    CHECK_EQ(wire_send(far, big), 0);
    CHECK_EQ(receive(), -EMSGSIZE);
}

static void a_huge_length_is_refused_before_its_body(void) {
    start();
    put("\xff\xff\xff\xff", 4, -1);
    CHECK_EQ(receive(), -EMSGSIZE);
}

static void a_malformed_body_is_refused(void) {
    start();
    put("\x02\0\0\0\x08\x80", 6, -1);
    CHECK_EQ(receive(), -EBADMSG);
}

static void an_unknown_body_keeps_its_id(void) {
    start();
    put("\x05\0\0\0\x08\x07\xfa\x07\0", 9, -1);
    REQUIRE(receive() == 0);
    CU_ASSERT(message->id == 7 && message->body_case == WIRE__MESSAGE__BODY__NOT_SET);
}

static void silence_and_the_end_are_told_apart(void) {
    start();
    put("\x05\0\0\0\x08", 5, -1);
    CHECK_EQ(receive(), -ETIMEDOUT);
    shutdown(far, SHUT_RDWR);
    CHECK_EQ(receive(), -ECONNRESET);
    CHECK_EQ(wire_write(near, (const uint8_t *)"x", 1, -1), -EPIPE); /* and no SIGPIPE */
}

static void unannounced_descriptors_are_refused_and_closed(void) {
    start();
    int ends[2];
    REQUIRE(pipe2(ends, O_NONBLOCK) == 0);
    uint8_t frame[32];
    for (int i = 0; i < 3; i++) {
        put(frame, pack_ping(frame, 1, false), ends[1]);
        CHECK_EQ(receive(), i < 2 ? 0 : -EBADMSG);
    }
    close(ends[1]);
    wire_reader_clear(&reader);
    CHECK_EQ(read(ends[0], frame, 1), 0); /* no copy of the other end is left */
    close(ends[0]);
}

static void with_no_descriptor_to_spare_the_message_still_arrives(void) {
    start();
    uint8_t frame[32];
    put(frame, pack_ping(frame, 1, true), far);
    struct rlimit limit;
    REQUIRE(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    REQUIRE(setrlimit(RLIMIT_NOFILE, &(struct rlimit){1, limit.rlim_max}) == 0);
    const int r = wire_read(&reader, near);
    setrlimit(RLIMIT_NOFILE, &limit);
    CU_ASSERT(r == 0 && receive() == 0 && descriptor == -1);
}

static const struct test tests[] = {
    TEST(the_length_comes_first_and_is_little_endian),
    TEST(messages_and_descriptors_survive_any_cutting),
    TEST(a_message_may_fill_the_limit_but_not_pass_it),
    TEST(a_huge_length_is_refused_before_its_body),
    TEST(a_malformed_body_is_refused),
    TEST(an_unknown_body_keeps_its_id),
    TEST(silence_and_the_end_are_told_apart),
    TEST(unannounced_descriptors_are_refused_and_closed),
    TEST(with_no_descriptor_to_spare_the_message_still_arrives),
};
TESTS_MAIN("wire", tests)
