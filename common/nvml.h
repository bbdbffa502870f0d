/* The documented parts of NVML that gpucache uses. The library comes with the driver and is loaded
 * at run time; its header is not in every toolkit. Each call gives 0 or an error. */
#pragma once

#include <stdint.h>

#include "common/error.h"

enum {
    NVML_SUCCESS = 0,
    NVML_ERROR_UNINITIALIZED = 1,
    NVML_ERROR_INVALID_ARGUMENT = 2,
    NVML_ERROR_NOT_SUPPORTED = 3,
    NVML_ERROR_NO_PERMISSION = 4,
    NVML_ERROR_NOT_FOUND = 6,
    NVML_ERROR_INSUFFICIENT_SIZE = 7,
    NVML_ERROR_DRIVER_NOT_LOADED = 9,
    NVML_ERROR_LIBRARY_NOT_FOUND = 12,
    NVML_ERROR_ARGUMENT_VERSION_MISMATCH = 25,
};
enum { NVML_TEXT_BYTES = 96 }; /* of a UUID or a name */

/* A whole GPU, or a MIG instance. */
typedef struct nvmlDevice_st *nvml_device;

/* The total includes what the driver reserves for itself, which CUDA's does not. So does `used`. */
struct nvml_memory {
    unsigned long long total, free, used;
};

/* Here `used` leaves that out. */
struct nvml_memory_v2 {
    unsigned version;
    unsigned long long total, reserved, free, used;
};
#define NVML_MEMORY_V2 ((unsigned)sizeof(struct nvml_memory_v2) | 2U << 24)

struct nvml_process {
    unsigned pid;
    unsigned long long bytes; /* or NVML_BYTES_UNKNOWN */
    unsigned gpu_instance, compute_instance;
};
#define NVML_BYTES_UNKNOWN (~0ULL)

/* `count` gives the room, and gets the number of processes, also when that is too small. */
typedef int nvml_lister(nvml_device device, unsigned *count, struct nvml_process *processes);

int nvmlInit_v2(void);
int nvmlShutdown(void);
const char *nvmlErrorString(int result);
int nvmlDeviceGetCount_v2(unsigned *count);
int nvmlDeviceGetHandleByIndex_v2(unsigned index, nvml_device *device);
int nvmlDeviceGetHandleByUUID(const char *uuid, nvml_device *device);
int nvmlDeviceGetUUID(nvml_device device, char *uuid, unsigned size);
int nvmlDeviceGetName(nvml_device device, char *name, unsigned size);
int nvmlDeviceGetMinorNumber(nvml_device device, unsigned *minor);
int nvmlDeviceGetMemoryInfo(nvml_device device, struct nvml_memory *memory);
int nvmlDeviceGetMemoryInfo_v2(nvml_device device, struct nvml_memory_v2 *memory);
nvml_lister nvmlDeviceGetComputeRunningProcesses_v3, nvmlDeviceGetGraphicsRunningProcesses_v3,
    nvmlDeviceGetMPSComputeRunningProcesses_v3;
int nvmlDeviceGetMigMode(nvml_device device, unsigned *current, unsigned *pending);
int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvml_device instance, nvml_device *device);
int nvmlDeviceGetGpuInstanceId(nvml_device instance, unsigned *id);
int nvmlDeviceGetComputeInstanceId(nvml_device instance, unsigned *id);

/* Every driver that runs CUDA 12 has them all. */
#define NVML_CALLS(X)                                                                              \
    X(init, nvmlInit_v2)                                                                           \
    X(shut_down, nvmlShutdown)                                                                     \
    X(error_text, nvmlErrorString)                                                                 \
    X(count, nvmlDeviceGetCount_v2)                                                                \
    X(by_index, nvmlDeviceGetHandleByIndex_v2)                                                     \
    X(by_uuid, nvmlDeviceGetHandleByUUID)                                                          \
    X(uuid, nvmlDeviceGetUUID)                                                                     \
    X(name, nvmlDeviceGetName)                                                                     \
    X(minor_number, nvmlDeviceGetMinorNumber)                                                      \
    X(memory, nvmlDeviceGetMemoryInfo)                                                             \
    X(memory_v2, nvmlDeviceGetMemoryInfo_v2)                                                       \
    X(compute_processes, nvmlDeviceGetComputeRunningProcesses_v3)                                  \
    X(graphics_processes, nvmlDeviceGetGraphicsRunningProcesses_v3)                                \
    X(mps_processes, nvmlDeviceGetMPSComputeRunningProcesses_v3)                                   \
    X(mig_mode, nvmlDeviceGetMigMode)                                                              \
    X(parent, nvmlDeviceGetDeviceHandleFromMigDeviceHandle)                                        \
    X(gpu_instance, nvmlDeviceGetGpuInstanceId)                                                    \
    X(compute_instance, nvmlDeviceGetComputeInstanceId)

struct nvml {
#define NVML_MEMBER(member, function) __typeof__(function) *(member);
    NVML_CALLS(NVML_MEMBER)
#undef NVML_MEMBER
};

/* Loads and starts the library. Returns 0, which a call of shut_down() undoes, or -ENODEV. */
int nvml_start(struct nvml *nvml, struct error *error);
/* Finds the GPU or the MIG instance that CUDA knows by `uuid`, and gives NVML's result. */
int nvml_find(const struct nvml *nvml, const uint8_t uuid[16], nvml_device *device);
