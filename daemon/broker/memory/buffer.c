#include "daemon/broker/memory/buffer.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "common/log.h"
#include "daemon/broker/memory/segment.h"
#include "daemon/broker/quota/quota.h"

struct buffer *buffer_new(struct memory *memory, uint64_t id, struct identity *owner,
                          struct quota *client) {
    struct broker *broker = memory->broker;
    struct buffer *buffer = calloc(1, sizeof *buffer);
    if (!buffer || payer_open(&buffer->payer, broker, owner, client) < 0) {
        free(buffer);
        return NULL;
    }
    buffer->memory = memory;
    buffer->since_ms = broker->now_ms;
    list_init(&buffer->copies);
    list_init(&buffer->copy_link);
    buffer->payer.user->buffer_count++;
    map_insert(&broker->buffers, &buffer->id, id);
    list_append(&memory->buffers, &buffer->link);
    return buffer;
}

static void charge(struct buffer *buffer, uint64_t bytes) {
    buffer->charged = bytes;
    payer_charge(&buffer->payer, buffer->memory, bytes);
}

void buffer_give_segment(struct buffer *buffer, struct segment *segment) {
    buffer->segment = segment;
    segment_publish(segment);
    charge(buffer, segment->size);
}

static void delete_buffer(struct buffer *buffer) {
    struct memory *memory = buffer->memory;
    payer_refund(&buffer->payer, memory, buffer->charged);
    memory->orphaned -= buffer->orphaned;
    if (buffer->segment)
        segment_abandon(buffer->segment);
    buffer->payer.user->buffer_count--;
    payer_close(&buffer->payer);
    map_remove(&memory->broker->buffers, &buffer->id);
    list_remove(&buffer->link);
    list_remove(&buffer->copy_link);
    for (struct buffer *copy; (copy = LIST_POP(&buffer->copies, struct buffer, copy_link));)
        copy->original = NULL;
    free(buffer->metadata);
    free(buffer);
}

void buffer_unname(struct buffer *buffer) {
    const struct broker_host *host = &buffer->memory->broker->host;
    if (buffer->state == BUFFER_PUBLISHED)
        host->discard(host->context, buffer->id.key);
    if (buffer->waiter)
        buffer->waiter->refuse(buffer->waiter, -ENOENT,
                               "the buffer was removed before it had its memory");
    buffer->state = BUFFER_UNNAMED;
    buffer->writer = NULL;
    buffer->memory->names_changed = true;
    if (buffer->users == 0)
        delete_buffer(buffer);
}

void buffers_forget_all(struct memory *memory) {
    LIST_FOR_EACH (struct buffer, buffer, &memory->buffers, link)
        delete_buffer(buffer);
}

static bool buffers_have_room(const struct client *client) {
    return client->broker->buffers.count < BUFFERS_MAX &&
           (client->payer.identity->is_superuser ||
            client->payer.user->buffer_count < USER_BUFFERS_MAX);
}

int buffer_new_for(struct client *client, struct memory *memory, struct buffer **made,
                   struct error *report) {
    struct broker *broker = memory->broker;
    *made = NULL;
    if (!buffers_have_room(client))
        return error_set(report, -EDQUOT,
                         "there are as many buffers as there may be (%d for a user, %d in all); "
                         "remove some",
                         USER_BUFFERS_MAX, BUFFERS_MAX);
    /* The instance is random, so the id is not one of an earlier daemon's; but a client may have
     * listed any. */
    uint64_t id;
    do
        id = broker->instance + ++broker->serial;
    while (MAP_FIND(&broker->buffers, id, struct buffer, id));
    *made = buffer_new(memory, id, client->payer.identity, client->quota);
    return *made ? 0 : error_set(report, -ENOMEM, BROKER_NO_MEMORY);
}

/* ---- Publishing, and coming back from the store ---- */

static void mark_published(struct buffer *buffer, char *metadata, uint64_t since_ms) {
    struct memory *memory = buffer->memory;
    buffer->state = BUFFER_PUBLISHED;
    buffer->writer = NULL;
    buffer->metadata = metadata;
    buffer->since_ms = since_ms;
    memory->names_changed = true;
    if (buffer->ttl_ms)
        memory->expiry_ms = min_u64(memory->expiry_ms, time_after(since_ms, buffer->ttl_ms));
}

int buffer_publish(struct buffer *buffer, const char *metadata, struct error *error) {
    const struct broker *broker = buffer->memory->broker;
    struct identity *owner = buffer->payer.identity;
    struct uuid_text memory = memory_lasting_name(buffer->memory);
    State__Buffer record = STATE__BUFFER__INIT;
    record.version = STATE_VERSION;
    record.id = buffer->id.key;
    record.memory = memory.text;
    record.name = buffer->name;
    record.metadata = strdup(metadata);
    record.size = buffer->size;
    record.mode = buffer->mode;
    record.evictable = buffer->is_evictable;
    record.published_ms = broker->now_ms;
    record.ttl_ms = buffer->ttl_ms;
    record.uid = owner->uid;
    record.principal = owner->principal;
    record.gid = owner->gid;
    record.n_jobs = identity_job_count(owner) ? WIRE_JOBS_MAX : 0;
    record.jobs = owner->jobs;
    record.token = owner->token;
    record.n_groups = owner->group_count;
    record.groups = owner->groups;
    record.cgroup = (char *)owner->cgroup;
    if (!record.metadata)
        return error_set(error, -ENOMEM, BROKER_NO_MEMORY);
    const int r = broker->host.keep(broker->host.context, &record,
                                    buffer->segment->resource.descriptor, error);
    if (r < 0)
        free(record.metadata);
    else
        mark_published(buffer, record.metadata, broker->now_ms);
    return r;
}

static int check_record(struct broker *broker, const State__Buffer *record, struct memory **memory,
                        struct error *error) {
    if (record->version != STATE_VERSION)
        return error_set(error, -EPROTO, "its record has version %u, and this daemon reads %d",
                         record->version, STATE_VERSION);
    if (record->size == 0 || record->size > BYTES_MAX || !record->name[0] ||
        strlen(record->name) > WIRE_NAME_BYTES_MAX ||
        MAP_FIND(&broker->buffers, record->id, struct buffer, id))
        return error_set(error, -EBADMSG, "its record is damaged");
    FOR_EACH_MEMORY (candidate, broker)
        if (candidate->device->kind != WIRE__KIND__KIND_PINNED &&
            strcasecmp(memory_lasting_name(candidate).text, record->memory) == 0)
            *memory = candidate;
    return *memory
               ? 0
               : error_set(error, -ENODEV, "this daemon does not serve %s", CLEAN(record->memory));
}

int broker_restore(struct broker *broker, const State__Buffer *record, int descriptor,
                   struct error *error) {
    struct memory *memory = NULL;
    const int r = check_record(broker, record, &memory, error);
    if (!memory)
        return r;
    struct identity *owner =
        identity_new(record->uid, record->gid, record->groups, record->n_groups, record->cgroup);
    if (owner && record->principal)
        owner->principal = record->principal;
    if (owner)
        owner->token = record->token;
    for (size_t i = 0; owner && i < record->n_jobs && i < WIRE_JOBS_MAX; i++)
        owner->jobs[i] = record->jobs[i];
    char *metadata = strdup(record->metadata);
    struct buffer *buffer = owner && metadata ? buffer_new(memory, record->id, owner, NULL) : NULL;
    struct segment *segment =
        buffer ? segment_adopt(memory, align_up(record->size, SEGMENT_UNIT), descriptor) : NULL;
    identity_drop(owner);
    if (!segment) {
        if (buffer)
            delete_buffer(buffer);
        free(metadata);
        return out_of_host_memory(error);
    }
    snprintf(buffer->name, sizeof buffer->name, "%s", record->name);
    buffer->size = record->size;
    buffer->mode = record->mode;
    buffer->is_evictable = record->evictable;
    buffer->ttl_ms = record->ttl_ms;
    buffer_give_segment(buffer, segment);
    mark_published(buffer, metadata, min_u64(record->published_ms, broker->now_ms));
    return 0;
}

/* ---- Openings ---- */

/* Most containers are in root's group, and one with a squashed uid has the gid that goes with it.
 */
static bool is_in_owners_group(const struct identity *reader, const struct identity *owner) {
    const bool proves_nothing =
        reader->pid_namespace != NAMESPACE_OURS && (owner->gid == 0 || reader->uid == owner->uid);
    return !proves_nothing && identity_in_group(reader, owner->gid);
}

static bool permits(const struct buffer *buffer, const struct identity *reader, uint32_t bits) {
    const struct identity *owner = buffer->payer.identity;
    return reader->is_superuser || reader->principal == owner->principal ||
           buffer->mode & bits & (is_in_owners_group(reader, owner) ? S_IRWXG : S_IRWXO);
}

bool buffer_is_readable(const struct buffer *buffer, const struct identity *reader) {
    return permits(buffer, reader, S_IRGRP | S_IROTH);
}

bool buffer_is_writable(const struct buffer *buffer, const struct identity *reader) {
    return permits(buffer, reader, S_IWGRP | S_IWOTH);
}

int buffer_open_by(struct buffer *buffer, struct client *client) {
    struct opening *opening = MAP_FIND(&client->openings, buffer->id.key, struct opening, entry);
    if (!opening) {
        if (!(opening = malloc(sizeof *opening)))
            return -ENOMEM;
        opening->buffer = buffer;
        map_insert(&client->openings, &opening->entry, buffer->id.key);
        buffer->users++;
    }
    opening->kept = true;
    return 0;
}

unsigned buffer_users(const struct buffer *buffer) {
    unsigned users = buffer->users;
    LIST_FOR_EACH (struct buffer, copy, &buffer->copies, copy_link)
        users += copy->users - 2 * copy->is_being_filled; /* the daemon's hold on both */
    return users;
}

static bool is_in_use(const struct buffer *buffer) {
    return buffer->users > 0 || !list_is_empty(&buffer->copies);
}

static void note_use(struct buffer *buffer) {
    list_move(&buffer->memory->buffers, &buffer->link);
    if (buffer->state == BUFFER_UNNAMED || (buffer->goes_when_unused && !is_in_use(buffer)))
        buffer_unname(buffer);
}

void buffer_let_go(struct buffer *buffer) {
    struct buffer *original = buffer->original;
    buffer->users--;
    note_use(buffer);
    if (original)
        note_use(original);
}

void buffer_close_by(struct opening *opening, struct client *client) {
    struct buffer *buffer = opening->buffer;
    map_remove(&client->openings, &opening->entry);
    free(opening);
    client_note_change(client);
    if (buffer->writer == client)
        buffer_unname(buffer);
    buffer_let_go(buffer);
}

void buffers_close(struct client *client, bool all) {
    MAP_FOR_EACH (struct opening, opening, &client->openings, entry)
        if (all || !opening->kept)
            buffer_close_by(opening, client);
    if (all)
        map_clear(&client->openings);
}

void buffers_withdraw_drafts(struct client *client) {
    MAP_FOR_EACH (struct opening, opening, &client->openings, entry) {
        opening->kept = false;
        if (opening->buffer->writer == client)
            buffer_unname(opening->buffer);
    }
}

/* Counted once however many list it, and charged to the first. */
static struct buffer *new_orphan(struct client *client, const Wire__Kept__Buffer *kept) {
    struct memory *memory = &client->broker->memories[kept->memory];
    struct buffer *buffer = buffer_new(memory, kept->id, client->payer.identity, client->quota);
    if (!buffer)
        return NULL;
    buffer->state = BUFFER_UNNAMED;
    buffer->mode = S_IRGRP | S_IWGRP | S_IROTH | S_IWOTH;
    buffer->orphaned = payer_allowed(&buffer->payer, memory, kept->segment_size);
    memory->orphaned += buffer->orphaned;
    charge(buffer, kept->segment_size);
    return buffer;
}

int buffers_keep(struct client *client, const Wire__Kept *kept, struct error *error) {
    struct broker *broker = client->broker;
    for (size_t i = 0; i < kept->n_buffers; i++) {
        const Wire__Kept__Buffer *listed = kept->buffers[i];
        if (listed->memory >= broker->memory_count || listed->segment_size > BYTES_MAX)
            return error_set(error, -EBADMSG, "it lists buffers that it cannot have");
        struct buffer *buffer = MAP_FIND(&broker->buffers, listed->id, struct buffer, id);
        if (client->accounts[buffer ? buffer->memory->index : listed->memory].admission.missing)
            continue;
        if (buffer && (!buffer_is_readable(buffer, client->payer.identity) ||
                       buffer_needs_copy(buffer, client->payer.identity)))
            continue;
        if (!buffer && !buffers_have_room(client))
            continue;
        if (!buffer && !(buffer = new_orphan(client, listed)))
            return -ENOMEM;
        if (buffer_open_by(buffer, client) < 0) {
            if (buffer->state == BUFFER_UNNAMED)
                buffer_unname(buffer);
            return -ENOMEM;
        }
    }
    return 0;
}

/* ---- Eviction, expiry and the end of a cgroup ---- */

static uint64_t evictable_bytes(const struct buffer *buffer, const struct quota *within,
                                const struct payer *asker) {
    if (buffer->state != BUFFER_PUBLISHED || !buffer->is_evictable || is_in_use(buffer))
        return 0;
    if (within)
        return payer_is_member(&buffer->payer, within) ? buffer->charged : 0;
    return min_u64(buffer->charged, payer_spare(&buffer->payer, asker, buffer->memory));
}

uint64_t buffers_evictable(const struct memory *memory, const struct quota *within,
                           const struct payer *asker) {
    uint64_t bytes = 0;
    LIST_FOR_EACH (struct buffer, buffer, &memory->buffers, link)
        bytes += evictable_bytes(buffer, within, asker);
    return bytes;
}

static void log_removal(const struct buffer *buffer, const char *why) {
    log_info("%s: removing the buffer \"%s\" of uid %u (%s): %s", buffer->memory->device->name,
             CLEAN(buffer->name), buffer->payer.identity->uid, BYTES(buffer->size), why);
}

static void note_eviction(const struct buffer *buffer) {
    struct error detail;
    error_set(&detail, 0, "the buffer \"%s\" was evictable and unused, and memory was short",
              CLEAN(buffer->name));
    struct identity owner = {.uid = buffer->payer.identity->uid,
                             .principal = buffer->payer.identity->principal,
                             .cgroup = ""};
    event_add(buffer->memory->broker, buffer->memory, &owner, "",
              (struct event_details){
                  .cause = EVICTION_FULL, .size = buffer->charged, .detail = detail.text});
}

void buffers_evict(struct memory *memory, uint64_t bytes, const struct quota *within,
                   const struct payer *asker) {
    LIST_FOR_EACH (struct buffer, buffer, &memory->buffers, link) {
        const uint64_t gain = bytes ? evictable_bytes(buffer, within, asker) : 0;
        if (gain) {
            bytes = excess(bytes, gain);
            log_removal(buffer, "it is evictable and unused, and memory is short");
            note_eviction(buffer);
            buffer_unname(buffer);
        }
    }
}

void buffers_remove_of_cgroup(struct memory *memory, const char *path,
                              const struct identity *asker) {
    LIST_FOR_EACH (struct buffer, buffer, &memory->buffers, link) {
        const struct identity *owner = buffer->payer.identity;
        if (buffer->state != BUFFER_PUBLISHED || !owner->cgroup[0] ||
            !identity_in_cgroup(owner, path) ||
            !(asker->is_admin || asker->principal == owner->principal))
            continue;
        buffer->goes_when_unused = true;
        if (!is_in_use(buffer)) {
            log_removal(buffer, "its cgroup's buffers are removed");
            buffer_unname(buffer);
        }
    }
}

static bool is_being_copied(const struct buffer *buffer) {
    LIST_FOR_EACH (struct buffer, copy, &buffer->copies, copy_link)
        if (copy->is_being_filled)
            return true;
    return false;
}

uint64_t buffer_fixed_bytes(const struct buffer *buffer) {
    /* A copy that waits for the room of its own original would wait for ever. */
    const bool is_fixed =
        is_being_copied(buffer) || (buffer->state == BUFFER_PUBLISHED && !buffer->is_evictable &&
                                    !buffer->ttl_ms && !buffer->goes_when_unused);
    return is_fixed ? buffer->charged : 0;
}

void buffers_expire(struct memory *memory) {
    if (!is_due(memory->broker, memory->expiry_ms))
        return;
    memory->expiry_ms = TIME_NEVER;
    LIST_FOR_EACH (struct buffer, buffer, &memory->buffers, link) {
        if (buffer->state != BUFFER_PUBLISHED || !buffer->ttl_ms)
            continue;
        const uint64_t expiry_ms = time_after(buffer->since_ms, buffer->ttl_ms);
        if (is_due(memory->broker, expiry_ms)) {
            log_removal(buffer, "its time to live is over");
            buffer_unname(buffer);
        } else {
            memory->expiry_ms = min_u64(memory->expiry_ms, expiry_ms);
        }
    }
}

bool buffer_needs_copy(const struct buffer *buffer, const struct identity *reader) {
    return buffer->memory->device->kind == WIRE__KIND__KIND_CUDA &&
           !buffer_is_writable(buffer, reader);
}
