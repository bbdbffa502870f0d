/* Naming memories, and matching them with the daemon's. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "client/src/source/state.h"
#include "common/text.h"

/* By UUID: our ordinals follow our own CUDA_VISIBLE_DEVICES, not the daemon's. */
static bool is_same(const struct memory *memory, const Wire__Memory *served) {
    if (memory->device < 0)
        return served->kind == WIRE__KIND__KIND_HOST;
    return served->kind == WIRE__KIND__KIND_CUDA && served->uuid.len == WIRE_UUID_BYTES &&
           memcmp(served->uuid.data, memory->gpu.uuid, WIRE_UUID_BYTES) == 0;
}

void memory_match(struct memory *memory) {
    memory->index = -1;
    memory->import_fails = false;
    const Wire__Welcome *welcome = source.connected ? source.dial.welcome->welcome : NULL;
    for (size_t i = 0; welcome && i < welcome->n_memories; i++) {
        if (is_same(memory, welcome->memories[i])) {
            memory->index = (int)i;
            memory->lease_timeout_ms = welcome->memories[i]->lease_timeout_ms;
        }
    }
}

static int find_or_add(const struct memory *wanted, struct memory **found, struct error *error) {
    source_lock();
    *found = NULL;
    for (unsigned i = 0; i < source.memory_count; i++)
        if (strcmp(source.memories[i]->name, wanted->name) == 0)
            *found = source.memories[i];
    if (!*found && (*found = malloc(sizeof **found))) {
        **found = *wanted;
        list_init(&(*found)->outgoing);
        memory_match(*found);
        source.memories[source.memory_count++] = *found;
    }
    source_unlock();
    return *found ? 0 : out_of_host_memory(error);
}

int memory_by_device(int device, struct memory **memory, struct error *error) {
    const int count = gpu_device_count(error);
    if (count < 0)
        return count;
    if (device < 0)
        return error_set(error, -EIO, "CUDA cannot tell the current device");
    if (device >= count)
        return error_set(
            error, -ENODEV,
            "there is no cuda:%d: this process sees %d GPU%s; check CUDA_VISIBLE_DEVICES", device,
            count, count == 1 ? "" : "s");
    struct memory wanted = {.device = device};
    const int status = gpu_describe(device, &wanted.gpu);
    if (status != 0)
        return error_set(error, -ENODEV, "cuda:%d cannot be used: %s", device,
                         gpu_error_text(status));
    snprintf(wanted.name, sizeof wanted.name, "cuda:%d", device);
    wanted.total_bytes = wanted.gpu.total_bytes;
    return find_or_add(&wanted, memory, error);
}

int memory_by_name(const char *name, struct memory **memory, struct error *error) {
    if (strcasecmp(name, "host") == 0) {
        const uint64_t ram = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
        return find_or_add(&(struct memory){.name = "host", .device = -1, .total_bytes = ram},
                           memory, error);
    }
    if (strcasecmp(name, "cuda") == 0)
        return gpu_device_count(error) < 0 ? -ENODEV
                                           : memory_by_device(gpu_current_device(), memory, error);
    if (strncasecmp(name, "cuda:", 5) == 0) {
        const char *number = name + 5;
        const size_t digits = strspn(number, "0123456789");
        if (digits > 0 && digits < 8 && !number[digits])
            return memory_by_device((int)strtol(number, NULL, 10), memory, error);
    }
    return error_set(error, -ENODEV, "there is no memory \"%s\"; use cuda:N, cuda or host",
                     CLEAN(name));
}
