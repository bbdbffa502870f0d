/* The broker's host: its sessions, its sockets, its start and its end. */
#include <inttypes.h>
#include <stdlib.h>

#include "tests/simulation/world.h"

enum { GPU_TRANSPORTS = WIRE__TRANSPORT__TRANSPORT_IPC | WIRE__TRANSPORT__TRANSPORT_VMM };

/* NOLINTBEGIN(bugprone-macro-parentheses): a string that fills an array takes none */
#define DEVICE(KIND, name_, product_, number, transports_)                                         \
    {                                                                                              \
        .kind = WIRE__KIND__KIND_##KIND, .name = name_, .product = product_, .uuid = {number},     \
        .total_bytes = DEVICE_BYTES, .transport_note = "", .node_count = 1,                        \
        .nodes = {{"/dev/nvidia", {.device = (number)}}},                                          \
        .transports = (transports_) | WIRE__TRANSPORT__TRANSPORT_LOCAL                             \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

const struct device devices[MEMORIES] = {
    DEVICE(CUDA, "cuda:0", "Paper GPU", 1, GPU_TRANSPORTS),
    DEVICE(CUDA, "cuda:1", "Paper GPU", 2, GPU_TRANSPORTS),
    DEVICE(HOST, "host", "", 0, WIRE__TRANSPORT__TRANSPORT_MEMFD),
};

static struct client *auditor; /* a control session that is answered at once */

/* ---- Sockets ---- */

Wire__Message *message_copy(const Wire__Message *message) {
    static uint8_t bytes[WIRE_REQUEST_BYTES_MAX];
    EXPECT(wire__message__get_packed_size(message) <= sizeof bytes);
    return wire__message__unpack(NULL, wire__message__pack(message, bytes), bytes);
}

void letter_post(struct list *box, const Wire__Message *message, struct chunk *chunk) {
    struct letter *letter = world_new(sizeof *letter);
    letter->message = message ? message_copy(message) : NULL;
    if ((letter->chunk = chunk))
        chunk->references++;
    list_append(box, &letter->link);
}

void letter_free(struct letter *letter) {
    list_remove(&letter->link);
    wire_message_free(letter->message);
    chunk_drop(letter->chunk);
    free(letter);
}

static void lose_letters(struct list *box) {
    LIST_FOR_EACH (struct letter, letter, box, link)
        letter_free(letter);
}

void socket_break(struct process *process, bool loses_letters) {
    if (!process->is_socket_whole)
        return;
    process->is_socket_whole = false;
    if (loses_letters)
        lose_letters(below(2) ? &process->inbox : &process->outbox);
    letter_post(&process->inbox, NULL, NULL);
    letter_post(&process->outbox, NULL, NULL);
}

static void trace(const struct process *process, const char *verb, const Wire__Message *message) {
    if (world.is_tracing)
        printf(
            "step %" PRIu64 ", %" PRIu64 " ms: place %u %s %s %" PRIu64 " %s\n", world.step,
            world.now_ms, process->place, verb,
            protobuf_c_message_descriptor_get_field(&wire__message__descriptor, message->body_case)
                ->name,
            message->id,
            message->body_case == WIRE__MESSAGE__BODY_REFUSE ? message->refuse->report : "");
}

static void on_send(void *session, const Wire__Message *message, int descriptor) {
    if (session == &auditor) {
        if (message->body_case == WIRE__MESSAGE__BODY_STATS)
            ledger_compare(message->stats);
        return;
    }
    struct process *process = session;
    EXPECT(process->has_session);
    world.utterances++;
    trace(process, "is sent", message);
    struct chunk *chunk = chunk_in(message, descriptor);
    audit_answer(process, message, chunk);
    if (process->is_socket_whole)
        letter_post(&process->inbox, message, chunk);
}

/* ---- Sessions ---- */

static void on_forget(void *argument) {
    struct process *process = argument;
    if (!process)
        return;
    EXPECT(!world.broker || !process->is_alive || !is_worker(process));
    process->client = NULL;
    ledger_forget(process);
}

static struct client *add_client(const struct person *person, struct process *process) {
    uint32_t groups[SUBJECTS];
    size_t count = 0;
    for (uint32_t group = GROUP_0; group < SUBJECTS; group++)
        if (person->subjects & BIT(group))
            groups[count++] = group;
    struct identity *identity =
        identity_new(person->uid, person->uid, groups, count, person->cgroup);
    EXPECT(identity);
    identity->pid = process ? process->pid : 1;
    identity->pid_namespace = person->pid_namespace;
    identity->is_superuser = identity->is_admin = person->uid == 0;
    identity->is_like_daemon = person->uid == 0 && person->pid_namespace == 0;
    for (unsigned job = 0; job < JOBS; job++)
        identity->jobs[job] = person->subjects & BIT(job) ? job + 1 : 0;
    struct client *client = broker_add_client(world.broker, identity, "simulated", process);
    identity_drop(identity);
    EXPECT(client);
    return client;
}

void daemon_accept(struct process *process) {
    if (!process->client)
        process->client = add_client(process->person, process);
    process->has_session = process->is_socket_whole = world.has_news = true;
    ledger_begin_session(process);
    broker_begin_session(process->client, process, is_worker(process) ? &process->page : NULL, -1);
    struct error error;
    for (unsigned memory = 0; memory < MEMORIES; memory++)
        EXPECT(!broker_show_node(process->client, memory, &devices[memory].nodes[0].file, &error));
}

static void end_session(struct process *process) {
    process->has_session = false;
    audit_drop_asks(process);
    ledger_end_session(process);
    broker_end_session(process->client);
    if (!is_worker(process))
        broker_bury(process->client);
}

bool daemon_read(struct process *process) {
    struct letter *letter = LIST_FIRST(&process->outbox, struct letter, link);
    if (!letter)
        return false;
    world.has_news = true;
    Wire__Message *message = letter->message;
    if (message) {
        struct error error;
        trace(process, "says", message);
        ledger_note(process, message);
        audit_request(process, message);
        if (broker_receive(process->client, message, &error) < 0)
            world_fail(error.text, __FILE__, __LINE__);
    } else {
        end_session(process);
    }
    letter_free(letter);
    return true;
}

void daemon_bury(struct process *process) {
    while (daemon_read(process))
        continue;
    if (process->client)
        broker_bury(process->client);
    world.has_news = true;
}

/* ---- The daemon ---- */

void daemon_start(void) {
    static const struct broker_host host = {
        NULL, 1, on_send, driver_submit, on_forget, names_keep, names_discard, CLIENT_SEGMENTS_MAX};
    static const struct person root = {.cgroup = ""};
    world.instance = below(UINT64_MAX) + 1;
    world.broker =
        broker_new(&host, world.instance, devices, world.options, MEMORIES, "", world.now_ms);
    EXPECT(world.broker);
    world.has_news = true;
    ledger_reset();
    names_restore();
    auditor = add_client(&root, NULL);
    broker_begin_session(auditor, &auditor, NULL, -1);
}

void daemon_reload(void) {
    struct broker *model =
        broker_new(&(struct broker_host){0}, 0, devices, world.options, MEMORIES, "", 0);
    EXPECT(model);
    ledger_forget_settings();
    for (uint64_t rules = below(12); rules > 0; rules--)
        task_configure(model);
    EXPECT(broker_reconfigure(world.broker, model) == 0);
    broker_free(model);
    world.has_news = true;
    seen.reload++;
    seen.reload_below_use += world.daemon_bytes[0] > capacity_of(0);
}

void daemon_stop(void) {
    struct broker *broker = world.broker;
    world.broker = NULL;
    world.wake_ms = TIME_NEVER;
    FOR_EACH_PROCESS (process) {
        process->is_socket_whole = false;
        lose_letters(&process->inbox);
        lose_letters(&process->outbox);
        if (process->believes_connected)
            letter_post(&process->inbox, NULL, NULL);
        if (process->has_session) {
            audit_drop_asks(process);
            ledger_end_session(process);
        }
    }
    broker_free(broker);
    FOR_EACH_PROCESS (process)
        process->has_session = false;
    driver_lose_daemon();
}

void daemon_advance(void) {
    if (!world.broker)
        return;
    const bool is_early = !world.has_news && world.now_ms < world.wake_ms;
    const uint64_t utterances = world.utterances;
    world.wake_ms = broker_advance(world.broker);
    FOR_EACH_PROCESS (process)
        LIST_FOR_EACH (struct ask, ask, &process->asks, link)
            ask->has_had_turn = true;
    world.has_news = false;
    EXPECT(world.wake_ms > world.now_ms);
    /* Whatever it does before the time that it named, it would have done too late. */
    EXPECT(!is_early || world.utterances == utterances);
    seen.early_wake += is_early;
    audit_waiting();
    names_check_expiry();
}

void daemon_check(void) {
    if (!world.broker)
        return;
    Wire__Empty empty = WIRE__EMPTY__INIT;
    struct error error;
    broker_check(world.broker);
    EXPECT(broker_receive(auditor, &WIRE_MESSAGE(GET_STATS, get_stats, 1, &empty), &error) == 0);
}
