/* The driver's calls that only --swap makes for itself. */
#pragma once

#include "client/shim/start.h"

// clang-format off
#define SWAP_CALLS(X)                                                                              \
    X(device_attribute, cuDeviceGetAttribute, 2000)                                                \
    X(primary_state, cuDevicePrimaryCtxGetState, 7000)                                             \
    X(primary_retain, cuDevicePrimaryCtxRetain, 7000)                                              \
    X(primary_release, cuDevicePrimaryCtxRelease, 11000)                                           \
    X(record_context, cuCtxRecordEvent, 12050)                                                     \
    X(event_create, cuEventCreate, 2000)                                                           \
    X(event_destroy, cuEventDestroy, 4000)                                                         \
    X(event_record, cuEventRecord, 2000)                                                           \
    X(event_query, cuEventQuery, 2000)                                                             \
    X(stream_id, cuStreamGetId, 12000)                                                             \
    X(allocate, cuMemAlloc, 3020)                                                                  \
    X(reserve, cuMemAddressReserve, 10020)                                                         \
    X(free_addresses, cuMemAddressFree, 10020)                                                     \
    X(map, cuMemMap, 10020)                                                                        \
    X(unmap, cuMemUnmap, 10020)                                                                    \
    X(set_access, cuMemSetAccess, 10020)                                                           \
    X(release, cuMemRelease, 10020)                                                                \
    X(export_handle, cuMemExportToShareableHandle, 10020)                                          \
    X(import_handle, cuMemImportFromShareableHandle, 10020)                                        \
    X(pointer_attributes, cuPointerGetAttributes, 7000)

extern struct swap_calls {
    SWAP_CALLS(OWN_MEMBER)
} driver;
// clang-format on

/* Returns the name of one that the driver lacks, or NULL. */
const char *swap_calls_find(void);
/* Whether the device's memory is served from pieces. If not, it is only counted. */
bool swap_serves(int device);

/* Until the end of the block, the thread's calls do not spoil another stream's capture. */
#define SPARE_CAPTURES                                                                             \
    CUstreamCaptureMode outer_mode __attribute__((cleanup(captures_restore), unused)) =            \
        captures_relax()
CUstreamCaptureMode captures_relax(void);
void captures_restore(CUstreamCaptureMode *mode);
/* What the driver would answer to this thread's cuMemAlloc or cuMemFree because of a capture, with
 * the same effect on that capture. */
CUresult captures_object(void);
