/* The names by which gpucache's other parts know the shim beneath the CUDA runtime. */
#pragma once

/* "off", "count", "cache" or "swap". */
#define SHIM_VARIABLE "GPUCACHE_SHIM"

#define SHIM_SONAME "libcuda.so.1" /* which is the driver's */
#define SHIM_PRELOAD_NAME "libgpucache-preload.so"

/* The forwarders, and the names under which they expect the real libraries. */
#define SHIM_FILE "libgpucache-shim.so"
#define SHIM_DRIVER_ALIAS "libgpucache-real-cuda.so"
#define SHIM_NVML_FILE "libgpucache-nvml.so"
#define SHIM_NVML_ALIAS "libgpucache-real-nvml.so"

/* In the folder of links: the forwarders' own folder. It has an empty library for each alias, so
 * that programs still start where the real one is missing, as in a container that shares /tmp. */
#define SHIM_HOME_LINK "home"

/* In the forwarders: void *(void), which gives the real library's handle, or NULL. */
#define SHIM_DRIVER_SYMBOL "gpucache_real_library"
