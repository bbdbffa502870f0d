#pragma once

#include <cuda.h>

#include "client/shim/swap/spans.h"

/* The program's own mappings that lie side by side with the one at the address. */
struct span vmm_run_around(CUdeviceptr address);
