/* Whether CUDA starts, and the GPUs that it shows. No context is made. */
#include <stdlib.h>
#include <unistd.h>

#include "client/ctl/doctor/doctor.h"
#include "common/driver.h"

#define CONTROL_DEVICE "/dev/nvidiactl"

static const char *fix_for(cudaError_t status, int driver_version) {
    if (access(CONTROL_DEVICE, R_OK | W_OK) < 0 && errno != ENOENT)
        return "get access to " CONTROL_DEVICE ": join the group that owns it, or ask your "
               "scheduler for a GPU";
    if (status == cudaErrorInsufficientDriver && driver_version > 0)
        return "upgrade the NVIDIA driver, or use a gpucache built with an older CUDA";
    if (status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary)
        return "install the NVIDIA driver; give a container the GPU (docker run --gpus all)";
    if (status == cudaErrorSystemDriverMismatch)
        return "the driver was upgraded but its kernel module is the old one; reboot";
    if (status == cudaErrorSystemNotReady)
        return "start nvidia-fabricmanager, in the driver's own version";
    if (status >= cudaErrorMpsConnectionFailed && status <= cudaErrorMpsMaxConnectionsReached)
        return "check the MPS server (nvidia-cuda-mps-control) and CUDA_MPS_PIPE_DIRECTORY";
    if (status == cudaErrorNoDevice && getenv("CUDA_VISIBLE_DEVICES"))
        return "CUDA_VISIBLE_DEVICES hides every GPU; unset it, or name one of nvidia-smi -L";
    return "see whether nvidia-smi works, and load the driver's modules (nvidia-modprobe -u -c 0)";
}

static cudaError_t describe(int device, struct seen_gpu *gpu) {
    struct cudaDeviceProp properties;
    int mode = cudaComputeModeDefault, is_under_mps = 0;
    cudaError_t status = cudaGetDeviceProperties(&properties, device);
    if (status == cudaSuccess)
        status = cudaDeviceGetAttribute(&mode, cudaDevAttrComputeMode, device);
    if (status != cudaSuccess)
        return status;
#if CUDART_VERSION >= 12030
    cudaDeviceGetAttribute(&is_under_mps, cudaDevAttrMpsEnabled, device);
#endif
    *gpu =
        (struct seen_gpu){.product = text_cleaned(properties.name),
                          .compute_mode = mode == cudaComputeModeDefault      ? COMPUTE_SHARED
                                          : mode == cudaComputeModeProhibited ? COMPUTE_PROHIBITED
                                                                              : COMPUTE_EXCLUSIVE,
                          .is_under_mps = is_under_mps};
    driver_device_uuid(device, &properties, gpu->uuid);
    return cudaSuccess;
}

void check_driver(struct examination *exam, const void *unused) {
    (void)unused;
    int count = 0, version = 0;
    cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaSuccess && count == 0)
        status = cudaErrorNoDevice;
    cudaDriverGetVersion(&version);
    for (int device = 0; status == cudaSuccess && device < count && device < GPUS_MAX; device++)
        if ((status = describe(device, &exam->gpus[device])) == cudaSuccess)
            exam->gpu_count++;
    if (status == cudaSuccess) {
        find(exam, "driver", "", "for CUDA %d.%d, and gpucache is built with %d.%d; %d GPU%s",
             version / 1000, version % 1000 / 10, CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10,
             count, count == 1 ? "" : "s");
        return;
    }
    const bool is_absent = status == cudaErrorInsufficientDriver && version == 0;
    struct finding *finding =
        find(exam, "driver", "", "CUDA %d does not start: %s", CUDART_VERSION / 1000,
             is_absent ? "no NVIDIA driver" : cudaGetErrorString(status));
    /* A node with no GPU at all still serves host memory. */
    if (is_absent && !daemon_serves_gpus(exam))
        warn(finding, "for more than host memory, %s", fix_for(status, version));
    else
        fail(finding, STATUS_FAILED, "%s", fix_for(status, version));
}
