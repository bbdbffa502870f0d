/* The calls that the shim does more with than forward. Each hook takes the call and as many of its
 * arguments as it needs, five at most, and makes the call itself. */
#pragma once

#include "client/shim/entry.h"

/* allocate.c */
CUresult on_allocate(const struct call *call, CUdeviceptr *address, size_t size);
CUresult on_allocate_rows(const struct call *call, CUdeviceptr *address, size_t *pitch,
                          size_t width, size_t height);
CUresult on_free(const struct call *call, CUdeviceptr address);
CUresult on_free_async(const struct call *call, CUdeviceptr address);
CUresult on_share(const struct call *call, void *out, CUdeviceptr address);
CUresult on_ipc_export(const struct call *call, CUipcMemHandle *handle, CUdeviceptr address);
CUresult on_set_attribute(const struct call *call, const void *value, CUpointer_attribute attribute,
                          CUdeviceptr address);
CUresult on_get_attribute(const struct call *call, void *value, CUpointer_attribute attribute,
                          CUdeviceptr address);

/* arrays.c */
CUresult on_array(const struct call *call, void **array, const CUDA_ARRAY_DESCRIPTOR *shape);
CUresult on_array_3d(const struct call *call, void **array, const CUDA_ARRAY3D_DESCRIPTOR *shape);
CUresult on_mipmap(const struct call *call, void **array, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                   unsigned levels);
CUresult on_array_destroy(const struct call *call, void *array);

/* cache.c */
CUresult on_widen_reach(const struct call *call);
CUresult on_enable_peer(const struct call *call);

/* capture.c */
CUresult on_begin_capture(const struct call *call);
CUresult on_end_capture(const struct call *call);

/* lookup.c. It runs before anything is counted too. */
CUresult on_look_up(const struct call *call, const char *name, void **function, int version,
                    cuuint64_t flags);
static inline bool hook_is_lookup(hook_function hook) {
    return hook == (hook_function)on_look_up;
}

/* pools.c */
CUresult on_allocate_async(const struct call *call, CUdeviceptr *address, size_t size,
                           CUstream stream);
CUresult on_allocate_from_pool(const struct call *call, CUdeviceptr *address, size_t size,
                               CUmemoryPool handle, CUstream stream);
CUresult on_pool_create(const struct call *call, CUmemoryPool *handle,
                        const CUmemPoolProps *properties);
CUresult on_pool_destroy(const struct call *call, CUmemoryPool handle);
CUresult on_pool_trim(const struct call *call, CUmemoryPool handle);
CUresult on_graph_node(const struct call *call);

/* sizes.c */
CUresult on_memory_info(const struct call *call, size_t *unused, size_t *total);
CUresult on_total_memory(const struct call *call, size_t *total, CUdevice device);

/* tend.c */
CUresult on_retain_context(const struct call *call, CUcontext *context, CUdevice device);
CUresult on_end_context(const struct call *call);

/* vmm.c */
CUresult on_create(const struct call *call, CUmemGenericAllocationHandle *handle, size_t size,
                   const CUmemAllocationProp *properties);
CUresult on_retain(const struct call *call, CUmemGenericAllocationHandle *handle);
CUresult on_release(const struct call *call, CUmemGenericAllocationHandle handle);
CUresult on_map(const struct call *call, CUdeviceptr address, size_t size, size_t offset,
                CUmemGenericAllocationHandle handle);
CUresult on_unmap(const struct call *call, CUdeviceptr address, size_t size);

/* X(name, the version that brought the form, its symbol's suffix, hook). Forms with 32-bit sizes,
 * from before CUDA 3.2, are only forwarded. */
// clang-format off
#define HOOKS(X)                                                                                   \
    X(cuArray3DCreate, 3020, "_v2", on_array_3d)                                                   \
    X(cuArrayCreate, 3020, "_v2", on_array)                                                        \
    X(cuArrayDestroy, 2000, "", on_array_destroy)                                                  \
    X(cuCtxDestroy, 2000, "", on_end_context)                                                      \
    X(cuCtxDestroy, 4000, "_v2", on_end_context)                                                   \
    X(cuCtxDetach, 2000, "", on_end_context)                                                       \
    X(cuCtxEnablePeerAccess, 4000, "", on_enable_peer)                                             \
    X(cuDevicePrimaryCtxRelease, 7000, "", on_end_context)                                         \
    X(cuDevicePrimaryCtxRelease, 11000, "_v2", on_end_context)                                     \
    X(cuDevicePrimaryCtxReset, 7000, "", on_end_context)                                           \
    X(cuDevicePrimaryCtxReset, 11000, "_v2", on_end_context)                                       \
    X(cuDevicePrimaryCtxRetain, 7000, "", on_retain_context)                                       \
    X(cuDeviceTotalMem, 3020, "_v2", on_total_memory)                                              \
    X(cuGetProcAddress, 11030, "", on_look_up)                                                     \
    X(cuGetProcAddress, 12000, "_v2", on_look_up)                                                  \
    X(cuGraphAddMemAllocNode, 11040, "", on_graph_node)                                            \
    X(cuGraphAddNode, 12020, "", on_graph_node)                                                    \
    X(cuGraphAddNode, 12030, "_v2", on_graph_node)                                                 \
    X(cuGreenCtxCreate, 12040, "", on_widen_reach)                                                 \
    X(cuInit, 2000, "", call_driver) /* so that the library is loaded by then */                   \
    X(cuIpcGetMemHandle, 4010, "", on_ipc_export)                                                  \
    X(cuMemAlloc, 3020, "_v2", on_allocate)                                                        \
    X(cuMemAllocAsync, 11020, "", on_allocate_async)                                               \
    X(cuMemAllocFromPoolAsync, 11020, "", on_allocate_from_pool)                                   \
    X(cuMemAllocPitch, 3020, "_v2", on_allocate_rows)                                              \
    X(cuMemCreate, 10020, "", on_create)                                                           \
    X(cuMemFree, 3020, "_v2", on_free)                                                             \
    X(cuMemFreeAsync, 11020, "", on_free_async)                                                    \
    X(cuMemGetHandleForAddressRange, 11070, "", on_share)                                          \
    X(cuMemGetInfo, 3020, "_v2", on_memory_info)                                                   \
    X(cuMemMap, 10020, "", on_map)                                                                 \
    X(cuMemPoolCreate, 11020, "", on_pool_create)                                                  \
    X(cuMemPoolDestroy, 11020, "", on_pool_destroy)                                                \
    X(cuMemPoolTrimTo, 11020, "", on_pool_trim)                                                    \
    X(cuMemRelease, 10020, "", on_release)                                                         \
    X(cuMemRetainAllocationHandle, 11000, "", on_retain)                                           \
    X(cuMemUnmap, 10020, "", on_unmap)                                                             \
    X(cuMipmappedArrayCreate, 5000, "", on_mipmap)                                                 \
    X(cuMipmappedArrayDestroy, 5000, "", on_array_destroy)                                         \
    X(cuPointerGetAttribute, 4000, "", on_get_attribute)                                           \
    X(cuPointerSetAttribute, 6000, "", on_set_attribute)                                           \
    X(cuStreamBeginCapture, 10000, "", on_begin_capture)                                           \
    X(cuStreamBeginCapture, 10010, "_v2", on_begin_capture)                                        \
    X(cuStreamBeginCaptureToGraph, 12030, "", on_begin_capture)                                    \
    X(cuStreamEndCapture, 10000, "", on_end_capture)
// clang-format on
