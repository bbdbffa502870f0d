#include "context.h"

#include "settings.h"

static struct ref contexts[DEVICES_MAX];

bool context_exists(int device) {
    return contexts[device].tag;
}

cudaError_t context_make(int device) {
    const int physical = settings.physical[device];
    if (context_exists(device))
        return cudaSuccess;
    if (settings.exclusive && !node_take_device(physical, settings.is_mps_client))
        return cudaErrorDevicesUnavailable;
    contexts[device] = record_add(TABLE_CONTEXTS, (uint64_t[RECORD_FIELDS]){(uint64_t)physical});
    return cudaSuccess;
}

void context_drop(int device) {
    node_give_device_back(settings.physical[device]);
    record_drop(TABLE_CONTEXTS, contexts[device]);
    contexts[device] = (struct ref){0};
}

bool context_is_locked_out(int device) {
    return settings.exclusive &&
           !node_can_take_device(settings.physical[device], settings.is_mps_client);
}

/* Counts the records of the living, and drops those of the dead. */
static unsigned count(enum table table, uint64_t device, pid_t pid) {
    unsigned found = 0;
    struct snapshot record;
    for (uint32_t i = 0; record_next(table, &i, &record);) {
        const uint32_t owner = ref_owner(record.ref);
        if (!node_is_alive(owner))
            record_drop(table, record.ref);
        else if (record.fields[CONTEXT_DEVICE] == device)
            found += pid == CONTEXT_ANY_PID || node_pid(owner) == pid;
    }
    return found;
}

unsigned context_count(int physical, pid_t pid) {
    return count(TABLE_CONTEXTS, (uint64_t)physical, pid);
}

void context_join_mps(void) {
    if (settings.is_mps_client)
        record_add(TABLE_MPS_CLIENTS, (uint64_t[RECORD_FIELDS]){0});
}

bool context_is_mps_client(pid_t pid) {
    return count(TABLE_MPS_CLIENTS, 0, pid);
}
