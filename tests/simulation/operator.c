/* gpucachectl: limits, jobs, trims and the removal of buffers. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "tests/simulation/world.h"

/* ---- The session ---- */

static void greet(struct process *process) {
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.control = true;
    hello.is_first = true; /* it asks anew, for other terms */
    if (socket_connect(process))
        letter_post(&process->outbox, &WIRE_MESSAGE(HELLO, hello, 0, &hello), NULL);
    process->next_job_memory = process->open_requests = 0;
}

static void ask(struct process *process, Wire__Message *message) {
    message->id = ++world.serial;
    process->open_requests++;
    if (process->is_socket_whole)
        letter_post(&process->outbox, message, NULL);
}

bool operator_read(struct process *process) {
    struct letter *letter = LIST_FIRST(&process->inbox, struct letter, link);
    if (!letter || process->is_stopped)
        return false;
    if (letter->message) {
        process->open_requests -= letter->message->id != 0;
        letter_free(letter);
    } else {
        socket_close(process);
    }
    return true;
}

/* ---- Requests ---- */

static void remove_buffer(struct process *process) {
    Wire__BufferName name = WIRE__BUFFER_NAME__INIT;
    name.memory = below(3) ? 0 : (uint32_t)below(PINNED);
    name.name = (char *)(below(2) ? "a" : "b");
    name.has_owner = below(4) != 0;
    name.owner = (uint32_t)below(3);
    ask(process, &WIRE_MESSAGE(REMOVE_BUFFER, remove_buffer, 0, &name));
}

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

static int32_t any_priority(void) {
    return (int32_t)below(9) - 4;
}

/* As the process, or with NULL in the config file. */
static void set_limit(struct process *process) {
    static const char *const paths[] = {"/a/b", "a/"};
    const unsigned subject = CLIENT_0 + (unsigned)below(SUBJECTS - CLIENT_0);
    const bool is_default = subject < CGROUP_INNER && below(8) == 0;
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
    const bool is_for_gpus = below(6) == 0;
    body.memory = (char *)(is_for_gpus ? "gpus" : devices[memory].name);
    body.limit = limit.text;
    if (!is_default && !is_for_gpus)
        body.reserve = reserve.text;
    char priority[16];
    snprintf(priority, sizeof priority, "%d", any_priority());
    if (!process && subject >= USER_0 && (world.is_crowded || below(2)))
        *(below(4) ? &body.priority : &body.max_priority) = priority;
    if (process)
        ask(process, &WIRE_MESSAGE(SET_LIMIT, set_limit, 0, &body));
    else if (subject >= USER_0 || (is_default && !world.is_crowded))
        letter_post(&world.settings, &WIRE_MESSAGE(SET_LIMIT, set_limit, 0, &body), NULL);
}

void operator_configure(void) {
    set_limit(NULL);
}

unsigned memory_named(const char *name) {
    for (unsigned memory = 0; memory < MEMORIES; memory++)
        if (strcmp(name, devices[memory].name) == 0 ||
            (memory < HOST && strcmp(name, uuid_format(devices[memory].uuid).text) == 0))
            return memory;
    EXPECT(strcmp(name, "gpus") == 0);
    return GPUS;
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
    if (process->next_job_memory == HOST || process->open_requests > 0)
        return;
    const uint64_t bytes =
        below(4) && (!world.is_crowded || below(4) == 0) ? below(32) * SEGMENT_UNIT : 0;
    struct amount reserve = amount_of(bytes),
                  limit = amount_of(world.is_crowded || below(2) ? 0 : bytes + any_amount(24));
    Wire__StartJob body = WIRE__START_JOB__INIT;
    body.job = process->place - WORKERS + 1;
    body.memory = process->next_job_memory++;
    body.limit = limit.text;
    body.reserve = reserve.text;
    body.wait_ms = any_wait_ms();
    if ((body.has_priority = below(2) == 0))
        body.priority = any_priority();
    uint32_t gpus[] = {0, 1};
    if (body.memory == 0 && bytes > 0 && below(3) == 0) {
        body.n_alternatives = LENGTH(gpus);
        body.alternatives = gpus;
        process->next_job_memory = HOST;
    }
    ask(process, &WIRE_MESSAGE(START_JOB, start_job, 0, &body));
}

static void trim(struct process *process) {
    Wire__Trim body = WIRE__TRIM__INIT;
    body.cache_only = below(2) == 0;
    ask(process, &WIRE_MESSAGE(TRIM, trim, 0, &body));
}

void operator_act(struct process *process) {
    const uint64_t dice = below(40);
    if (!process->has_socket)
        greet(process);
    else if (process->open_requests >= 3)
        return;
    else if (dice == 0)
        trim(process);
    else if (dice < 4 && world.has_buffers && process->place == ADMIN)
        remove_buffer(process);
    else if (dice < 8 && world.has_rules && !world.is_crowded && process->place == ADMIN)
        set_limit(process);
    else if (world.has_rules && process->place != ADMIN)
        start_job(process);
}
