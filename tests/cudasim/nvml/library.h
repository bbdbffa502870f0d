/* libnvidia-ml.so.1: what gpucache and PyTorch ask of NVML. Like the real library it ignores
 * CUDA_VISIBLE_DEVICES. It shares the node's state with libcuda.so.1, and nothing else. */
#pragma once

#include "tests/cudasim/driver/settings.h"

#pragma GCC visibility push(default)
#include "common/nvml.h"

struct nvml_process_v1 {
    unsigned pid;
    unsigned long long bytes;
};

/* What only PyTorch asks. */
int nvmlInit(void);
int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, nvml_device *device);
int nvmlDeviceGetComputeRunningProcesses(nvml_device device, unsigned *count,
                                         struct nvml_process_v1 *processes);
int nvmlDeviceGetNvLinkRemoteDeviceType(nvml_device device, unsigned link, void *type);
int nvmlDeviceGetNvLinkRemotePciInfo_v2(nvml_device device, unsigned link, void *pci);
int nvmlSystemGetCudaDriverVersion_v2(int *version);
#pragma GCC visibility pop

enum { PARENT = DEVICES_MAX }; /* of the MIG instances, in place of a physical device */

/* Gives the handle's physical device, or an error. */
int device_of(nvml_device device, int *physical);
/* Minor numbers are not in the devices' order. */
unsigned minor_of(int physical);
unsigned gpu_instance_of(int physical);

/* Makes the device nodes that are missing, and returns the control node, or -1. */
int nodes_open(const char *folder);
