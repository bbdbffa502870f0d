#include "daemon/backend/processes.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/bytes.h"
#include "common/nvml.h"
#include "common/procfs.h"
#include "common/text.h"

enum { FIRST_ROOM = 64, ROOM_MAX = 1 << 16, PROC_PATH_BYTES = 48 };

/* Once started, it stays so. */
static struct nvml nvml;

void processes_attach(struct device *gpu) {
    static bool has_started;
    struct error ignored;
    has_started = has_started || nvml_start(&nvml, &ignored) == 0;
    if (!has_started || nvml_find(&nvml, gpu->uuid, &gpu->nvml) != NVML_SUCCESS)
        return;
    unsigned count = 0;
    const int result = nvml.compute_processes(gpu->nvml, &count, NULL);
    gpu->lists_processes = result == NVML_SUCCESS || result == NVML_ERROR_INSUFFICIENT_SIZE;
}

/* A process that computes and draws is in two of NVML's lists, with all its memory in each. */
static void add(struct process_list *list, uint32_t pid, uint64_t bytes) {
    struct device_process *const end = list->entries + list->count;
    struct device_process *same = list->entries, *smallest = list->entries;
    for (; same < end && same->pid != pid; same++)
        if (same->bytes < smallest->bytes)
            smallest = same;
    const bool is_new = same == end, has_room = list->count < DEVICE_PROCESSES_MAX;
    struct device_process *place = is_new && !has_room ? smallest : same;
    if (is_new && has_room)
        list->count++;
    else if (place->bytes >= bytes)
        return;
    *place = (struct device_process){.pid = pid, .uid = UID_UNKNOWN, .bytes = bytes};
}

static int add_all(struct process_list *list, nvml_lister *lister, nvml_device device) {
    int result = NVML_ERROR_INSUFFICIENT_SIZE;
    for (unsigned room = FIRST_ROOM; result == NVML_ERROR_INSUFFICIENT_SIZE && room <= ROOM_MAX;
         room *= 4) {
        /* Twice what it needs, since the first drivers of release 535 wrote longer entries. */
        struct nvml_process *found = calloc(2 * (size_t)room, sizeof *found);
        if (!found)
            break;
        unsigned count = room;
        result = lister(device, &count, found);
        for (unsigned i = 0; result == NVML_SUCCESS && i < count; i++)
            add(list, found[i].pid, found[i].bytes == NVML_BYTES_UNKNOWN ? 0 : found[i].bytes);
        free(found);
    }
    return result;
}

static void identify(struct device_process *process) {
    char path[PROC_PATH_BYTES];
    snprintf(path, sizeof path, "/proc/%u/comm", process->pid);
    char *name = procfs_find(path, "");
    text_clean(process->name, sizeof process->name, name ? name : "");
    free(name);
    snprintf(path, sizeof path, "/proc/%u/status", process->pid);
    char *uids = procfs_find(path, "Uid:"), *effective;
    if (uids) {
        (void)strtoul(uids, &effective, 10);
        process->uid = (uint32_t)strtoul(effective, NULL, 10);
    }
    free(uids);
}

/* Neither NVML's free figure nor CUDA's total has what the driver reserves, so the two go together.
 */
static uint64_t free_bytes(const struct device *gpu) {
    if (gpu->is_integrated)
        return procfs_shared_free(gpu->total_bytes, FREE_BYTES_UNKNOWN);
    struct nvml_memory memory;
    return nvml.memory(gpu->nvml, &memory) == NVML_SUCCESS ? min_u64(memory.free, gpu->total_bytes)
                                                           : FREE_BYTES_UNKNOWN;
}

void processes_list(const struct device *gpu, struct work_item *work) {
    struct process_list *list = work->processes;
    list->count = 0;
    work->free_bytes = free_bytes(gpu);
    const int result = add_all(list, nvml.compute_processes, gpu->nvml);
    if (result != NVML_SUCCESS) {
        work->result = -EIO;
        work->reason = nvml.error_text(result);
        return;
    }
    /* Not every GPU has these. */
    add_all(list, nvml.graphics_processes, gpu->nvml);
    add_all(list, nvml.mps_processes, gpu->nvml);
    for (unsigned i = 0; i < list->count; i++)
        identify(&list->entries[i]);
}
