#include "daemon/broker/requests/buffers.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/broker/core/reply.h"
#include "daemon/broker/quota/rule.h"
#include "daemon/broker/schedule/naming.h"
#include "daemon/broker/schedule/waiter.h"

enum { MODE_BITS = 0666, MODE_DEFAULT = 0600 };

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
                              .arrival_ms = client->broker->now_ms,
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
    seeker_serve(memory, seeker);
    return 0;
}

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
    struct buffer *buffer = naming_find(memory, owner, name->name);
    if (!buffer) {
        client_refuse(client, request_id,
                      naming_say_missing(memory, asker, owner, name->name, error), error->text);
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
                naming_describe(buffer, client, body.buffers[body.n_buffers++]);
    client_send(client, &WIRE_MESSAGE(BUFFERS, buffers, request_id, &body), -1);
    free(body.buffers);
    return 0;
}
