#include "daemon/broker/memory/outside.h"

#include <stdlib.h>

#include "daemon/broker/memory/budget.h"

static bool is_measuring(const struct memory *memory) {
    return memory->outside.begun != memory->outside.finished;
}

static void measure(struct memory *memory) {
    memory->outside.begun = ++memory->broker->serial;
    memory->outside.begun_ms = memory->broker->now_ms;
    memory->outside.counted = budget_allocated(memory);
    memory->outside.work = (struct work_item){.kind = WORK_LIST_PROCESSES,
                                              .processes = &memory->outside.found,
                                              .free_bytes = FREE_BYTES_UNKNOWN};
    memory->broker->host.submit(memory->broker->host.context, memory->index, &memory->outside.work);
}

bool outside_is_known(struct memory *memory, uint64_t ticket) {
    if (!memory->device->lists_processes || memory->outside.finished > ticket)
        return true;
    if (!is_measuring(memory))
        measure(memory);
    return false;
}

void outside_watch(struct memory *memory, uint64_t interval_ms) {
    if (memory->device->lists_processes && !is_measuring(memory) &&
        is_due(memory->broker, memory->outside.begun_ms + interval_ms))
        measure(memory);
}

/* What a context, with its modules and libraries, takes at most. */
static uint64_t context_bytes(const struct memory *memory) {
    return min_u64(GIB, memory->device->total_bytes / 16);
}

/* What the driver lists under the client's pid, and the books have. */
static uint64_t counted_bytes(const struct account *account) {
    uint64_t bytes = account->orphaned;
    LIST_FOR_EACH (struct segment, segment, &account->leases, place_link)
        bytes += segment->resource.transport == WIRE__TRANSPORT__TRANSPORT_IPC ? 0 : segment->size;
    return bytes;
}

/* Of a client, only what is not in the books, and then only if that is more than a context. */
static uint64_t outside_bytes(const struct memory *memory, const struct device_process *process) {
    struct broker *broker = memory->broker;
    uint64_t bytes = process->pid == broker->host.pid ? 0 : process->bytes, least = 0;
    LIST_FOR_EACH (struct client, client, &broker->clients, link) {
        if (client->pid == process->pid && client->page) {
            bytes = excess(bytes, counted_bytes(&client->accounts[memory->index]));
            least = context_bytes(memory);
        }
    }
    return bytes > least ? bytes : 0;
}

static int largest_first(const void *left, const void *right) {
    const uint64_t a = ((const struct device_process *)left)->bytes,
                   b = ((const struct device_process *)right)->bytes;
    return (a < b) - (a > b);
}

/* The pids are the node's. A daemon in another PID namespace cannot tell its own clients among
 * them, or is given none, so the device's own figure has the last word. */
static void classify(struct memory *memory, uint64_t uncounted) {
    const struct process_list *found = &memory->outside.found;
    struct process_list *outsiders = &memory->outside.processes;
    const uint64_t margin = context_bytes(memory);
    uint64_t listed = 0;
    for (unsigned i = 0; i < found->count; i++) {
        struct device_process process = found->entries[i];
        process.bytes = outside_bytes(memory, &process);
        if (process.bytes == 0 || process.bytes > uncounted + margin)
            continue;
        outsiders->entries[outsiders->count++] = process;
        listed += process.bytes;
    }
    qsort(outsiders->entries, outsiders->count, sizeof outsiders->entries[0], largest_first);
    memory->outside.taken = max_u64(min_u64(listed, uncounted), excess(uncounted, margin));
    memory->outside.bytes = found->count > 0 ? min_u64(listed, uncounted) : memory->outside.taken;
}

void outside_measured(struct memory *memory) {
    const struct work_item *work = &memory->outside.work;
    memory->outside.finished = memory->outside.begun;
    memory->outside.bytes = memory->outside.taken = memory->outside.processes.count = 0;
    if (work->result < 0 || work->free_bytes == FREE_BYTES_UNKNOWN)
        return;
    const uint64_t counted = max_u64(memory->outside.counted, budget_allocated(memory));
    classify(memory, excess(memory->device->total_bytes, work->free_bytes + counted));
}
