/* Who holds a GPU's memory, as NVML sees it. None of this makes a context. */
#pragma once

#include "daemon/backend/backend.h"

/* Sets the GPU's `lists_processes` if NVML works for it. It comes before the workers start. */
void processes_attach(struct device *gpu);
/* Serves WORK_LIST_PROCESSES. */
void processes_list(const struct device *gpu, struct work_item *work);
