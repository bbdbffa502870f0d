/* The requests about named buffers, and the queue of those that wait for a name. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "daemon/broker/books.h"

enum { MODE_BITS = 0666, MODE_DEFAULT = 0600 };

/* An open_buffer that has no answer yet. */
struct seeker {
    struct list link;
    struct client *client;
    uint64_t request_id, deadline_ms;
    Wire__Intent intent;
    uint32_t owner, mode;
    uint64_t ttl_ms, copy_wait_ms;
    uint64_t
        copy_patience_ms; /* while it needs a copy: until when it waits for live memory; or 0 */
    bool is_evictable;
    char name[WIRE_NAME_BYTES_MAX + 1];
};

static struct buffer *find_named(const struct memory *memory, uint32_t owner, const char *name) {
    LIST_FOR_EACH (struct buffer, buffer, &memory->buffers, link)
        if (buffer->state != BUFFER_UNNAMED && buffer->payer.identity->principal == owner &&
            strcmp(buffer->name, name) == 0)
            return buffer;
    return NULL;
}

static void describe(const struct buffer *buffer, const struct client *asker, Wire__Buffer *body) {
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

static void naming_answer(const struct client *client, uint64_t request_id,
                          const struct buffer *buffer, bool with_descriptor) {
    Wire__Buffer body;
    describe(buffer->original ? buffer->original : buffer, client, &body);
    body.id = buffer->id.key;
    if (buffer->original)
        body.published = true; /* though it may have been removed while it was copied */
    Wire__Message message = WIRE_MESSAGE(BUFFER, buffer, request_id, &body);
    message.has_fd = with_descriptor;
    client_send(client, &message, with_descriptor ? buffer->segment->resource.descriptor : -1);
}

void naming_hand_over(struct client *client, uint64_t request_id, struct buffer *buffer) {
    if (buffer_open_by(buffer, client) < 0)
        client_refuse(client, request_id, -ENOMEM, BROKER_NO_MEMORY);
    else
        naming_answer(client, request_id, buffer, true);
}

static int say_missing(const struct memory *memory, const struct identity *asker, uint32_t owner,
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

/* ---- Opening ---- */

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
    return seeker->copy_patience_ms &&
           is_due(memory->broker,
                  time_after(seeker->copy_patience_ms, memory->options.lease_timeout_ms));
}

/* Of one user's requests the first has the copy made, and the others wait for it. */
static int open_copy(struct buffer *original, struct seeker *seeker, struct error *report) {
    const struct memory *memory = original->memory;
    struct buffer *copy = copy_find(original, seeker->client->payer.identity);
    if (copy && copy->segment) {
        naming_hand_over(seeker->client, seeker->request_id, copy);
        return 0;
    }
    if (!seeker->copy_patience_ms)
        seeker->copy_patience_ms =
            min_u64(seeker->deadline_ms, time_after(memory->broker->now_ms, seeker->copy_wait_ms));
    if (!copy)
        return copy_begin(original, seeker->client, seeker->request_id, seeker->copy_patience_ms,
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
    struct buffer *buffer = find_named(memory, seeker->owner, seeker->name);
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
    seeker->copy_patience_ms = 0;
    if (!is_last_try)
        return -EAGAIN;
    const int code = seeker->intent == WIRE__INTENT__INTENT_OPEN ? -ENOENT : -ETIMEDOUT;
    if (!buffer) {
        say_missing(memory, asker, seeker->owner, seeker->name, report);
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

static void serve_seeker(struct memory *memory, struct seeker *seeker) {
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
            serve_seeker(memory, seeker);
}

bool naming_spread_stuck(struct broker *broker) {
    bool has_spread = false;
    FOR_EACH_MEMORY (memory, broker) {
        LIST_FOR_EACH (struct seeker, seeker, &memory->seekers, link) {
            if (seeker->client->is_stuck || seeker->deadline_ms <= broker->now_ms)
                continue;
            const struct buffer *buffer = find_named(memory, seeker->owner, seeker->name);
            if (buffer && buffer->writer && buffer->writer->is_stuck)
                has_spread = seeker->client->is_stuck = true;
        }
    }
    return has_spread;
}

bool naming_awaits(const struct client *writer) {
    FOR_EACH_MEMORY (memory, writer->broker) {
        LIST_FOR_EACH (struct seeker, seeker, &memory->seekers, link) {
            const struct buffer *buffer = find_named(memory, seeker->owner, seeker->name);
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

static uint32_t owner_named(const struct client *client, const Wire__BufferName *name) {
    return name->has_owner ? name->owner : client->payer.identity->principal;
}

static int check_open(const struct client *client, const struct memory *memory,
                      const Wire__OpenBuffer *request, struct error *report) {
    const struct device *device = memory->device;
    const size_t length = strlen(request->name->name);
    if (length == 0 || length > WIRE_NAME_BYTES_MAX)
        return error_set(report, -EINVAL, "a buffer's name has 1 to %d bytes", WIRE_NAME_BYTES_MAX);
    if (request->mode & ~(uint32_t)MODE_BITS)
        return error_set(report, -EINVAL,
                         "a buffer cannot have mode %04o; use only the bits of 0666",
                         request->mode);
    if ((unsigned)request->intent > WIRE__INTENT__INTENT_ACQUIRE)
        return error_set(report, -EOPNOTSUPP, "this daemon does not know the request; upgrade it");
    if (device->kind == WIRE__KIND__KIND_PINNED)
        return error_set(report, -EINVAL, "there are no buffers in pinned memory; use host");
    if (!(device->transports & buffer_transport(device)))
        return error_set(report, -ENODEV, "there are no buffers in %s: %s", device->name,
                         device->transport_note);
    if (request->intent == WIRE__INTENT__INTENT_CREATE &&
        owner_named(client, request->name) != client->payer.identity->principal)
        return error_set(report, -EPERM, "a buffer belongs to whoever makes it; name no owner");
    if (client->waiter_count >= WIRE_LEASES_MAX)
        return error_set(report, -ENOMEM, BROKER_TOO_MANY_REQUESTS);
    return admission_check(&client->accounts[memory->index], report);
}

static struct memory *memory_named(struct client *client, const Wire__BufferName *name,
                                   struct error *error) {
    if (!name) {
        error_set(error, 0, "it names no buffer");
        return NULL;
    }
    const struct account *account = account_in(client, name->memory, error);
    return account ? account->memory : NULL;
}

int naming_open(struct client *client, uint64_t request_id, const Wire__OpenBuffer *request,
                struct error *error) {
    struct memory *memory = memory_named(client, request->name, error);
    if (!memory)
        return -EBADMSG;
    const int r = check_open(client, memory, request, error);
    if (r < 0) {
        client_refuse(client, request_id, r, error->text);
        return 0;
    }
    struct seeker *seeker = malloc(sizeof *seeker);
    if (!seeker)
        return -ENOMEM;
    *seeker = (struct seeker){.client = client,
                              .request_id = request_id,
                              .deadline_ms = time_after(client->broker->now_ms, request->wait_ms),
                              .intent = request->intent,
                              .owner = owner_named(client, request->name),
                              .mode = request->mode | MODE_DEFAULT,
                              .ttl_ms = request->ttl_ms == TIME_NEVER ? 0 : request->ttl_ms,
                              .copy_wait_ms = request->copy_wait_ms,
                              .is_evictable = request->evictable};
    snprintf(seeker->name, sizeof seeker->name, "%s", request->name->name);
    client->waiter_count++;
    naming_serve(memory); /* those that came earlier are first to a name that has just come free */
    list_append(&memory->seekers, &seeker->link);
    serve_seeker(memory, seeker);
    return 0;
}

/* ---- A writer's requests ---- */

static struct buffer *find_draft(struct client *client, uint64_t request_id, uint64_t id) {
    struct buffer *buffer = MAP_FIND(&client->broker->buffers, id, struct buffer, id);
    if (buffer && buffer->writer == client)
        return buffer;
    client_refuse(client, request_id, -ENOENT,
                  "the buffer was removed while it was being written, or the daemon was lost "
                  "meanwhile; close it and make it anew");
    return NULL;
}

int naming_size(struct client *client, uint64_t request_id, const Wire__SizeBuffer *request) {
    struct buffer *buffer = find_draft(client, request_id, request->id);
    if (!buffer)
        return 0;
    if (buffer->segment || buffer->waiter) {
        client_refuse(client, request_id, -EINVAL, "the buffer has its memory already");
    } else if (request->size == 0 || request->size > BYTES_MAX) {
        client_refuse(client, request_id, -EINVAL, "a buffer has from 1 byte to 64 TiB");
    } else {
        buffer->size = request->size;
        return waiter_add_buffer(&client->accounts[buffer->memory->index], request_id, buffer,
                                 request->wait_ms);
    }
    return 0;
}

void naming_publish(struct client *client, uint64_t request_id,
                    const Wire__PublishBuffer *request) {
    struct buffer *buffer = find_draft(client, request_id, request->id);
    if (!buffer)
        return;
    struct error report;
    int r;
    if (!buffer->segment)
        r = error_set(&report, -EINVAL, "the buffer has no memory yet; allocate and fill it first");
    else if (strlen(request->metadata) > WIRE_METADATA_BYTES_MAX)
        r = error_set(&report, -EINVAL, "the metadata has more than %d bytes; put it in the buffer",
                      WIRE_METADATA_BYTES_MAX);
    else
        r = buffer_publish(buffer, request->metadata, &report);
    if (r < 0)
        client_refuse(client, request_id, r, report.text);
    else
        naming_answer(client, request_id, buffer, false);
}

void naming_close(struct client *client, uint64_t id) {
    struct opening *opening = MAP_FIND(&client->openings, id, struct opening, entry);
    if (opening)
        buffer_close_by(opening, client);
}

/* ---- An operator's requests ---- */

static void remove_of_cgroup(struct client *client, uint64_t request_id, const char *text) {
    char path[CGROUP_PATH_BYTES_MAX + 1];
    struct error report;
    const int r = cgroup_read_path(text, path, &report);
    if (r < 0) {
        client_refuse(client, request_id, r, report.text);
        return;
    }
    FOR_EACH_MEMORY (memory, client->broker)
        buffers_remove_of_cgroup(memory, path, client->payer.identity);
    client_confirm(client, request_id);
}

int naming_remove(struct client *client, uint64_t request_id, const Wire__BufferName *name,
                  struct error *error) {
    if (name && name->cgroup && name->cgroup[0]) {
        remove_of_cgroup(client, request_id, name->cgroup);
        return 0;
    }
    struct memory *memory = memory_named(client, name, error);
    if (!memory)
        return -EBADMSG;
    const struct identity *asker = client->payer.identity;
    const uint32_t owner = owner_named(client, name);
    if (owner != asker->principal && !client_is_admin(client, request_id, "remove others' buffers"))
        return 0;
    struct buffer *buffer = find_named(memory, owner, name->name);
    if (!buffer) {
        client_refuse(client, request_id, say_missing(memory, asker, owner, name->name, error),
                      error->text);
        return 0;
    }
    buffer_unname(buffer);
    client_confirm(client, request_id);
    return 0;
}

static bool is_listed(const struct buffer *buffer, const struct identity *asker) {
    return buffer->state != BUFFER_UNNAMED &&
           (identity_may_see(asker, buffer->payer.identity->principal) ||
            (buffer->state == BUFFER_PUBLISHED && buffer_is_readable(buffer, asker)));
}

int naming_list(struct client *client, uint64_t request_id) {
    Wire__Buffers body = WIRE__BUFFERS__INIT;
    body.buffers = wire_array_new(client->broker->buffers.count, sizeof **body.buffers);
    if (!body.buffers)
        return -ENOMEM;
    FOR_EACH_MEMORY (memory, client->broker)
        LIST_FOR_EACH (struct buffer, buffer, &memory->buffers, link)
            if (is_listed(buffer, client->payer.identity))
                describe(buffer, client, body.buffers[body.n_buffers++]);
    client_send(client, &WIRE_MESSAGE(BUFFERS, buffers, request_id, &body), -1);
    free(body.buffers);
    return 0;
}
