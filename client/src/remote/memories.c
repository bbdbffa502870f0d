#include "client/src/remote/memories.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/src/base/state.h"
#include "client/src/remote/connection.h"
#include "common/memory_name.h"
#include "common/text.h"

static bool is_same(const struct memory *memory, const Wire__Memory *served) {
    return (memory->device < 0 || served->uuid.len == WIRE_UUID_BYTES) &&
           memory_is(memory, served->kind, served->uuid.data);
}

void memory_match(struct memory *memory) {
    DEBUG_ASSERT(state_is_locked());
    memory->index = -1;
    memory->failed_transports = 0;
    memory->room = 0;
    const Wire__Welcome *welcome = connection.connected ? connection.dial.welcome->welcome : NULL;
    for (size_t i = 0; welcome && i < welcome->n_memories; i++) {
        if (is_same(memory, welcome->memories[i]) && !welcome->memories[i]->denial[0]) {
            memory->index = (int)i;
            memory->counts_pages = welcome->counts_pages;
            memory->has_vmm = welcome->memories[i]->transports & WIRE__TRANSPORT__TRANSPORT_VMM;
            memory->capacity = welcome->memories[i]->capacity;
            memory->lease_timeout_ms = welcome->memories[i]->lease_timeout_ms;
        }
    }
}

const char *memory_denial(const struct memory *memory) {
    const Wire__Welcome *welcome = connection.dial.welcome->welcome;
    for (size_t i = 0; i < welcome->n_memories; i++)
        if (is_same(memory, welcome->memories[i]))
            return welcome->memories[i]->denial;
    return "";
}

struct memory *memory_number(unsigned i) {
    state_lock();
    struct memory *memory = i < connection.memory_count ? connection.memories[i] : NULL;
    state_unlock();
    return memory;
}

uint64_t memory_capacity(const struct memory *memory, bool of_daemon) {
    state_lock();
    const uint64_t bytes = of_daemon && memory->index >= 0 ? memory->capacity : memory->total_bytes;
    state_unlock();
    return bytes;
}

static int find_or_add(const struct memory *wanted, struct memory **found, struct error *error) {
    state_lock();
    *found = NULL;
    for (unsigned i = 0; i < connection.memory_count; i++)
        if (strcmp(connection.memories[i]->name, wanted->name) == 0)
            *found = connection.memories[i];
    if (!*found && (*found = malloc(sizeof **found))) {
        **found = *wanted;
        list_init(&(*found)->outgoing);
        memory_match(*found);
        connection.memories[connection.memory_count++] = *found;
    }
    state_unlock();
    return *found ? 0 : out_of_host_memory(error);
}

/* A `device` of -1 is the current one. */
static int on_device(enum memory_kind kind, int device, struct memory **memory,
                     struct error *error) {
    const int count = gpu_device_count(error);
    if (count < 0)
        return count;
    if (device < 0)
        device = gpu_current_device();
    if (device < 0)
        return error_set(error, -EIO, "CUDA cannot tell the current device");
    if (device >= count)
        return error_set(
            error, -ENODEV,
            "there is no cuda:%d: this process sees %d GPU%s; check CUDA_VISIBLE_DEVICES", device,
            count, count == 1 ? "" : "s");
    struct memory wanted = {.kind = kind, .device = device};
    const int status = gpu_describe(device, &wanted.gpu);
    if (status != 0)
        return error_set(error, -ENODEV, "cuda:%d cannot be used: %s", device,
                         gpu_error_text(status));
    snprintf(wanted.name, sizeof wanted.name, "%s:%hu", kind == MEMORY_CUDA ? "cuda" : "managed",
             (unsigned short)device);
    wanted.total_bytes = wanted.gpu.total_bytes;
    return find_or_add(&wanted, memory, error);
}

static int on_host(enum memory_kind kind, struct memory **memory, struct error *error) {
    if (kind == MEMORY_PINNED && gpu_device_count(error) < 0)
        return -ENODEV;
    struct memory wanted = {.kind = kind, .device = -1};
    snprintf(wanted.name, sizeof wanted.name, "%s", kind == MEMORY_HOST ? "host" : "pinned");
    wanted.total_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    return find_or_add(&wanted, memory, error);
}

int memory_by_name(const char *name, struct memory **memory, struct error *error) {
    const struct memory_name named = memory_name_parse(name);
    if (named.kind == NAMED_HOST || named.kind == NAMED_PINNED)
        return on_host(named.kind == NAMED_HOST ? MEMORY_HOST : MEMORY_PINNED, memory, error);
    if (named.kind == NAMED_CUDA || named.kind == NAMED_MANAGED)
        return on_device(named.kind == NAMED_CUDA ? MEMORY_CUDA : MEMORY_MANAGED, named.device,
                         memory, error);
    return error_set(error, -ENODEV,
                     "there is no memory \"%s\"; use cuda:N, managed:N, pinned or host",
                     CLEAN(name));
}

/* The pools that the child inherits still point to them. */
void memories_after_fork(void) {
    for (unsigned i = 0; i < connection.memory_count; i++) {
        struct memory *memory = connection.memories[i];
        struct memory fresh = {.kind = memory->kind,
                               .device = memory->device,
                               .gpu = memory->gpu,
                               .total_bytes = memory->total_bytes,
                               .index = -1,
                               .told_local = memory->told_local};
        memcpy(fresh.name, memory->name, sizeof fresh.name);
        *memory = fresh;
        list_init(&memory->outgoing);
    }
}
