/* The frame decoder with the broker behind it. An input is a script: each step is a byte that names
 * a peer and an action, and then what the action reads. Whatever the peers send, the books must
 * balance, and all memory must come back once they are gone. */
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/log.h"
#include "daemon/broker/broker.h"
#include "tests/fuzz/compose.h"
#include "tests/fuzz/devices.h"

enum { PEERS = 8, INSTANCE = 1000, SEGMENTS_MAX = 6 };

static const struct person {
    uint32_t uid, group;
    const char *cgroup;
    uint64_t jobs[2];
    bool is_control;
} people[PEERS] = {
    {0, 0, "/", {0}, false},   {0, 1, "/a", {1}, false}, {1, 2, "/a/b", {1, 2}, false},
    {2, 1, "", {0}, false},    {0, 0, "/", {0}, true},   {1, 2, "/a/b", {0}, true},
    {1, 2, "/a/b", {1}, true}, {1, 3, "/a", {2}, false},
};

struct peer {
    struct client *client;
    bool is_connected;
    struct wire_reader reader;
    struct hints hints;
};

static struct {
    struct broker *broker;
    struct peer peers[PEERS];
    struct list jobs[MEMORIES];
    uint64_t now_ms, wake_ms;
    long resources, stored;
} node;
static struct page pages[PEERS];
static int sockets[2] = {-1, -1};

/* ---- The broker's host ---- */

static void on_send(void *session, const Wire__Message *message, int descriptor) {
    static uint8_t frame[1 << 20];
    struct peer *peer = session;
    EXPECT(peer->is_connected && message->has_fd == (descriptor >= 0));
    EXPECT(wire_frame_size(message) <= sizeof frame);
    wire_frame_pack(message, frame); /* which reads all that the message points to */
    if (message->body_case == WIRE__MESSAGE__BODY_GRANT)
        recent_add(&peer->hints.segments, message->grant->segment);
    else if (message->body_case == WIRE__MESSAGE__BODY_BUFFER)
        recent_add(&peer->hints.buffers, message->buffer->id);
    else if (message->body_case == WIRE__MESSAGE__BODY_RECLAIM)
        recent_add(&peer->hints.reclaims, message->id);
    else if (message->body_case == WIRE__MESSAGE__BODY_SURVEY)
        recent_add(&peer->hints.surveys, message->id);
    else if (message->body_case == WIRE__MESSAGE__BODY_SHRINK)
        recent_add(&peer->hints.shrinks, message->id);
}

static void on_submit(void *context, unsigned memory, struct work_item *job) {
    (void)context;
    list_append(&node.jobs[memory], &job->link);
}

static void on_forget(void *process) {
    ((struct peer *)process)->client = NULL;
}

static int on_keep(void *context, const State__Buffer *record, int descriptor,
                   struct error *error) {
    (void)context, (void)error;
    EXPECT(descriptor >= 0 && state__buffer__get_packed_size(record) > 0);
    node.stored++;
    return 0;
}

static void on_discard(void *context, uint64_t id) {
    (void)context, (void)id;
    EXPECT(node.stored-- > 0);
}

static bool finish_job(unsigned memory, int failure) {
    struct work_item *job = LIST_POP(&node.jobs[memory], struct work_item, link);
    if (!job)
        return false;
    const bool makes = job->kind == WORK_ALLOCATE || job->kind == WORK_CREATE_EVENT;
    job->result = makes || job->kind == WORK_QUERY_EVENT ? failure : 0;
    job->reason = "the paper GPU says no";
    job->free_bytes = failure ? 4 * MIB : 64 * MIB;
    node.resources +=
        makes ? !failure : -(job->kind == WORK_FREE || job->kind == WORK_DESTROY_EVENT);
    if (job->kind == WORK_ALLOCATE && job->resource->transport != WIRE__TRANSPORT__TRANSPORT_IPC)
        job->resource->descriptor = failure ? -1 : 1;
    broker_work_done(node.broker, memory, job);
    return true;
}

static void advance(void) {
    node.wake_ms = broker_advance(node.broker);
    EXPECT(node.wake_ms > node.now_ms);
    broker_check(node.broker);
}

static void finish_jobs(int failure) {
    for (unsigned memory = 0; memory < MEMORIES; memory++)
        while (finish_job(memory, failure))
            broker_check(node.broker);
}

/* ---- Peers ---- */

static void disconnect(struct peer *peer) {
    if (peer->is_connected)
        broker_end_session(peer->client);
    if (peer->is_connected && people[peer - node.peers].is_control)
        broker_bury(peer->client);
    peer->is_connected = false;
    wire_reader_clear(&peer->reader);
}

static void bury(struct peer *peer) {
    disconnect(peer);
    if (peer->client)
        broker_bury(peer->client);
}

static void add_client(struct peer *peer) {
    const size_t index = (size_t)(peer - node.peers);
    const struct person *person = &people[index];
    struct identity *identity =
        identity_new(person->uid, person->uid, &person->group, 1, person->cgroup);
    EXPECT(identity);
    identity->pid = (uint32_t)index;
    identity->is_like_daemon = identity->is_superuser = identity->is_admin = person->uid == 0;
    memcpy(identity->jobs, person->jobs, sizeof person->jobs);
    peer->client = broker_add_client(node.broker, identity, "peer\n", peer);
    identity_drop(identity);
    EXPECT(peer->client);
    memset(&pages[index], 0, offsetof(struct page, counters[1]));
    pages[index].life.__data.__lock = 1;
}

static void connect_peer(struct peer *peer, bool has_nothing_kept) {
    const size_t index = (size_t)(peer - node.peers);
    if (!peer->client)
        add_client(peer);
    peer->is_connected = true;
    peer->reader.bytes_max = WIRE_REQUEST_BYTES_MAX;
    peer->hints.instance = INSTANCE;
    broker_begin_session(peer->client, peer, people[index].is_control ? NULL : &pages[index], -1);
    Wire__Kept kept = WIRE__KEPT__INIT;
    struct error error;
    for (unsigned memory = 0; memory < MEMORIES && index != PEERS - 1; memory++)
        EXPECT(broker_show_node(peer->client, memory, &devices[memory].nodes[0].file, &error) == 0);
    if (has_nothing_kept && !people[index].is_control)
        EXPECT(broker_receive(peer->client, &WIRE_MESSAGE(KEPT, kept, 0, &kept), &error) == 0);
}

static void send_bytes(struct peer *peer, const uint8_t *bytes, size_t size) {
    if (size == 0)
        return;
    if (!peer->is_connected)
        connect_peer(peer, true);
    EXPECT(wire_write(sockets[0], bytes, size, -1) == (ssize_t)size);
    int r = wire_read(&peer->reader, sockets[1]), descriptor;
    EXPECT(r == 0);
    for (Wire__Message *message;
         r == 0 && !(r = wire_next(&peer->reader, &message, &descriptor));) {
        struct error error;
        error.text[0] = '\0';
        r = broker_receive(peer->client, message, &error);
        EXPECT(r == 0 || (r != -EAGAIN && error.text[0]));
        wire_message_free(message);
        broker_check(node.broker);
    }
    if (r != -EAGAIN)
        disconnect(peer);
}

static void write_page(struct page *page, unsigned choice) {
    page->life.__data.__lock = choice == 255 ? FUTEX_OWNER_DIED : 1;
    page->counters_used = choice == 254 ? UINT32_MAX : 1;
    page->counters[0].memory = 1 + choice % MEMORIES;
    page->counters[0].busy = page->counters[0].live = page->counters[0].requested =
        choice & 128 ? UINT64_MAX : choice / MEMORIES * SEGMENT_UNIT;
}

/* ---- The script ---- */

static void step(struct input *input) {
    static const int failures[] = {-ENOMEM, -EAGAIN, -EIO};
    const unsigned choice = input_byte(input);
    struct peer *peer = &node.peers[choice % PEERS];
    struct frame frame;
    switch (choice / PEERS % 16) {
    case 0:
        frame.size = input_byte(input);
        for (size_t i = 0; i < frame.size; i++)
            frame.bytes[i] = (uint8_t)input_byte(input);
        send_bytes(peer, frame.bytes, frame.size);
        break;
    case 1:
        disconnect(peer);
        connect_peer(peer, false);
        break;
    case 2:
        (input_byte(input) % 2 ? bury : disconnect)(peer);
        break;
    case 3:
        write_page(&pages[choice % PEERS], input_byte(input));
        break;
    case 4:
        finish_job(choice % MEMORIES, failures[input_byte(input) % LENGTH(failures)]);
        break;
    case 5:
    case 6:
        finish_jobs(0);
        break;
    case 7:
        broker_set_time(node.broker, node.now_ms += 1ULL << 2 * (choice % PEERS));
        break;
    default:
        compose_frame(&frame, input, &peer->hints);
        send_bytes(peer, frame.bytes, frame.size);
    }
    if (choice < 128) /* the daemon often takes in several events before it decides */
        advance();
}

static void start(void) {
    static const struct broker_host host = {.pid = 1,
                                            .send = on_send,
                                            .submit = on_submit,
                                            .forget = on_forget,
                                            .keep = on_keep,
                                            .discard = on_discard,
                                            .user_segments_max = SEGMENTS_MAX};
    static struct options options[MEMORIES];
    if (sockets[0] < 0) {
        EXPECT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) == 0);
        log_setup("fuzz", LOG_LEVEL_ERROR);
        for (unsigned i = 0; i < MEMORIES; i++)
            options_init(&options[i]);
    }
    memset(&node, 0, sizeof node);
    for (unsigned i = 0; i < MEMORIES; i++)
        list_init(&node.jobs[i]);
    node.now_ms = 1000;
    node.broker = broker_new(&host, INSTANCE, devices, options, MEMORIES, "", node.now_ms);
    EXPECT(node.broker);
}

static void finish(void) {
    for (unsigned i = 0; i < PEERS; i++)
        bury(&node.peers[i]);
    for (unsigned day = 0; day < 3; day++) {
        broker_set_time(node.broker, node.now_ms += 86400000);
        advance();
        finish_jobs(0);
    }
    EXPECT(node.resources == node.stored);
    broker_free(node.broker);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    start();
    for (struct input input = {data, data + size}; input.next < input.end;)
        step(&input);
    finish();
    return 0;
}
