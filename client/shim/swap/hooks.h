/* The hooks of --swap, which come before those of counting and leave to them what they do not
 * serve. Unless calls.txt lets a call pass, its hook begins inside the gate. */
#pragma once

#include "client/shim/entry.h"

typedef CUmemGenericAllocationHandle vmm_handle;

/* allocate.c */
CUresult swap_allocate(const struct call *call, CUdeviceptr *address, size_t size);
CUresult swap_allocate_rows(const struct call *call, CUdeviceptr *address, size_t *pitch,
                            size_t width, size_t height, word element_size);
CUresult swap_free(const struct call *call, CUdeviceptr address);

/* contexts.c */
CUresult swap_create_context(const struct call *call);
CUresult swap_create_context_v3(const struct call *call);
CUresult swap_create_context_v4(const struct call *call);
CUresult swap_end_context(const struct call *call);
CUresult swap_enable_peer(const struct call *call, CUcontext peer);

/* ordered.c */
CUresult swap_allocate_async(const struct call *call, CUdeviceptr *address, size_t size,
                             CUstream stream);
CUresult swap_allocate_from_pool(const struct call *call, CUdeviceptr *address, size_t size,
                                 CUmemoryPool pool, CUstream stream);
CUresult swap_free_async(const struct call *call, CUdeviceptr address, CUstream stream);
CUresult swap_pool_create(const struct call *call, CUmemoryPool *pool,
                          const CUmemPoolProps *properties);
CUresult swap_pool_destroy(const struct call *call, CUmemoryPool pool);
CUresult swap_pool_trim(const struct call *call, CUmemoryPool pool);
CUresult swap_pool_get(const struct call *call, CUmemoryPool pool, CUmemPool_attribute attribute,
                       cuuint64_t *value);
CUresult swap_pool_set(const struct call *call, CUmemoryPool pool, CUmemPool_attribute attribute);
CUresult swap_pool_set_access(const struct call *call, CUmemoryPool pool,
                              const CUmemAccessDesc *list, size_t count);

/* pointers.c */
CUresult swap_address_range(const struct call *call, CUdeviceptr *base, size_t *size,
                            CUdeviceptr address);
CUresult swap_get_attribute(const struct call *call, void *value, CUpointer_attribute attribute,
                            CUdeviceptr address);
CUresult swap_get_attributes(const struct call *call, unsigned count,
                             CUpointer_attribute *attributes, void **values, CUdeviceptr address);
CUresult swap_set_attribute(const struct call *call, const unsigned *value,
                            CUpointer_attribute attribute, CUdeviceptr address);
CUresult swap_share_range(const struct call *call, void *out, CUdeviceptr address, size_t size);

/* exports.c and imports.c */
CUresult swap_ipc_export(const struct call *call, CUipcMemHandle *handle, CUdeviceptr address);
CUresult swap_ipc_open(const struct call *call, CUdeviceptr *address);
CUresult swap_ipc_close(const struct call *call, CUdeviceptr address);

/* vmm.c */
CUresult swap_create(const struct call *call, vmm_handle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags);
CUresult swap_retain(const struct call *call, vmm_handle *handle, CUdeviceptr address);
CUresult swap_release(const struct call *call, vmm_handle handle);
CUresult swap_map(const struct call *call, CUdeviceptr address, size_t size, size_t offset,
                  vmm_handle handle, unsigned long long flags);
CUresult swap_unmap(const struct call *call, CUdeviceptr address, size_t size);
CUresult swap_set_access(const struct call *call, CUdeviceptr address, size_t size,
                         const CUmemAccessDesc *list, size_t count);
CUresult swap_get_properties(const struct call *call);
CUresult swap_export(const struct call *call);
CUresult swap_bind(const struct call *call);

/* As HOOKS. */
// clang-format off
#define SWAP_HOOKS(X)                                                                              \
    X(cuCtxCreate, 2000, "", swap_create_context)                                                  \
    X(cuCtxCreate, 3020, "_v2", swap_create_context)                                               \
    X(cuCtxCreate, 11040, "_v3", swap_create_context_v3)                                           \
    X(cuCtxCreate, 12050, "_v4", swap_create_context_v4)                                           \
    X(cuCtxDestroy, 2000, "", swap_end_context)                                                    \
    X(cuCtxDestroy, 4000, "_v2", swap_end_context)                                                 \
    X(cuCtxDetach, 2000, "", swap_end_context)                                                     \
    X(cuCtxEnablePeerAccess, 4000, "", swap_enable_peer)                                           \
    X(cuDevicePrimaryCtxRelease, 7000, "", swap_end_context)                                       \
    X(cuDevicePrimaryCtxRelease, 11000, "_v2", swap_end_context)                                   \
    X(cuDevicePrimaryCtxReset, 7000, "", swap_end_context)                                         \
    X(cuDevicePrimaryCtxReset, 11000, "_v2", swap_end_context)                                     \
    X(cuIpcCloseMemHandle, 4010, "", swap_ipc_close)                                               \
    X(cuIpcGetMemHandle, 4010, "", swap_ipc_export)                                                \
    X(cuIpcOpenMemHandle, 4010, "", swap_ipc_open)                                                 \
    X(cuIpcOpenMemHandle, 11000, "_v2", swap_ipc_open)                                             \
    X(cuMemAlloc, 3020, "_v2", swap_allocate)                                                      \
    X(cuMemAllocAsync, 11020, "", swap_allocate_async)                                             \
    X(cuMemAllocFromPoolAsync, 11020, "", swap_allocate_from_pool)                                 \
    X(cuMemAllocPitch, 3020, "_v2", swap_allocate_rows)                                            \
    X(cuMemCreate, 10020, "", swap_create)                                                         \
    X(cuMemExportToShareableHandle, 10020, "", swap_export)                                        \
    X(cuMemFree, 3020, "_v2", swap_free)                                                           \
    X(cuMemFreeAsync, 11020, "", swap_free_async)                                                  \
    X(cuMemGetAddressRange, 3020, "_v2", swap_address_range)                                       \
    X(cuMemGetAllocationPropertiesFromHandle, 10020, "", swap_get_properties)                      \
    X(cuMemGetHandleForAddressRange, 11070, "", swap_share_range)                                  \
    X(cuMemMap, 10020, "", swap_map)                                                               \
    X(cuMemPoolCreate, 11020, "", swap_pool_create)                                                \
    X(cuMemPoolDestroy, 11020, "", swap_pool_destroy)                                              \
    X(cuMemPoolGetAttribute, 11020, "", swap_pool_get)                                             \
    X(cuMemPoolSetAccess, 11020, "", swap_pool_set_access)                                         \
    X(cuMemPoolSetAttribute, 11020, "", swap_pool_set)                                             \
    X(cuMemPoolTrimTo, 11020, "", swap_pool_trim)                                                  \
    X(cuMemRelease, 10020, "", swap_release)                                                       \
    X(cuMemRetainAllocationHandle, 11000, "", swap_retain)                                         \
    X(cuMemSetAccess, 10020, "", swap_set_access)                                                  \
    X(cuMemUnmap, 10020, "", swap_unmap)                                                           \
    X(cuMulticastBindMem, 12010, "", swap_bind)                                                    \
    X(cuPointerGetAttribute, 4000, "", swap_get_attribute)                                         \
    X(cuPointerGetAttributes, 7000, "", swap_get_attributes)                                       \
    X(cuPointerSetAttribute, 6000, "", swap_set_attribute)
// clang-format on
