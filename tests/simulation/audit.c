/* Each request has one answer, in time, and the answer is one that the rules allow. */
#include <stdlib.h>

#include "tests/simulation/world.h"

static struct ask *find_ask(struct process *process, uint64_t id) {
    LIST_FOR_EACH (struct ask, ask, &process->asks, link)
        if (ask->message->id == id)
            return ask;
    return NULL;
}

static void delete_ask(struct ask *ask) {
    list_remove(&ask->link);
    turns_note_end(ask);
    wire_message_free(ask->message);
    free(ask);
}

void audit_drop_asks(struct process *process) {
    LIST_FOR_EACH (struct ask, ask, &process->asks, link)
        delete_ask(ask);
}

/* ---- Requests ---- */

static void want_memory(struct ask *ask, unsigned memory, uint64_t size, uint64_t wait_ms) {
    ask->memory = memory;
    ask->least = ask->most = size;
    ask->patience_ms = time_after(world.now_ms, wait_ms);
    ask->deadline_ms = time_after(ask->patience_ms, LEASE_TIMEOUT_MS);
    ask->was_solvent = world.has_rules && shares_are_solvent(memory);
    world.disturbances++;
}

/* A wake is admitted whole. Its patience is for what cannot sleep. */
static void describe_wake(struct ask *ask, const Wire__Lease *lease) {
    const uint64_t asleep = ask->process->holdings[ask->memory].asleep;
    if ((ask->is_wake = lease->wake_bytes && lease->size <= asleep))
        ask->least = ask->most = min_u64(lease->wake_bytes, asleep);
    if (lease->waits_for_sleep)
        ask->deadline_ms = TIME_NEVER;
}

static void describe(struct ask *ask) {
    const Wire__Message *message = ask->message;
    const struct record *draft;
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_LEASE:
        want_memory(ask, message->lease->memory, message->lease->min_size,
                    message->lease->only_if_spare ? 0 : message->lease->wait_ms);
        ask->most = message->lease->size;
        describe_wake(ask, message->lease);
        if (message->lease->driver_refused)
            ask->ceiling =
                shares_ceiling(ask->memory, message->lease->size, message->lease->driver_free);
        break;
    case WIRE__MESSAGE__BODY_GIVE_BACK:
        ask->deadline_ms += min_u64(message->give_back->wait_ms, LEASE_TIMEOUT_MS);
        break;
    case WIRE__MESSAGE__BODY_SIZE_BUFFER:
        if ((draft = record_by_id(message->size_buffer->id)))
            want_memory(ask, draft->memory, align_up(message->size_buffer->size, SEGMENT_UNIT),
                        message->size_buffer->wait_ms);
        break;
    case WIRE__MESSAGE__BODY_START_JOB:
        want_memory(ask, message->start_job->memory,
                    strtoull(message->start_job->reserve, NULL, 10), message->start_job->wait_ms);
        break;
    case WIRE__MESSAGE__BODY_OPEN_BUFFER:
        ask->patience_ms = ask->deadline_ms =
            time_after(world.now_ms, message->open_buffer->wait_ms);
        break;
    case WIRE__MESSAGE__BODY_TRIM:
    case WIRE__MESSAGE__BODY_BACKUP:
        ask->deadline_ms += LEASE_TIMEOUT_MS;
        break;
    case WIRE__MESSAGE__BODY_OPEN_SLOT:
        ask->deadline_ms = TIME_NEVER;
        break;
    default:
        break;
    }
}

void audit_request(struct process *process, const Wire__Message *message) {
    struct ask *ask;
    if (message->body_case == WIRE__MESSAGE__BODY_CANCEL &&
        (ask = find_ask(process, message->cancel->request)))
        ask->is_cancelled = true;
    if (!message->id || message->body_case == WIRE__MESSAGE__BODY_RECLAIMED ||
        message->body_case == WIRE__MESSAGE__BODY_SLEPT)
        return;
    ask = world_new(sizeof *ask);
    *ask = (struct ask){.process = process,
                        .message = message_copy(message),
                        .arrival_ms = world.now_ms,
                        .deadline_ms = world.now_ms,
                        .ceiling = NO_LIMIT,
                        .rules_version = world.rules_version,
                        .subjects = process->subjects};
    ask->serial = ++world.serial;
    describe(ask);
    turns_rank(ask);
    list_append(&process->asks, &ask->link);
}

/* A refusal says nothing of a later queue, or of a time by which the driver could have been asked
 * again. */
static void forget_old_ceiling(unsigned memory, bool has_queue) {
    bool is_old = world.now_ms > world.ceilings[memory].since_ms + LEASE_TIMEOUT_MS;
    LIST_FOR_EACH (struct work_item, job, &world.jobs[memory], link)
        is_old &= job->kind != WORK_ALLOCATE;
    if (is_old || !has_queue)
        world.ceilings[memory].bytes = NO_LIMIT;
}

void audit_waiting(void) {
    unsigned queues = 0;
    FOR_EACH_PROCESS (process) {
        LIST_FOR_EACH (struct ask, ask, &process->asks, link) {
            EXPECT(world.wake_ms <= ask->deadline_ms && !ask->is_cancelled);
            if (ask->message->body_case == WIRE__MESSAGE__BODY_OPEN_BUFFER)
                names_check_waiting(ask);
            queues |= is_alternative(ask) ? BIT(HOST) - 1 : ask->least ? BIT(ask->memory) : 0;
        }
    }
    for (unsigned memory = 0; memory < MEMORIES; memory++)
        forget_old_ceiling(memory, queues & BIT(memory));
}

/* ---- Answers ---- */

static void judge_chunk(struct process *process, struct chunk *chunk) {
    const struct person *person = process->person;
    const struct process *last = chunk->last_user;
    EXPECT(chunk_is_quiet(chunk) && !chunk->is_for_buffer);
    EXPECT(chunk->is_zeroed || (person->uid == 0 && person->pid_namespace == 0));
    EXPECT(!last || (last->person->uid == person->uid &&
                     last->person->pid_namespace == person->pid_namespace));
    seen.grant_from_another_process += last && last != process;
    chunk->last_user = process;
    chunk->is_overdue = false;
}

static void judge_grant(const struct ask *ask, const Wire__Grant *grant, struct chunk *chunk) {
    EXPECT(ask->message->body_case == WIRE__MESSAGE__BODY_LEASE);
    const Wire__Lease *lease = ask->message->lease;
    const Wire__Transport transport = lease->transport;
    const uint64_t count = lease->page_size ? lease->size / lease->page_size : 1;
    EXPECT(lease->page_size ? grant->size == lease->page_size : grant->size >= lease->min_size);
    EXPECT((grant->handle.len > 0) == (transport == WIRE__TRANSPORT__TRANSPORT_IPC));
    if (chunk) {
        EXPECT(chunk->size == grant->size && chunk->memory == ask->memory);
        judge_chunk(ask->process, chunk);
    }
    shares_judge_grant(ask, count * grant->size);
    for (Wire__Grant each = *grant; each.segment - grant->segment < count; each.segment++)
        ledger_grant(ask, &each);
    TRACE("place %u is granted %s of %s", ask->process->place, BYTES(count * grant->size),
          devices[ask->memory].name);
    ask->process->grants++;
    seen.page_woken += lease->wake_bytes != 0;
    seen.grant_of_a_page += lease->page_size != 0;
    seen.grant_ipc += transport == WIRE__TRANSPORT__TRANSPORT_IPC;
    seen.grant_vmm += transport == WIRE__TRANSPORT__TRANSPORT_VMM;
    seen.grant_memfd += transport == WIRE__TRANSPORT__TRANSPORT_MEMFD;
    seen.grant_local += transport == WIRE__TRANSPORT__TRANSPORT_LOCAL;
    seen.grant_after_waiting += world.now_ms > ask->arrival_ms + 200;
}

static void judge_refusal_of_memory(const struct ask *ask, uint32_t error) {
    if (error == EDQUOT && world.now_ms < ask->patience_ms && shares_are_deadlocked(ask)) {
        seen.refusal_for_limit++; /* it waits only for itself */
    } else if (error == ENOMEM || error == EDQUOT) {
        shares_judge_refusal(ask);
        ++*(error == ENOMEM ? &seen.refusal_for_shortage : &seen.refusal_for_limit);
    } else if (error == EDEADLK) {
        EXPECT(shares_are_deadlocked(ask));
        seen.deadlock++;
    } else if (error == EIO) {
        EXPECT(world.driver_error == -EIO);
    } else {
        EXPECT(ask->message->body_case == WIRE__MESSAGE__BODY_SIZE_BUFFER);
        const struct record *draft = record_by_id(ask->message->size_buffer->id);
        EXPECT(!draft || draft->writer != ask->process || draft->chunk);
    }
}

static void judge_refusal_of_priority(const struct ask *ask) {
    const Wire__StartJob *request = ask->message->start_job;
    EXPECT(request->has_priority && request->priority > turns_ceiling(ask->subjects));
    seen.priority_refused++;
}

static void judge_refusal(const struct ask *ask, const Wire__Message *answer) {
    EXPECT(answer->refuse->report[0] && (answer->refuse->error == EINTR) == ask->is_cancelled);
    ask->process->refusals++;
    seen.pages_cancelled += ask->is_cancelled && asks_for_pages(ask);
    if (ask->is_cancelled)
        seen.cancellation++;
    else if (is_job(ask) && answer->refuse->error == EPERM)
        judge_refusal_of_priority(ask);
    else if (ask->least)
        judge_refusal_of_memory(ask, answer->refuse->error);
    else if (ask->message->body_case == WIRE__MESSAGE__BODY_OPEN_BUFFER)
        names_judge(ask, answer, NULL);
    else
        seen.rule_refused += ask->message->body_case == WIRE__MESSAGE__BODY_SET_LIMIT;
}

void audit_answer(struct process *process, const Wire__Message *message, struct chunk *chunk) {
    seen.reclaim += message->body_case == WIRE__MESSAGE__BODY_RECLAIM;
    seen.unmap += message->body_case == WIRE__MESSAGE__BODY_UNMAP;
    if (!message->id || message->body_case == WIRE__MESSAGE__BODY_RECLAIM ||
        message->body_case == WIRE__MESSAGE__BODY_SLEEP)
        return;
    struct ask *ask = find_ask(process, message->id);
    EXPECT(ask && world.now_ms <= ask->deadline_ms);
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_GRANT:
        judge_grant(ask, message->grant, chunk);
        break;
    case WIRE__MESSAGE__BODY_REFUSE:
        judge_refusal(ask, message);
        break;
    case WIRE__MESSAGE__BODY_PLACED:
        EXPECT(is_alternative(ask) && message->placed->memory < HOST);
        ask->memory = message->placed->memory;
        ledger_confirm(ask);
        seen.job_placed++;
        break;
    case WIRE__MESSAGE__BODY_DONE:
        ledger_confirm(ask);
        break;
    case WIRE__MESSAGE__BODY_SLOT:
        event_by_handle(message->slot->handle.data)->owner = process;
        event_by_handle(message->slot->handle.data)->slot = message->slot->slot;
        break;
    case WIRE__MESSAGE__BODY_PONG:
    case WIRE__MESSAGE__BODY_BACKUP_ROOM:
        break;
    case WIRE__MESSAGE__BODY_ROOM:
        EXPECT(ask->message->body_case == WIRE__MESSAGE__BODY_GET_ROOM);
        break;
    case WIRE__MESSAGE__BODY_TRIMMED:
        EXPECT(process->person->uid == 0);
        seen.trim++;
        break;
    default:
        names_judge(ask, message, chunk);
    }
    delete_ask(ask);
}
