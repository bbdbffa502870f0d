/* What can be known of the node's GPUs without CUDA. */
#pragma once

#include <stdbool.h>

#include "common/error.h"

#define PCI_DEVICES "/sys/bus/pci/devices"

/* Whether the bus has an NVIDIA GPU that no other driver has taken, as vfio-pci does for a guest.
 */
bool inventory_has_gpu(const char *pci_devices);
/* Whether NVML reaches the kernel's driver. */
bool inventory_has_driver(void);
/* On a node that has whole GPUs and others in MIG mode, lists the first for CUDA_VISIBLE_DEVICES,
 * for free(), and names the others in `note`. Otherwise NULL. */
char *inventory_whole_gpus(struct error *note);
