/* What processes do beside allocating: named buffers, limits, jobs, trims and giving up. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "tests/simulation/world.h"

/* ---- Buffers ---- */

static Wire__BufferName any_name(void) {
    static const char *const names[] = {"a", "b"};
    Wire__BufferName name = WIRE__BUFFER_NAME__INIT;
    name.memory = below(3) ? 0 : (uint32_t)below(MEMORIES);
    name.name = (char *)ANY_OF(names);
    name.has_owner = below(4) == 0;
    name.owner = (uint32_t)below(3);
    return name;
}

static void open_buffer(struct process *process) {
    static const uint32_t modes[] = {0, 0660, 0666}; /* with which no reader gets a copy */
    static const uint64_t waits_ms[] = {0, 0, 30, 400};
    Wire__BufferName name = any_name();
    Wire__OpenBuffer body = WIRE__OPEN_BUFFER__INIT;
    body.name = &name;
    body.intent = below(2) ? WIRE__INTENT__INTENT_ACQUIRE : (Wire__Intent)below(2);
    body.wait_ms = body.intent == WIRE__INTENT__INTENT_ACQUIRE ? any_wait_ms() : ANY_OF(waits_ms);
    body.mode = ANY_OF(modes);
    body.ttl_ms = below(3) ? 0 : 1 + below(3000);
    body.evictable = below(2) == 0;
    process_ask(process, &WIRE_MESSAGE(OPEN_BUFFER, open_buffer, 0, &body), name.memory);
}

static void remove_buffer(struct process *process) {
    Wire__BufferName name = any_name();
    process_ask(process, &WIRE_MESSAGE(REMOVE_BUFFER, remove_buffer, 0, &name), name.memory);
}

static void say_closed(struct process *process, uint64_t id) {
    Wire__CloseBuffer body = WIRE__CLOSE_BUFFER__INIT;
    body.id = id;
    process_send(process, &WIRE_MESSAGE(CLOSE_BUFFER, close_buffer, 0, &body));
}

static void write_draft(struct process *process, struct opened *draft) {
    Wire__SizeBuffer size = WIRE__SIZE_BUFFER__INIT;
    Wire__PublishBuffer publish = WIRE__PUBLISH_BUFFER__INIT;
    size.id = publish.id = draft->id;
    size.size = 1 + below(below(4) ? 8 * MIB : 60 * MIB);
    size.wait_ms = any_wait_ms();
    if (draft->chunk) {
        draft->chunk->is_filled = true;
        process_ask(process, &WIRE_MESSAGE(PUBLISH_BUFFER, publish_buffer, 0, &publish),
                    draft->memory);
    } else if (!process_wishes(process, WIRE__MESSAGE__BODY_SIZE_BUFFER)) {
        process_ask(process, &WIRE_MESSAGE(SIZE_BUFFER, size_buffer, 0, &size), draft->memory);
    }
}

void task_use_buffers(struct process *process) {
    struct opened *opened = &process->opened[below(2) ? 0 : below(OPENED_MAX)];
    Wire__Empty empty = WIRE__EMPTY__INIT;
    if (below(20) == 0) {
        remove_buffer(process);
    } else if (below(20) == 0) {
        process_ask(process, &WIRE_MESSAGE(GET_BUFFERS, get_buffers, 0, &empty), 0);
    } else if (!opened->id) {
        if (below(3) == 0 && !process_wishes(process, WIRE__MESSAGE__BODY_OPEN_BUFFER))
            open_buffer(process);
    } else if (opened->is_draft && below(12)) {
        write_draft(process, opened);
    } else if (!process_wishes(process, WIRE__MESSAGE__BODY_OPEN_BUFFER) &&
               !process_wishes(process, WIRE__MESSAGE__BODY_SIZE_BUFFER) &&
               !process_wishes(process, WIRE__MESSAGE__BODY_PUBLISH_BUFFER)) {
        say_closed(process, opened->id);
        chunk_drop(opened->chunk);
        *opened = (struct opened){0};
    }
}

static struct opened *find_opened(struct process *process, uint64_t id) {
    for (struct opened *opened = process->opened; opened < process->opened + OPENED_MAX; opened++)
        if (opened->id == id)
            return opened;
    return NULL;
}

void task_take_buffer(struct process *process, const Wire__Buffer *buffer, struct chunk *chunk) {
    struct opened *opened = find_opened(process, buffer->id);
    if (!opened && !(opened = find_opened(process, 0))) {
        say_closed(process, buffer->id);
        return;
    }
    opened->id = buffer->id;
    opened->memory = buffer->memory_index;
    opened->is_draft = !buffer->published;
    EXPECT(!chunk || !opened->chunk || chunk == opened->chunk);
    if (chunk && !opened->chunk) {
        opened->chunk = chunk;
        chunk->references++;
    }
}

/* ---- Operators ---- */

struct amount {
    char text[24];
};

static struct amount amount_of(uint64_t bytes) {
    struct amount amount = {"none"};
    if (bytes)
        snprintf(amount.text, sizeof amount.text, "%" PRIu64, bytes);
    return amount;
}

static uint64_t any_amount(unsigned units) {
    return below(2) ? 0 : below(units) * SEGMENT_UNIT;
}

/* As the process, or with NULL in the model. */
static void set_limit(struct process *process, struct broker *model) {
    static const char *const paths[] = {"/a/b", "a/"};
    const unsigned subject = CLIENT_0 + (unsigned)below(SUBJECTS - CLIENT_0);
    const bool is_default = subject < CGROUP_INNER && below(8) == 0;
    struct error error;
    const struct process *client = subject < USER_0 ? world.places[subject - CLIENT_0] : NULL;
    char number[16] = "";
    if (!is_default)
        snprintf(number, sizeof number, "%u",
                 subject >= GROUP_0  ? subject
                 : subject >= USER_0 ? subject - USER_0
                 : client            ? client->pid
                                     : 0);
    struct amount limit = amount_of(any_amount(64)),
                  reserve = amount_of(below(2) ? 0 : any_amount(24));
    Wire__SetLimit body = WIRE__SET_LIMIT__INIT;
    body.kind = (char *)(subject < USER_0         ? "client"
                         : subject < CGROUP_INNER ? "user"
                         : subject < GROUP_0      ? "cgroup"
                                                  : "group");
    body.subject = subject == CGROUP_INNER || subject == CGROUP_OUTER
                       ? (char *)paths[subject - CGROUP_INNER]
                       : number;
    const unsigned memory = below(2) ? 0 : (unsigned)below(MEMORIES);
    body.memory = (char *)devices[memory].name;
    body.limit = limit.text;
    if (!is_default)
        body.reserve = reserve.text;
    if (process)
        process_ask(process, &WIRE_MESSAGE(SET_LIMIT, set_limit, 0, &body), memory);
    else if (broker_set_limit(model, &body, &error) == 0)
        ledger_note_rule(&body, false);
}

void task_configure(struct broker *model) {
    set_limit(NULL, model);
}

unsigned subject_named(const Wire__SetLimit *rule) {
    const unsigned number = (unsigned)strtoul(rule->subject, NULL, 10);
    if (strcmp(rule->kind, "cgroup") == 0)
        return rule->subject[0] == '/' ? CGROUP_INNER : CGROUP_OUTER;
    if (strcmp(rule->kind, "client") != 0)
        return strcmp(rule->kind, "user") == 0 ? USER_0 + number : number;
    FOR_EACH_PROCESS (process)
        if (process->pid == number)
            return CLIENT_0 + process->place;
    world_fail("a limit was set for a client that is not there", __FILE__, __LINE__);
}

static void start_job(struct process *process) {
    if (process->next_job_memory == HOST || process_wishes(process, WIRE__MESSAGE__BODY_START_JOB))
        return;
    const uint64_t bytes = below(4) ? below(32) * SEGMENT_UNIT : 0;
    struct amount reserve = amount_of(bytes),
                  limit = amount_of(below(2) ? 0 : bytes + any_amount(24));
    Wire__StartJob body = WIRE__START_JOB__INIT;
    body.job = process->place - WORKERS + 1;
    body.memory = process->next_job_memory++;
    body.limit = limit.text;
    body.reserve = reserve.text;
    body.wait_ms = any_wait_ms();
    process_ask(process, &WIRE_MESSAGE(START_JOB, start_job, 0, &body), body.memory);
}

static void trim(struct process *process) {
    Wire__Trim body = WIRE__TRIM__INIT;
    body.cache_only = below(2) == 0;
    process_ask(process, &WIRE_MESSAGE(TRIM, trim, 0, &body), 0);
}

void task_operate(struct process *process) {
    const uint64_t dice = below(40);
    if (dice == 0)
        trim(process);
    else if (dice < 4 && world.has_buffers && process->place == ADMIN)
        remove_buffer(process);
    else if (dice < 8 && world.has_rules && process->place == ADMIN)
        set_limit(process, NULL);
    else if (world.has_rules && process->place != ADMIN)
        start_job(process);
}

void task_cancel(struct process *process, Wire__Message__BodyCase kind) {
    Wire__Cancel body = WIRE__CANCEL__INIT;
    for (size_t i = 0; i < LENGTH(process->wishes); i++) {
        body.request = process->wishes[i].id;
        if (process->wishes[i].kind == kind)
            process_send(process, &WIRE_MESSAGE(CANCEL, cancel, 0, &body));
    }
}
