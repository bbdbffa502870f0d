/* The ledger's record of named buffers, and the descriptor store. */
#include <stdlib.h>
#include <string.h>

#include "tests/simulation/world.h"

struct record *record_by_id(uint64_t id) {
    LIST_FOR_EACH (struct record, record, &world.records, link)
        if (record->id == id)
            return record;
    return NULL;
}

static uint32_t owner_in(const struct process *asker, const Wire__BufferName *name) {
    return name->has_owner ? name->owner : asker->person->uid;
}

static struct record *record_by_name(const struct process *asker, const Wire__BufferName *name) {
    LIST_FOR_EACH (struct record, record, &world.records, link)
        if ((record->writer || record->stored) && record->memory == name->memory &&
            record->name == name->name[0] && record->owner->uid == owner_in(asker, name))
            return record;
    return NULL;
}

/* Each user has a group of its own, so the group's bits let nobody else in. */
static bool may_read(const struct process *reader, const struct record *record) {
    return reader->person->uid == 0 || reader->person->uid == record->owner->uid ||
           record->mode & 04;
}

static struct record *new_record(const struct process *process, uint64_t id, unsigned memory) {
    struct record *record = world_new(sizeof *record);
    *record = (struct record){
        .id = id, .memory = memory, .owner = process->person, .subjects = process->subjects};
    list_append(&world.records, &record->link);
    return record;
}

static void tidy(struct record *record) {
    if (record->writer || record->stored || record->users)
        return;
    list_remove(&record->link);
    free(record);
}

static void close_by(struct record *record, const struct process *process) {
    record->users &= ~BIT(process->place);
    if (record->writer == process) {
        record->writer = NULL;
        seen.draft_withdrawn++;
    }
    tidy(record);
}

static void open_by(struct record *record, const struct process *process) {
    record->users |= BIT(process->place);
    record->listers |= BIT(process->place);
}

void names_end_session(const struct process *process) {
    LIST_FOR_EACH (struct record, record, &world.records, link) {
        record->listers &= ~BIT(process->place);
        if (record->writer == process)
            record->writer = NULL;
    }
}

void names_forget(const struct process *process) {
    LIST_FOR_EACH (struct record, record, &world.records, link) {
        record->subjects &= is_worker(process) ? ~BIT(CLIENT_0 + process->place) : ~0U;
        close_by(record, process);
    }
}

/* ---- Requests ---- */

static struct record *keep(const struct process *process, uint64_t id, unsigned memory,
                           uint64_t size) {
    struct record *record = record_by_id(id);
    if (!record) {
        record = new_record(process, id, memory);
        record->charged = size;
        world.rules_version++;
        seen.buffer_orphaned++;
    }
    return record;
}

void names_recall(const struct process *process, const State__Process__Opening *opening) {
    keep(process, opening->buffer, memory_named(opening->memory), opening->segment_size)->users |=
        BIT(process->place);
}

static void note_kept(const struct process *process, const Wire__Kept *kept) {
    for (size_t i = 0; i < kept->n_buffers; i++) {
        const Wire__Kept__Buffer *listed = kept->buffers[i];
        open_by(keep(process, listed->id, listed->memory, listed->segment_size), process);
    }
    LIST_FOR_EACH (struct record, record, &world.records, link)
        if (!kept->more && !(record->listers & BIT(process->place)))
            close_by(record, process);
}

static void note_removal(const struct process *process, const Wire__BufferName *name) {
    struct record *record = record_by_name(process, name);
    if (record && (process->person->uid == 0 || process->person->uid == record->owner->uid)) {
        record->is_being_removed = true;
        record->writer = NULL;
    }
}

void names_note(struct process *process, const Wire__Message *message) {
    if (message->body_case == WIRE__MESSAGE__BODY_KEPT)
        note_kept(process, message->kept);
    else if (message->body_case == WIRE__MESSAGE__BODY_REMOVE_BUFFER)
        note_removal(process, message->remove_buffer);
    else if (message->body_case == WIRE__MESSAGE__BODY_CLOSE_BUFFER &&
             record_by_id(message->close_buffer->id))
        close_by(record_by_id(message->close_buffer->id), process);
}

/* ---- Answers ---- */

static void judge_opening(const struct ask *ask, const Wire__Buffer *buffer,
                          const struct chunk *chunk) {
    const Wire__OpenBuffer *request = ask->message->open_buffer;
    struct record *record = record_by_name(ask->process, request->name);
    if (buffer->published) {
        EXPECT(record && record->id == buffer->id && record->stored &&
               may_read(ask->process, record));
        EXPECT(chunk && chunk == record->chunk && chunk->is_filled);
        EXPECT(request->intent != WIRE__INTENT__INTENT_CREATE);
        seen.buffer_opened++;
    } else {
        EXPECT(!record && !chunk && !record_by_id(buffer->id));
        EXPECT(request->intent != WIRE__INTENT__INTENT_OPEN);
        EXPECT(owner_in(ask->process, request->name) == ask->process->person->uid);
        record = new_record(ask->process, buffer->id, request->name->memory);
        record->name = request->name->name[0];
        record->writer = ask->process;
        record->mode = request->mode;
        record->is_evictable = request->evictable;
        record->ttl_ms = request->ttl_ms;
        seen.draft++;
        seen.draft_taken_over += world.now_ms > ask->arrival_ms;
    }
    open_by(record, ask->process);
}

static void judge_refusal(const struct ask *ask, uint32_t error) {
    const Wire__OpenBuffer *request = ask->message->open_buffer;
    const struct record *record = record_by_name(ask->process, request->name);
    seen.buffer_denied += error == EACCES;
    if (error == EACCES || error == EEXIST)
        EXPECT(record && (error == EEXIST || !may_read(ask->process, record)));
    else if (error == EPERM)
        EXPECT(owner_in(ask->process, request->name) != ask->process->person->uid);
    else
        EXPECT((error == ENOENT || error == ETIMEDOUT) && !(record && record->stored) &&
               world.now_ms >= ask->patience_ms);
}

static void judge_size(const struct ask *ask, struct chunk *chunk) {
    struct record *record = record_by_id(ask->message->size_buffer->id);
    EXPECT(record && record->writer == ask->process && !record->chunk);
    EXPECT(chunk && chunk->is_for_buffer && chunk->is_zeroed && !chunk->last_user);
    EXPECT(chunk->size == ask->least && chunk->memory == record->memory);
    shares_judge_grant(ask, chunk->size);
    chunk->last_user = ask->process;
    record->chunk = chunk;
    record->charged = chunk->size;
}

static void judge_list(const struct process *asker, const Wire__Buffers *list) {
    size_t visible = 0;
    LIST_FOR_EACH (struct record, record, &world.records, link) {
        const bool is_own = asker->person->uid == 0 || asker->person->uid == record->owner->uid;
        visible += record->stored ? may_read(asker, record) : record->writer && is_own;
    }
    EXPECT(list->n_buffers == visible);
}

void names_judge(const struct ask *ask, const Wire__Message *answer, struct chunk *chunk) {
    const Wire__Message__BodyCase kind = ask->message->body_case;
    if (answer->body_case == WIRE__MESSAGE__BODY_BUFFERS)
        judge_list(ask->process, answer->buffers);
    else if (answer->body_case == WIRE__MESSAGE__BODY_REFUSE)
        judge_refusal(ask, answer->refuse->error);
    else if (kind == WIRE__MESSAGE__BODY_OPEN_BUFFER)
        judge_opening(ask, answer->buffer, chunk);
    else if (kind == WIRE__MESSAGE__BODY_SIZE_BUFFER)
        judge_size(ask, chunk);
    else
        EXPECT(!chunk && record_by_id(answer->buffer->id)->stored);
}

void names_check_waiting(const struct ask *ask) {
    const Wire__OpenBuffer *request = ask->message->open_buffer;
    const struct record *record = record_by_name(ask->process, request->name);
    EXPECT(record ? record->writer != NULL
                  : request->intent == WIRE__INTENT__INTENT_OPEN ||
                        owner_in(ask->process, request->name) != ask->process->person->uid);
}

const struct process *names_awaited_writer(const struct ask *ask) {
    if (ask->message->body_case != WIRE__MESSAGE__BODY_OPEN_BUFFER)
        return NULL;
    const struct record *record = record_by_name(ask->process, ask->message->open_buffer->name);
    return record ? record->writer : NULL;
}

void names_check_expiry(void) {
    LIST_FOR_EACH (struct record, record, &world.records, link)
        EXPECT(!record->stored ||
               (world.wake_ms <= record->expiry_ms && !record->is_being_removed));
}

/* ---- The store ---- */

int names_keep(void *context, const State__Buffer *stored, int descriptor, struct error *error) {
    (void)context;
    struct record *record = record_by_id(stored->id);
    EXPECT(record && record->writer && record->chunk && record->chunk->is_filled);
    EXPECT(record->chunk->number.key == (uint64_t)descriptor);
    if (world.has_faults && below(10) == 0)
        return error_set(error, -EIO, "the store is away");
    uint8_t bytes[1024];
    record->stored = state__buffer__unpack(NULL, state__buffer__pack(stored, bytes), bytes);
    record->writer = NULL;
    record->chunk->is_stored = true;
    record->expiry_ms = record->ttl_ms ? world.now_ms + record->ttl_ms : TIME_NEVER;
    seen.buffer_published++;
    return 0;
}

static void unstore(struct record *record) {
    state__buffer__free_unpacked(record->stored, NULL);
    record->stored = NULL;
    record->chunk->is_stored = false;
    chunk_tidy(record->chunk);
    tidy(record);
}

void names_discard(void *context, uint64_t id) {
    (void)context;
    struct record *record = record_by_id(id);
    EXPECT(record && record->stored);
    if (record->is_being_removed) {
        seen.buffer_removed++;
    } else if (world.now_ms >= record->expiry_ms) {
        seen.buffer_expired++;
    } else {
        EXPECT(record->is_evictable && !record->users);
        seen.buffer_evicted++;
    }
    unstore(record);
}

void names_restore(void) {
    LIST_FOR_EACH (struct record, record, &world.records, link) {
        struct error error;
        record->users = 0; /* until the roster says */
        if (!record->stored) {
            tidy(record);
            continue;
        }
        EXPECT(broker_restore(world.broker, record->stored, (int)record->chunk->number.key,
                              &error) == 0);
        record->chunk->is_daemons = true;
        world.daemon_bytes[record->memory] += record->charged;
        seen.buffer_restored++;
    }
}

void names_clear(void) {
    LIST_FOR_EACH (struct record, record, &world.records, link) {
        record->users = 0;
        unstore(record);
    }
}
