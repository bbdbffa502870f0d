/* The simulated machine, as the environment describes it. */
#pragma once

#include "node.h"

#include <cuda_runtime_api.h>

enum { FIRST_BUS = 1 }; /* of PCI; each GPU has the next */
enum { UUID_TEXT_BYTES = 41 };

/* A "physical" device is a position in CUDASIM_DEVICES; a plain device is this process's ordinal.
 */
struct settings {
    bool has_driver, is_ready;
    bool is_strict; /* beyond a GPU, where CUDA promises nothing */
    bool exclusive;
    bool has_vmm, has_rdma, has_peers, has_context_events;
    bool has_ipc_across; /* users and PID namespaces */
    bool has_nvml, has_graphics;
    bool is_integrated;
    bool is_mig; /* the visible devices are instances */
    bool is_mps_client;
    int physical_count;
    int whole_count;                /* the rest are MIG instances of one more GPU */
    uint64_t capacity[DEVICES_MAX]; /* by physical device */
    int visible_count;
    int physical[DEVICES_MAX]; /* by device */
    uint64_t delay_us;
    uint64_t seed;
};

extern struct settings settings;

void settings_read(void);
cudaUUID_t settings_uuid(int physical);
const char *settings_uuid_text(int physical, char text[UUID_TEXT_BYTES]);
bool settings_is_instance(int physical);
/* The position of the whole GPU that it is, or is a part of. */
int settings_board(int physical);
/* Its UUID, except under MIG. */
cudaUUID_t settings_parent_uuid(int physical);
/* -1 if the device is hidden. */
int settings_ordinal(int physical);
/* Calls `take` on each item of a comma list, until it returns false. */
void settings_each(const char *list, bool (*take)(char *item));
/* Ends the process, naming the variable, unless all of the text is a number. */
uint64_t settings_number(const char *variable, const char *text);
