#include "client/src/gpu/failure.h"

#include <errno.h>

#include "client/src/gpu/gpu.h"
#include "common/bytes.h"

int cuda_failure(struct error *error, const char *what, int status) {
    return error_set(error, -EIO, "%s: %s (CUDA error %d)", what, gpu_error_text(status), status);
}

int gpu_call_failed(const char *call, uint64_t size, int status, struct error *error) {
    return error_set(error, status == GPU_OUT_OF_MEMORY ? -ENOMEM : -EIO,
                     "%s of a segment of %s failed: %s", call, BYTES(size), gpu_error_text(status));
}
