#include "daemon/broker/core/books.h"

#include <errno.h>
#include <stdio.h>
#include <strings.h>

#include "common/memory_name.h"

enum { DYING_MS_MAX = 3000 };

bool client_is_dying(struct client *client) {
    if (!page_owner_died(client->page))
        return false;
    if (!client->died_ms)
        client->died_ms = client->broker->now_ms;
    return !is_due(client->broker, client->died_ms + DYING_MS_MAX);
}

bool memory_is_named(const struct memory *memory, const char *name) {
    const struct device *device = memory->device;
    return memory_name_covers(name, device->name,
                              device->product[0] ? uuid_format(device->uuid).text : "");
}

int memory_say_unknown(const struct broker *broker, const char *name, struct error *error) {
    error_set(error, 0, "the daemon has no memory \"%s\"; it serves", CLEAN(name));
    for (unsigned i = 0; i < broker->memory_count; i++)
        error_append(error, " %s", broker->memories[i].device->name);
    return -ENODEV;
}

void memory_submit(struct memory *memory, struct work_item *work, enum work_kind kind,
                   struct resource *resource, uint64_t size) {
    *work = (struct work_item){
        .kind = kind, .size = size, .resource = resource, .free_bytes = FREE_BYTES_UNKNOWN};
    if (kind == WORK_ALLOCATE)
        work->must_zero =
            resource->transport == WIRE__TRANSPORT__TRANSPORT_VMM || memory->has_had_strangers;
    if (kind == WORK_ALLOCATE || kind == WORK_CREATE_EVENT || kind == WORK_MEASURE)
        memory->has_context = memory->device->kind == WIRE__KIND__KIND_CUDA;
    memory->broker->host.submit(memory->broker->host.context, memory->index, work);
}

struct uuid_text memory_lasting_name(const struct memory *memory) {
    if (memory_is_gpu(memory))
        return uuid_format(memory->device->uuid);
    struct uuid_text name;
    snprintf(name.text, sizeof name.text, "%s", memory->device->name);
    return name;
}

struct memory *memory_by_lasting_name(struct broker *broker, const char *name) {
    FOR_EACH_LIMITED (memory, broker)
        if (strcasecmp(memory_lasting_name(memory).text, name) == 0)
            return memory;
    return NULL;
}
