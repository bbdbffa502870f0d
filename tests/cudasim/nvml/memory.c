/* How much of a GPU is taken, and by whom. */
#include "library.h"

#include "tests/cudasim/driver/vram.h"

#include <stdlib.h>

#define RESERVED_BYTES ((uint64_t)6 << 20) /* the driver's own, beyond what CUDA shows */

/* Only privileged callers may ask the parent of MIG instances, and none is that here. */
static int memory_of(nvml_device device, int *physical) {
    const int result = device_of(device, physical);
    return result == NVML_SUCCESS && *physical == PARENT ? NVML_ERROR_NO_PERMISSION : result;
}

int nvmlDeviceGetMemoryInfo_v2(nvml_device device, struct nvml_memory_v2 *memory) {
    int physical;
    const int result = memory_of(device, &physical);
    if (result != NVML_SUCCESS)
        return result;
    if (memory->version != NVML_MEMORY_V2)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    if (settings.is_integrated)
        return NVML_ERROR_NOT_SUPPORTED;
    const uint64_t capacity = settings.capacity[physical], used = vram_used(physical);
    memory->total = capacity + RESERVED_BYTES;
    memory->reserved = RESERVED_BYTES;
    memory->used = used < capacity ? used : capacity;
    memory->free = capacity - memory->used;
    return NVML_SUCCESS;
}

int nvmlDeviceGetMemoryInfo(nvml_device device, struct nvml_memory *memory) {
    struct nvml_memory_v2 newer = {.version = NVML_MEMORY_V2};
    const int result = nvmlDeviceGetMemoryInfo_v2(device, &newer);
    if (result == NVML_SUCCESS)
        *memory = (struct nvml_memory){newer.total, newer.free, newer.used + newer.reserved};
    return result;
}

/* ---- Processes ---- */

struct census {
    struct nvml_process *processes;
    unsigned count;
};

/* The dead are left out, and those that the caller's PID namespace does not have. */
static void count_process(struct census *census, int physical, uint32_t process, uint64_t bytes) {
    const pid_t pid = node_pid(process);
    if (pid <= 0)
        return;
    unsigned i = 0;
    while (i < census->count && census->processes[i].pid != (unsigned)pid)
        i++;
    if (i == census->count) {
        const bool is_instance = settings_is_instance(physical);
        census->processes = resize(census->processes, ++census->count, sizeof *census->processes);
        census->processes[i] =
            (struct nvml_process){.pid = (unsigned)pid,
                                  .gpu_instance = is_instance ? gpu_instance_of(physical) : ~0U,
                                  .compute_instance = is_instance ? 0 : ~0U};
    }
    census->processes[i].bytes += bytes;
}

/* Memory counts for the process that made it, until that lets go; never for an importer. */
static int take_census(nvml_device device, unsigned *room, struct census *census) {
    int physical;
    const int result = memory_of(device, &physical);
    if (result != NVML_SUCCESS)
        return result;
    struct snapshot record;
    for (uint32_t i = 0; record_next(TABLE_CONTEXTS, &i, &record);)
        if (record.fields[CONTEXT_DEVICE] == (uint64_t)physical)
            count_process(census, physical, ref_owner(record.ref), 0);
    for (uint32_t i = 0; record_next(TABLE_ALLOCATIONS, &i, &record);)
        if (record.fields[ALLOCATION_DEVICE] == (uint64_t)physical && vram_is_makers(&record))
            count_process(census, physical, ref_owner(record.ref), record.fields[ALLOCATION_BYTES]);
    const bool fits = census->count <= *room;
    *room = census->count;
    return fits ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

int nvmlDeviceGetComputeRunningProcesses_v3(nvml_device device, unsigned *count,
                                            struct nvml_process *processes) {
    struct census census = {0};
    const int result = take_census(device, count, &census);
    for (unsigned i = 0; result == NVML_SUCCESS && i < census.count; i++)
        processes[i] = census.processes[i];
    free(census.processes);
    return result;
}

int nvmlDeviceGetComputeRunningProcesses(nvml_device device, unsigned *count,
                                         struct nvml_process_v1 *processes) {
    struct census census = {0};
    const int result = take_census(device, count, &census);
    for (unsigned i = 0; result == NVML_SUCCESS && i < census.count; i++)
        processes[i] = (struct nvml_process_v1){census.processes[i].pid, census.processes[i].bytes};
    free(census.processes);
    return result;
}

static int list_none(nvml_device device, unsigned *count) {
    int physical;
    *count = 0;
    return memory_of(device, &physical);
}

/* Those that draw compute too, and so are in both lists. */
int nvmlDeviceGetGraphicsRunningProcesses_v3(nvml_device device, unsigned *count,
                                             struct nvml_process *processes) {
    return settings.has_graphics ? nvmlDeviceGetComputeRunningProcesses_v3(device, count, processes)
                                 : list_none(device, count);
}

int nvmlDeviceGetMPSComputeRunningProcesses_v3(nvml_device device, unsigned *count,
                                               struct nvml_process *processes) {
    (void)processes;
    return list_none(device, count);
}
