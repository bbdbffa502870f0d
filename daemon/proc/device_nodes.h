/* The files that a process must open to use a GPU, as NVIDIA's MIG guide and NVML describe them. */
#pragma once

#include "daemon/backend/backend.h"

/* Gives each GPU its nodes, or its no_nodes_reason. */
void device_nodes_find(struct device *gpus, unsigned count);
/* Says what a descriptor is, without asking the server of its file system, which may be a client.
 */
struct open_file open_file_of(int descriptor);
