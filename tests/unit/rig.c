#include "tests/unit/rig.h"

#include <stdlib.h>
#include <string.h>

#include "common/log.h"

#define CALL_ID_FIRST ((uint64_t)1 << 40)

struct rig rig;

static struct device devices[] = {
    {.kind = WIRE__KIND__KIND_CUDA,
     .name = "cuda:0",
     .product = "Paper GPU",
     .uuid = {0xab},
     .total_bytes = GPU_MIB * MIB,
     .transports = IPC | VMM | LOCAL,
     .node_count = 1,
     .nodes = {{"/dev/nvidia0", {.device = 1}}},
     .transport_note = ""},
    {.kind = WIRE__KIND__KIND_HOST,
     .name = "host",
     .total_bytes = 4 * GIB,
     .transports = MEMFD | LOCAL,
     .transport_note = ""},
};

/* ---- The broker's host ---- */

static Wire__Message *copy_of(const Wire__Message *message) {
    static uint8_t bytes[1 << 20];
    REQUIRE(wire__message__get_packed_size(message) <= sizeof bytes);
    return wire__message__unpack(NULL, wire__message__pack(message, bytes), bytes);
}

static void answer_call(const Wire__Message *message, int descriptor) {
    struct call *call = &rig.calls[message->id - CALL_ID_FIRST];
    REQUIRE(!call->answer);
    call->answer = copy_of(message);
    call->descriptor = descriptor;
    if (message->body_case == WIRE__MESSAGE__BODY_REFUSE) {
        call->error = message->refuse->error;
        error_set(&rig.report, 0, "%s", message->refuse->report);
    }
}

static void on_send(void *session, const Wire__Message *message, int descriptor) {
    if (message->id >= CALL_ID_FIRST) {
        answer_call(message, descriptor);
        return;
    }
    if (message->body_case == WIRE__MESSAGE__BODY_STATS) {
        wire_message_free(rig.stats);
        rig.stats = copy_of(message);
        return;
    }
    rig.sent++;
    if (message->body_case == WIRE__MESSAGE__BODY_REFUSE) {
        rig.refusal = message->refuse->error;
        error_set(&rig.report, 0, "%s", message->refuse->report);
    } else if (message->body_case == WIRE__MESSAGE__BODY_TRIMMED) {
        rig.trimmed = *message->trimmed;
        rig.trims++;
    }
    if (session != &rig.control)
        peer_deliver(session, message, descriptor);
}

static void on_submit(void *context, unsigned memory, struct work_item *job) {
    (void)context;
    list_append(&rig.jobs[memory], &job->link);
}

static void on_forget(void *process) {
    if (process)
        ((struct peer *)process)->client = NULL;
}

static void forget_record(void) {
    if (rig.kept)
        state__buffer__free_unpacked(rig.kept, NULL);
    rig.kept = NULL;
}

static int on_keep(void *context, const State__Buffer *record, int descriptor,
                   struct error *error) {
    (void)context, (void)descriptor, (void)error;
    uint8_t bytes[8192];
    forget_record();
    rig.kept = state__buffer__unpack(NULL, state__buffer__pack(record, bytes), bytes);
    return 0;
}

static void on_discard(void *context, uint64_t id) {
    (void)context;
    if (rig.kept && rig.kept->id == id)
        forget_record();
}

struct client *rig_add_client(uint32_t pid, struct who who, const char *name, void *process) {
    struct identity *identity =
        identity_new(who.uid, who.uid, &who.group, who.group != 0, who.cgroup ? who.cgroup : "/");
    REQUIRE(identity);
    identity->pid = pid;
    identity->pid_namespace = who.pid_namespace;
    identity->jobs[0] = who.outer_job;
    identity->jobs[1] = who.job;
    identity->is_like_daemon = who.uid == 0 && who.pid_namespace == NAMESPACE_OURS;
    identity->is_superuser = identity->is_admin = identity->is_like_daemon;
    if (who.uid == 0 && !identity->is_superuser)
        identity->principal = PRINCIPAL_SQUASHED_ROOT;
    struct client *client = broker_add_client(rig.broker, identity, name, process);
    identity_drop(identity);
    REQUIRE(client);
    return client;
}

void rig_stop(void) {
    struct broker *broker = rig.broker;
    rig.broker = NULL;
    if (broker)
        broker_free(broker);
    wire_message_free(rig.stats);
    rig.stats = NULL;
    forget_record();
    while (rig.call_count > 0)
        wire_message_free(rig.calls[--rig.call_count].answer);
}

static struct broker *new_broker(const struct broker_host *host, const char *options) {
    struct options settings[MEMORIES];
    struct error error;
    for (unsigned i = 0; i < MEMORIES; i++) {
        options_init(&settings[i]);
        REQUIRE(!options_parse(&settings[i], SCOPE_MEMORY,
                               "capacity=100MiB,headroom=0,context_idle_ms=never", &error));
        REQUIRE(!options_parse(&settings[i], SCOPE_MEMORY, options, &error));
    }
    struct broker *broker =
        broker_new(host, RIG_INSTANCE, devices, settings, MEMORIES, "", rig.now_ms);
    REQUIRE(broker);
    return broker;
}

struct broker *rig_model(const char *options) {
    return new_broker(&(struct broker_host){0}, options);
}

void rig_start(const char *options) {
    rig_start_on((struct gpu_traits){0}, options);
}

void rig_start_on(struct gpu_traits traits, const char *options) {
    static const struct broker_host host = {.pid = 99,
                                            .send = on_send,
                                            .submit = on_submit,
                                            .forget = on_forget,
                                            .keep = on_keep,
                                            .discard = on_discard,
                                            .user_segments_max = USER_SEGMENTS_MAX};
    log_setup("rig", LOG_LEVEL_ERROR);
    rig_stop();
    memset(&rig, 0, sizeof rig);
    devices[GPU].lists_processes = traits.lists_processes;
    devices[GPU].is_host_node = traits.is_host_node;
    devices[GPU].is_integrated = traits.is_integrated;
    rig.now_ms = 1000000;
    for (unsigned i = 0; i < MEMORIES; i++)
        list_init(&rig.jobs[i]);
    rig.broker = new_broker(&host, options);
    rig.control = rig_operator((struct who){0});
}

/* ---- The driver ---- */

uint64_t rig_driver_bytes(unsigned memory) {
    uint64_t bytes = 0;
    for (const struct chunk *c = rig.chunks; c < rig.chunks + CHUNKS_MAX; c++)
        bytes += c->exists && c->memory == memory ? c->size : 0;
    return bytes;
}

unsigned rig_event_count(void) {
    unsigned count = 0;
    for (size_t i = 0; i < CHUNKS_MAX; i++)
        count += rig.events[i].exists;
    return count;
}

static uint64_t free_bytes(unsigned memory) {
    return memory == GPU ? excess(GPU_MIB * MIB, rig.outsiders + rig_driver_bytes(GPU))
                         : FREE_BYTES_UNKNOWN;
}

/* A handle's first byte, or a descriptor, is a position in the driver's table. */
static int allocate(unsigned memory, struct work_item *job) {
    if (rig.allocation_error || job->size > free_bytes(memory))
        return rig.allocation_error ? rig.allocation_error : -ENOMEM;
    uint8_t i = 0;
    while (i < CHUNKS_MAX && rig.chunks[i].exists)
        i++;
    REQUIRE(i < CHUNKS_MAX);
    rig.chunks[i] = (struct chunk){
        .exists = true, .memory = memory, .size = job->size, .is_zeroed = job->must_zero};
    if (job->resource->original) {
        rig.chunks[i].original = &rig.chunks[job->resource->original->descriptor];
        REQUIRE(rig.chunks[i].original != &rig.chunks[i] && rig.chunks[i].original->exists &&
                rig.chunks[i].original->size == job->size);
    }
    job->resource->object = &rig.chunks[i];
    job->resource->handle[0] = i;
    job->resource->descriptor = job->resource->transport == IPC ? -1 : i;
    rig.allocations++;
    REQUIRE(rig_driver_bytes(memory) <= broker_capacity(rig.broker, memory));
    return 0;
}

static int free_chunk(struct chunk *chunk) {
    REQUIRE(chunk->exists && !chunk->user && (!chunk->kernel || !chunk->kernel->alive));
    for (struct peer *peer = rig.peers; peer < rig.peers + PEERS_MAX; peer++)
        REQUIRE(peer_view(peer, chunk)->use == CLOSED);
    *chunk = (struct chunk){0};
    rig.frees++;
    return 0;
}

static int create_event(struct resource *resource) {
    if (rig.event_error)
        return rig.event_error;
    uint8_t i = 0;
    while (i < CHUNKS_MAX && rig.events[i].exists)
        i++;
    REQUIRE(i < CHUNKS_MAX);
    rig.events[i] = (struct event){.exists = true};
    resource->object = &rig.events[i];
    resource->handle[0] = i;
    return 0;
}

static int query_event(const struct event *event) {
    REQUIRE(event->exists);
    rig.queries++;
    for (const struct chunk *c = rig.chunks; c < rig.chunks + CHUNKS_MAX; c++)
        if (c->event == event && c->kernel && c->kernel->alive)
            return -EAGAIN;
    return rig.event_error;
}

static int destroy_event(struct event *event) {
    REQUIRE(event->exists && (!event->owner || !event->owner->alive));
    event->exists = false;
    return 0;
}

static int call_driver(unsigned memory, struct work_item *job) {
    switch (job->kind) {
    case WORK_ALLOCATE:
        return allocate(memory, job);
    case WORK_FREE:
        return free_chunk(job->resource->descriptor < 0 ? job->resource->object
                                                        : &rig.chunks[job->resource->descriptor]);
    case WORK_CREATE_EVENT:
        return create_event(job->resource);
    case WORK_QUERY_EVENT:
        return query_event(job->resource->object);
    case WORK_DESTROY_EVENT:
        return destroy_event(job->resource->object);
    case WORK_DROP_CONTEXT:
        REQUIRE(rig_event_count() == 0);
        rig.context_drops++;
        break;
    case WORK_LIST_PROCESSES:
        job->processes->count = rig.outsiders > 0;
        job->processes->entries[0] =
            (struct device_process){OUTSIDER_PID, OUTSIDER_UID, rig.outsiders, "stranger"};
        break;
    case WORK_MEASURE:
        break;
    }
    return 0;
}

bool rig_run_job(unsigned memory) {
    struct work_item *job =
        rig.driver_stalled ? NULL : LIST_POP(&rig.jobs[memory], struct work_item, link);
    if (!job)
        return false;
    job->result = call_driver(memory, job);
    job->reason = job->result == -ENOMEM ? "the paper GPU is full" : "the paper GPU is torn";
    job->free_bytes = free_bytes(memory);
    broker_work_done(rig.broker, memory, job);
    return true;
}

/* ---- The clock ---- */

void rig_advance(void) {
    rig.wake_ms = broker_advance(rig.broker);
    REQUIRE(rig.wake_ms > rig.now_ms);
    broker_check(rig.broker);
    for (const struct peer *peer = rig.peers; peer < rig.peers + PEERS_MAX; peer++)
        for (const struct ask *ask = peer->asks; ask < peer->asks + ASKS_MAX; ask++)
            if (ask->open)
                REQUIRE(rig.wake_ms <= ask->deadline_ms);
}

void rig_settle(void) {
    bool busy = true;
    for (int turns = 0; busy; turns++) {
        REQUIRE(turns < 10000); /* or the broker spins */
        rig_advance();
        busy = rig_run_job(GPU) || rig_run_job(HOST);
        for (struct peer *peer = rig.peers; peer < rig.peers + PEERS_MAX; peer++)
            busy |= peer_read(peer);
    }
}

void rig_pass(uint64_t duration_ms) {
    const uint64_t end_ms = rig.now_ms + duration_ms;
    for (rig_settle(); rig.wake_ms <= end_ms; rig_settle())
        broker_set_time(rig.broker, rig.now_ms = rig.wake_ms);
    broker_set_time(rig.broker, rig.now_ms = end_ms);
}

/* ---- The operator ---- */

struct client *rig_operator(struct who who) {
    struct client *client = rig_add_client(1, who, "operator", NULL);
    broker_begin_session(client, &rig.control, NULL, -1);
    if (!who.lacks_gpu)
        rig_show_gpu(client);
    return client;
}

void rig_show_gpu(struct client *client) {
    struct error error;
    REQUIRE(broker_show_node(client, GPU, &devices[GPU].nodes[0].file, &error) == 0);
}

struct call *rig_call(struct client *client, Wire__Message message) {
    REQUIRE(rig.call_count < CALLS_MAX);
    struct call *call = &rig.calls[rig.call_count];
    call->id = message.id = CALL_ID_FIRST + rig.call_count++;
    struct error error;
    if (broker_receive(client, &message, &error) < 0)
        test_abandon(error.text, __FILE__, __LINE__);
    rig_settle();
    return call;
}

const Wire__Stats *rig_stats(void) {
    Wire__Empty empty = WIRE__EMPTY__INIT;
    struct error error;
    REQUIRE(!broker_receive(rig.control, &WIRE_MESSAGE(GET_STATS, get_stats, 1, &empty), &error));
    return rig.stats->stats;
}

void rig_trim(const char *memory, bool cache_only) {
    Wire__Trim trim = WIRE__TRIM__INIT;
    trim.memory = (char *)memory;
    trim.cache_only = cache_only;
    struct error error;
    REQUIRE(!broker_receive(rig.control, &WIRE_MESSAGE(TRIM, trim, 2, &trim), &error));
}
