#include "daemon/broker/schedule/naming.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/broker/core/reply.h"
#include "daemon/broker/memory/roster.h"
#include "daemon/broker/schedule/copy.h"

struct buffer *naming_find(const struct memory *memory, uint32_t owner, const char *name) {
    LIST_FOR_EACH (struct buffer, buffer, &memory->buffers, link)
        if (buffer->state != BUFFER_UNNAMED && buffer->payer.identity->principal == owner &&
            strcmp(buffer->name, name) == 0)
            return buffer;
    return NULL;
}

void naming_describe(const struct buffer *buffer, const struct client *asker, Wire__Buffer *body) {
    const struct memory *memory = buffer->memory;
    const uint64_t age_ms = memory->broker->now_ms - buffer->since_ms;
    wire__buffer__init(body);
    body->id = buffer->id.key;
    body->name = (char *)buffer->name;
    body->memory = (char *)memory->device->name;
    body->memory_index = memory->index;
    body->size = buffer->segment ? buffer->size : 0;
    body->segment_size = buffer->charged;
    body->published = buffer->state == BUFFER_PUBLISHED;
    if (buffer->metadata)
        body->metadata = buffer->metadata;
    body->owner = buffer->payer.identity->principal;
    if (asker->payer.identity->principal != asker->payer.identity->uid)
        body->squashed_asker = asker->payer.identity->principal;
    body->group = buffer->payer.identity->gid;
    body->mode = buffer->mode;
    body->evictable = buffer->is_evictable;
    if (buffer->ttl_ms)
        body->expires_in_ms = max_u64(1, excess(buffer->ttl_ms, body->published ? age_ms : 0));
    body->age_ms = age_ms;
    body->users = buffer_users(buffer);
}

void naming_answer(const struct client *client, uint64_t request_id, const struct buffer *buffer,
                   bool with_descriptor) {
    Wire__Buffer body;
    naming_describe(buffer->original ? buffer->original : buffer, client, &body);
    body.id = buffer->id.key;
    if (buffer->original)
        body.published = true; /* though it may have been removed while it was copied */
    Wire__Message message = WIRE_MESSAGE(BUFFER, buffer, request_id, &body);
    message.has_fd = with_descriptor;
    client_send(client, &message, with_descriptor ? buffer->segment->resource.descriptor : -1);
}

void naming_hand_over(struct client *client, uint64_t request_id, struct buffer *buffer) {
    if (buffer_open_by(buffer, client) < 0) {
        client_refuse(client, request_id, -ENOMEM, BROKER_NO_MEMORY);
        return;
    }
    roster_write(client);
    naming_answer(client, request_id, buffer, true);
}

int naming_say_missing(const struct memory *memory, const struct identity *asker, uint32_t owner,
                       const char *name, struct error *report) {
    error_set(report, 0, "uid %u has no buffer \"%s\" in %s", owner, CLEAN(name),
              memory->device->name);
    LIST_FOR_EACH (struct buffer, buffer, &memory->buffers, link) {
        if (buffer->state == BUFFER_PUBLISHED && strcmp(buffer->name, name) == 0 &&
            buffer_is_readable(buffer, asker)) {
            error_append(report, "; uid %u has one, so name that user as its owner if you trust it",
                         buffer->payer.identity->principal);
            return -ENOENT;
        }
    }
    error_append(report, "; gpucachectl buffers lists them");
    return -ENOENT;
}

static int begin_draft(struct memory *memory, const struct seeker *seeker, struct error *report) {
    struct client *client = seeker->client;
    struct buffer *buffer;
    const int r = buffer_new_for(client, memory, &buffer, report);
    if (!buffer)
        return r;
    if (buffer_open_by(buffer, client) < 0) {
        buffer_unname(buffer);
        return error_set(report, -ENOMEM, BROKER_NO_MEMORY);
    }
    memcpy(buffer->name, seeker->name, sizeof buffer->name);
    buffer->writer = client;
    buffer->mode = seeker->mode;
    buffer->ttl_ms = seeker->ttl_ms;
    buffer->is_evictable = seeker->is_evictable;
    naming_answer(client, seeker->request_id, buffer, false);
    return 0;
}

static bool is_copy_overdue(const struct memory *memory, const struct seeker *seeker) {
    return seeker->copy_wait_until_ms &&
           is_due(memory->broker,
                  time_after(seeker->copy_wait_until_ms, memory->options.lease_timeout_ms));
}

/* Of one user's requests the first has the copy made, and the others wait for it. */
static int open_copy(struct buffer *original, struct seeker *seeker, struct error *report) {
    const struct memory *memory = original->memory;
    struct buffer *copy = copy_find(original, seeker->client->payer.identity);
    if (copy && copy->segment) {
        naming_hand_over(seeker->client, seeker->request_id, copy);
        return 0;
    }
    if (!seeker->copy_wait_until_ms)
        seeker->copy_wait_until_ms =
            min_u64(seeker->deadline_ms, time_after(memory->broker->now_ms, seeker->copy_wait_ms));
    if (!copy)
        return copy_begin(original, seeker->client, seeker->request_id, seeker->copy_wait_until_ms,
                          report);
    if (!is_copy_overdue(memory, seeker))
        return -EAGAIN;
    return error_set(
        report, -ENOMEM,
        "this user's copy of the read-only buffer \"%s\" still waits for %s; free some, "
        "or raise wait_ms",
        CLEAN(seeker->name), BYTES(original->charged));
}

/* Returns 0 if it has answered or passed the request on, -EAGAIN to wait, or a refusal. */
static int try_seeker(struct memory *memory, struct seeker *seeker, bool is_last_try,
                      struct error *report) {
    const struct identity *asker = seeker->client->payer.identity;
    struct buffer *buffer = naming_find(memory, seeker->owner, seeker->name);
    if (!buffer && seeker->intent != WIRE__INTENT__INTENT_OPEN && seeker->owner == asker->principal)
        return begin_draft(memory, seeker, report);
    if (buffer && seeker->intent == WIRE__INTENT__INTENT_CREATE)
        return error_set(report, -EEXIST,
                         "the buffer \"%s\" %s in %s; remove it, or use another name",
                         CLEAN(seeker->name), buffer->writer ? "is being written" : "exists",
                         memory->device->name);
    if (buffer && !buffer_is_readable(buffer, asker))
        return error_set(report, -EACCES,
                         "the buffer \"%s\" of uid %u has mode %04o; its owner must make it anew "
                         "with mode 0640 or 0644",
                         CLEAN(seeker->name), seeker->owner, buffer->mode);
    if (buffer && buffer->state == BUFFER_PUBLISHED) {
        if (buffer_needs_copy(buffer, asker))
            return open_copy(buffer, seeker, report);
        naming_hand_over(seeker->client, seeker->request_id, buffer);
        return 0;
    }
    seeker->copy_wait_until_ms = 0;
    if (!is_last_try)
        return -EAGAIN;
    const int code = seeker->intent == WIRE__INTENT__INTENT_OPEN ? -ENOENT : -ETIMEDOUT;
    if (!buffer) {
        naming_say_missing(memory, asker, seeker->owner, seeker->name, report);
        return code;
    }
    error_set(report, 0, "the buffer \"%s\" is still being written", CLEAN(seeker->name));
    if (identity_may_see(asker, seeker->owner))
        error_append(report, " by pid %u", buffer->payer.identity->pid);
    error_append(report, "; raise wait_ms to wait for it, or remove it");
    return code;
}

static void finish_seeker(struct seeker *seeker, int code, const char *report) {
    if (code < 0)
        client_refuse(seeker->client, seeker->request_id, code, report);
    seeker->client->waiter_count--;
    seeker->client->broker->has_changed = true; /* a writer may lose its place in the queue */
    list_remove(&seeker->link);
    free(seeker);
}

void seeker_serve(struct memory *memory, struct seeker *seeker) {
    struct error report;
    const int r =
        try_seeker(memory, seeker, seeker->deadline_ms <= memory->broker->now_ms, &report);
    if (r != -EAGAIN)
        finish_seeker(seeker, r, report.text);
}

void naming_serve(struct memory *memory) {
    const bool names_changed = memory->names_changed;
    if (names_changed)
        copies_settle(memory);
    memory->names_changed = false;
    LIST_FOR_EACH (struct seeker, seeker, &memory->seekers, link)
        if (is_due(memory->broker, seeker->deadline_ms) || is_copy_overdue(memory, seeker) ||
            names_changed)
            seeker_serve(memory, seeker);
}

bool naming_spread_stuck(struct broker *broker) {
    bool has_spread = false;
    FOR_EACH_MEMORY (memory, broker) {
        LIST_FOR_EACH (struct seeker, seeker, &memory->seekers, link) {
            if (seeker->client->is_stuck || seeker->deadline_ms <= broker->now_ms)
                continue;
            const struct buffer *buffer = naming_find(memory, seeker->owner, seeker->name);
            if (buffer && buffer->writer && buffer->writer->is_stuck)
                has_spread = seeker->client->is_stuck = true;
        }
    }
    return has_spread;
}

bool naming_awaits(const struct client *writer) {
    FOR_EACH_MEMORY (memory, writer->broker) {
        LIST_FOR_EACH (struct seeker, seeker, &memory->seekers, link) {
            const struct buffer *buffer = naming_find(memory, seeker->owner, seeker->name);
            if (buffer && buffer->writer == writer)
                return true;
        }
    }
    return false;
}

void naming_cancel(struct client *client, uint64_t request_id) {
    FOR_EACH_MEMORY (memory, client->broker)
        LIST_FOR_EACH (struct seeker, seeker, &memory->seekers, link)
            if (seeker->client == client && (!request_id || seeker->request_id == request_id))
                finish_seeker(seeker, request_id ? -EINTR : 0, BROKER_INTERRUPTED);
}
