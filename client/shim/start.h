/* What the hooks need: the library, and the driver's calls that the shim makes for itself. */
#pragma once

#include <cudaTypedefs.h>

#include "client/shim/library.h"

// clang-format off
#define OWN_CALLS(X)                                                                               \
    X(device_count, cuDeviceGetCount, 2000)                                                        \
    X(uuid, cuDeviceGetUuid, 11040)                                                                \
    X(total_bytes, cuDeviceTotalMem, 3020)                                                         \
    X(context_current, cuCtxGetCurrent, 4000)                                                      \
    X(context_id, cuCtxGetId, 12000)                                                               \
    X(context_device, cuCtxGetDevice, 2000)                                                        \
    X(context_push, cuCtxPushCurrent, 4000)                                                        \
    X(context_pop, cuCtxPopCurrent, 4000)                                                          \
    X(context_synchronize, cuCtxSynchronize, 2000)                                                 \
    X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, 10010)                             \
    X(is_capturing, cuStreamIsCapturing, 10000)                                                    \
    X(stream_context, cuStreamGetCtx, 9020)                                                        \
    X(stream_synchronize, cuStreamSynchronize, 2000)                                               \
    X(deallocate, cuMemFree, 3020)                                                                 \
    X(deallocate_async, cuMemFreeAsync, 11020)                                                     \
    X(address_range, cuMemGetAddressRange, 3020)                                                   \
    X(current_pool, cuDeviceGetMemPool, 11020)                                                     \
    X(default_pool, cuDeviceGetDefaultMemPool, 11020)                                              \
    X(pool_attribute, cuMemPoolGetAttribute, 11020)                                                \
    X(pool_trim, cuMemPoolTrimTo, 11020)                                                           \
    X(graph_attribute, cuDeviceGetGraphMemAttribute, 11040)

extern struct own_calls {
#define OWN_MEMBER(member, name, version) PFN_##name##_v##version member;
    OWN_CALLS(OWN_MEMBER)
} cuda;
// clang-format on

extern const struct shim_interface *library;

enum { DEVICES_MAX = 64 };

/* Whether the shim counts in this process. Once it has said so, the two above are set. */
bool shim_start(void);
/* Whether the driver has started, and has such a device. */
bool device_exists(int device);
/* The driver's own cuGetProcAddress. NULL if it has no such form. */
void *real_look_up(const char *name, int version, cuuint64_t flags);
