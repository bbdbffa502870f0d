/* What gpu/ keeps to itself about contexts and calls. */
#pragma once

#include "client/src/gpu/gpu.h"
#include "common/driver.h"

/* The thread's innermost scope, or NULL. */
extern __thread struct gpu_scope *gpu_innermost __attribute__((tls_model("initial-exec")));

/* 0 until the driver has started, and in a forked child. */
int gpu_known_devices(void);
CUcontext gpu_context_handle(gpu_context context);

bool gpu_has_attribute(int device, CUdevice_attribute attribute);
/* See gpu_usual_properties(). */
CUmemAllocationProp gpu_page_properties(int device);

static inline int scope_status(void) {
    return gpu_innermost ? gpu_innermost->status : 0;
}

/* A call fails in many ways if its context has just ended. */
static inline int after(int status) {
    return status && status != GPU_NOT_READY && gpu_innermost &&
                   !gpu_context_is_alive(gpu_innermost->context)
               ? GPU_CONTEXT_ENDED
               : status;
}

#define CALL(name, ...)                                                                            \
    (scope_status() ? scope_status() : after((int)driver_calls.name(__VA_ARGS__)))
