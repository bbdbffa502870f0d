/* The broker's host: its sessions, its start and its end. */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/broker/requests/stats.h"
#include "tests/simulation/world.h"

enum { GPU_TRANSPORTS = WIRE__TRANSPORT__TRANSPORT_IPC | WIRE__TRANSPORT__TRANSPORT_VMM };

/* NOLINTBEGIN(bugprone-macro-parentheses): a string that fills an array takes none */
#define DEVICE(KIND, name_, product_, number, transports_)                                         \
    {                                                                                              \
        .kind = WIRE__KIND__KIND_##KIND, .name = name_, .product = product_, .uuid = {number},     \
        .total_bytes = DEVICE_BYTES, .lists_processes = (number) == 1, .transport_note = "",       \
        .node_count = 1, .nodes = {{"/dev/nvidia" #number, {.device = (number)}}},                 \
        .transports = (transports_) | WIRE__TRANSPORT__TRANSPORT_LOCAL                             \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

const struct device devices[MEMORIES] = {
    DEVICE(CUDA, "cuda:0", "Paper GPU", 1, GPU_TRANSPORTS),
    DEVICE(CUDA, "cuda:1", "Paper GPU", 2, GPU_TRANSPORTS),
    DEVICE(HOST, "host", "", 0, WIRE__TRANSPORT__TRANSPORT_MEMFD),
    DEVICE(PINNED, "pinned", "", 0, WIRE__TRANSPORT__TRANSPORT_MEMFD),
};

static struct client *auditor; /* a control session that is answered at once */

/* ---- Messages ---- */

static void trace(const struct process *process, const char *verb, const Wire__Message *message) {
    world.digest =
        map_hash(world.digest ^ world.now_ms) + wire_frame_size(message) * PLACES + process->place;
    TRACE("place %u %s %s %" PRIu64 " %s", process->place, verb,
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
    struct chunk *chunk =
        message->body_case == WIRE__MESSAGE__BODY_WELCOME ? NULL : chunk_in(message, descriptor);
    audit_answer(process, message, chunk);
    if (message->body_case == WIRE__MESSAGE__BODY_CREDITS && !process->is_socket_whole)
        process->is_informed = false;
    socket_deliver(process, message, chunk);
}

/* ---- Sessions ---- */

static void on_forget(void *argument) {
    struct process *process = argument;
    if (!process)
        return;
    EXPECT(!world.broker || !process->is_alive || !is_worker(process));
    process->client = NULL;
    process->is_absent = !world.broker && is_worker(process);
    if (world.broker)
        ledger_forget(process);
}

static struct client *add_client(const struct person *person, struct process *process,
                                 const Wire__Hello *hello) {
    uint32_t groups[SUBJECTS];
    size_t count = 0;
    for (uint32_t group = GROUP_0; group < SUBJECTS; group++)
        if (person->subjects & BIT(group))
            groups[count++] = group;
    struct identity *identity =
        identity_new(person->uid, person->uid, groups, count, person->cgroup);
    EXPECT(identity);
    identity->start_time = identity->pid = process ? process->pid : 1;
    identity->token = hello->token;
    identity->is_returning = !hello->is_first;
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

void daemon_drop_page(struct process *process) {
    if (process->page) {
        munmap(process->page, sizeof *process->page);
        close(process->page_descriptor);
    }
    process->page = NULL;
}

static void make_page(struct process *process) {
    daemon_drop_page(process);
    const int descriptor = process->page_descriptor = memfd_create("page", 0);
    EXPECT(descriptor >= 0 && ftruncate(descriptor, sizeof *process->page) == 0);
    process->page = mmap(NULL, sizeof *process->page, PROT_READ, MAP_SHARED, descriptor, 0);
    EXPECT(process->page != MAP_FAILED);
}

static void show_node(struct process *process, uint32_t memory) {
    struct error error;
    EXPECT(memory < HOST &&
           broker_show_node(process->client, memory, &devices[memory].nodes[0].file, &error) == 0);
}

static void begin_session(struct process *process, const Wire__Hello *hello) {
    EXPECT(!process->has_session);
    if (!process->client)
        process->client = add_client(process->person, process, hello);
    process->has_session = true;
    process->is_absent = process->has_listed = false;
    if (is_worker(process))
        make_page(process);
    ledger_begin_session(process);
    broker_begin_session(process->client, process, process->page,
                         process->page ? process->page_descriptor : -1);
    for (unsigned memory = 0; memory < HOST && !is_worker(process); memory++)
        show_node(process, memory);
}

static void end_session(struct process *process) {
    process->has_session = false;
    audit_drop_asks(process);
    ledger_end_session(process);
    broker_end_session(process->client);
    if (!is_worker(process))
        broker_bury(process->client);
}

static void receive(struct process *process, const Wire__Message *message) {
    struct error error;
    trace(process, "says", message);
    if (message->body_case == WIRE__MESSAGE__BODY_HELLO) {
        begin_session(process, message->hello);
    } else if (message->body_case == WIRE__MESSAGE__BODY_SHOW_NODE) {
        EXPECT(message->has_fd);
        show_node(process, message->show_node->memory);
    } else {
        ledger_note(process, message);
        audit_request(process, message);
        if (broker_receive(process->client, message, &error) < 0)
            world_fail(error.text, __FILE__, __LINE__);
    }
}

bool daemon_read(struct process *process) {
    struct letter *letter = LIST_FIRST(&process->outbox, struct letter, link);
    if (!letter)
        return false;
    world.has_news = true;
    if (letter->message)
        receive(process, letter->message);
    else if (process->has_session)
        end_session(process);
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

static void read_settings(void) {
    struct error error;
    struct broker *model =
        broker_new(&(struct broker_host){0}, 0, devices, world.options, MEMORIES, "", 0);
    EXPECT(model);
    ledger_forget_settings();
    LIST_FOR_EACH (struct letter, line, &world.settings, link)
        if (broker_set_limit(model, line->message->set_limit, &error) == 0)
            ledger_note_rule(line->message->set_limit, false);
    EXPECT(broker_reconfigure(world.broker, model) == 0);
    broker_free(model);
    world.has_news = true;
}

void daemon_start(void) {
    static const struct broker_host host = {.pid = 1,
                                            .send = on_send,
                                            .submit = driver_submit,
                                            .forget = on_forget,
                                            .keep = names_keep,
                                            .discard = names_discard,
                                            .record = journals_record,
                                            .look_for = journals_look_for,
                                            .user_segments_max = CLIENT_SEGMENTS_MAX};
    static const struct person root = {.cgroup = ""};
    world.started_ms = world.instance ? world.now_ms : 0;
    world.instance = below(UINT64_MAX) + 1;
    world.first_serial = world.serial + 1;
    TRACE("the daemon starts");
    world.broker =
        broker_new(&host, world.instance, devices, world.options, MEMORIES, "", world.now_ms);
    EXPECT(world.broker);
    read_settings();
    names_restore();
    journals_replay();
    auditor = add_client(&root, NULL, &(Wire__Hello){.is_first = true});
    broker_begin_session(auditor, &auditor, NULL, -1);
}

void daemon_reload(void) {
    letters_lose(&world.settings);
    for (uint64_t rules = below(16); rules > 0; rules--)
        operator_configure();
    read_settings();
    holdings_note_new_rules();
    TRACE("the daemon reloads");
    seen.reload++;
    FOR_EACH_PROCESS (process)
        LIST_FOR_EACH (struct ask, ask, &process->asks, link)
            seen.pages_across_reload += asks_for_pages(ask);
    seen.reload_below_use += world.daemon_bytes[0] > capacity_of(0);
}

void daemon_stop(bool is_crash) {
    struct broker *broker = world.broker;
    TRACE("the daemon stops");
    if (!is_crash)
        broker_stop_recording(broker);
    world.broker = NULL;
    world.wake_ms = TIME_NEVER;
    FOR_EACH_PROCESS (process) {
        socket_break(process, below(2));
        letters_lose(&process->outbox);
        audit_drop_asks(process);
    }
    ledger_note_stop();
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
    FOR_EACH_PROCESS (process)
        LIST_FOR_EACH (struct ask, ask, &process->asks, link)
            if (!ask->has_had_turn || is_job(ask) || driver_allocating(ask->memory) == 0)
                ask->undecided_version = world.rules_version;
    turns_review();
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
    holdings_check();
    if (!world.broker)
        return;
    broker_check(world.broker);
    EXPECT(stats_send(auditor, 1) == 0); /* a request would wait for a measurement */
}
