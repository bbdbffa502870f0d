/* What gpu/ keeps to itself about contexts. */
#pragma once

#include "client/src/gpu/gpu.h"
#include "common/driver.h"

/* The thread's innermost scope, or NULL. */
extern __thread struct gpu_scope *gpu_innermost __attribute__((tls_model("initial-exec")));

/* 0 until the driver has started, and in a forked child. */
int gpu_known_devices(void);
CUcontext gpu_context_handle(gpu_context context);
