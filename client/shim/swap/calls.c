#include "client/shim/swap/calls.h"

#include <stdatomic.h>
#include <string.h>

#include "client/shim/capture.h"
#include "common/bytes.h"
#include "common/log.h"

struct swap_calls driver;
static bool is_complete;

static bool find(const char *name, int version, void *member) {
    void *address = real_look_up(name, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM);
    memcpy(member, (const void *)&address, sizeof address);
    return address;
}

const char *swap_calls_find(void) {
    const char *lacking = NULL;
#define FIND(member, name, version)                                                                \
    lacking = find(#name, version, (void *)&driver.member) ? lacking : #name;
    SWAP_CALLS(FIND)
    is_complete = !lacking;
    return lacking;
}

bool swap_serves(int device) {
    enum { UNKNOWN, SERVED, COUNTED };
    static atomic_int states[DEVICES_MAX];
    if (shim_mode() != SHIM_SWAP || !is_complete || device < 0 || device >= DEVICES_MAX)
        return false;
    int has_vmm = 0;
    if (states[device] == UNKNOWN && device_exists(device) &&
        driver.device_attribute(&has_vmm, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
                                device) == CUDA_SUCCESS &&
        atomic_exchange(&states[device], has_vmm ? SERVED : COUNTED) == UNKNOWN && !has_vmm)
        log_warning("memory on cuda:%d cannot sleep, since that GPU has no virtual memory "
                    "management; it is only counted",
                    device);
    return states[device] == SERVED;
}

CUstreamCaptureMode captures_relax(void) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    cuda.exchange_capture_mode(&mode);
    return mode;
}

void captures_restore(CUstreamCaptureMode *mode) {
    cuda.exchange_capture_mode(mode);
}

/* No GPU has that much, so the call can only fail. */
CUresult captures_object(void) {
    CUdeviceptr none;
    return is_capturing() &&
                   driver.allocate(&none, BYTES_MAX) == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
               ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
               : CUDA_SUCCESS;
}
