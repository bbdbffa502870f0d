/* The CUDA calls that only sleep makes. They return 0 or a CUDA error code, and belong in a scope.
 */
#pragma once

#include "client/src/gpu/digest.h"
#include "client/src/gpu/gpu.h"

/* A CUmemGenericAllocationHandle, and a CUmemAllocationProp. */
typedef uint64_t gpu_handle;
struct gpu_properties {
    uint64_t words[4];
};

/* A bit for each device. */
struct gpu_access {
    uint64_t readers, writers;
};

/* These two need no scope. */
bool gpu_has_vmm(int device);
/* Like cudaMalloc's, its memory can be exported and registered for RDMA where the device allows. */
struct gpu_properties gpu_usual_properties(int device);

int gpu_handle_create(gpu_handle *handle, uint64_t size, const struct gpu_properties *properties);
int gpu_handle_release(gpu_handle handle);
int gpu_handle_map(void *address, uint64_t size, gpu_handle handle);
/* For each of `devices`, in one call. */
int gpu_set_access(void *address, uint64_t size, uint64_t devices, struct gpu_access access);

/* These three do not wait, unless the host's memory is pageable. */
int gpu_start_copy(void *to, const void *from, uint64_t size, gpu_stream stream);
int gpu_start_zeroing(void *address, uint64_t size, gpu_stream stream);
typedef struct CUfunc_st *gpu_kernel;
int gpu_start_digests(gpu_kernel kernel, const void *address, uint64_t chunks,
                      struct digest_key key, struct digest *digests, gpu_stream stream);
/* Both end with the context. */
int gpu_load_digest_kernel(gpu_kernel *kernel);
int gpu_malloc_pinned(void **address, uint64_t size);
/* It may wait for kernels. */
int gpu_free_pinned(void *address);
