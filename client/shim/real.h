/* NVIDIA's own library, behind a forwarder that has taken its name. */
#pragma once

/* Its handle, or NULL. Each forwarder defines this: see SHIM_DRIVER_SYMBOL. */
__attribute__((visibility("default"))) void *gpucache_real_library(void);
