/* Names and descriptions of the errors that the simulator gives or tests inject. The driver numbers
 * them as the runtime does. */
#pragma once

#include <cuda_runtime_api.h>

#define ERROR(code, text)                                                                          \
    { code, #code, text }

static const struct error {
    cudaError_t code;
    const char *name;
    const char *text;
} errors[] = {
    ERROR(cudaSuccess, "no error"),
    ERROR(cudaErrorInvalidValue, "invalid argument"),
    ERROR(cudaErrorMemoryAllocation, "out of memory"),
    ERROR(cudaErrorInitializationError, "initialization error"),
    ERROR(cudaErrorCudartUnloading, "the runtime is unloading"),
    ERROR(cudaErrorInvalidPitchValue, "a row is wider than its pitch"),
    ERROR(cudaErrorStubLibrary, "the CUDA driver is a stub library"),
    ERROR(cudaErrorInsufficientDriver, "the CUDA driver is missing or too old"),
    ERROR(cudaErrorDevicesUnavailable, "the device is busy or unavailable"),
    ERROR(cudaErrorInvalidDeviceFunction, "no such kernel"),
    ERROR(cudaErrorNoDevice, "no CUDA device is visible"),
    ERROR(cudaErrorInvalidDevice, "invalid device ordinal"),
    ERROR(cudaErrorMapBufferObjectFailed, "mapping failed"),
    ERROR(cudaErrorDeviceUninitialized, "invalid device context"),
    ERROR(cudaErrorOperatingSystem, "a system call failed"),
    ERROR(cudaErrorInvalidResourceHandle, "invalid resource handle"),
    ERROR(cudaErrorIllegalState, "not valid in this state"),
    ERROR(cudaErrorNotReady, "not ready"),
    ERROR(cudaErrorIllegalAddress, "a kernel used an illegal address"),
    ERROR(cudaErrorLaunchTimeout, "a kernel timed out"),
    ERROR(cudaErrorPeerAccessAlreadyEnabled, "peer access is already enabled"),
    ERROR(cudaErrorPeerAccessNotEnabled, "peer access has not been enabled"),
    ERROR(cudaErrorTooManyPeers, "too many peers"),
    ERROR(cudaErrorContextIsDestroyed, "the context is destroyed"),
    ERROR(cudaErrorHostMemoryAlreadyRegistered, "the range is already registered"),
    ERROR(cudaErrorHostMemoryNotRegistered, "the range is not registered"),
    ERROR(cudaErrorLaunchFailure, "a kernel failed"),
    ERROR(cudaErrorNotPermitted, "not permitted"),
    ERROR(cudaErrorNotSupported, "not supported"),
    ERROR(cudaErrorStreamCaptureUnsupported, "not allowed while a stream is capturing"),
    ERROR(cudaErrorStreamCaptureInvalidated, "an earlier error spoiled the capture"),
    ERROR(cudaErrorStreamCaptureMerge, "two captures would merge"),
    ERROR(cudaErrorStreamCaptureUnmatched, "the capture began on another stream"),
    ERROR(cudaErrorStreamCaptureUnjoined, "the capture has work that was not joined"),
    ERROR(cudaErrorStreamCaptureIsolation, "the dependency would leave the capture"),
    ERROR(cudaErrorStreamCaptureImplicit, "the legacy stream would depend on a capture"),
    ERROR(cudaErrorCapturedEvent, "the event was last recorded in a capture"),
    ERROR(cudaErrorStreamCaptureWrongThread, "the capture began on another thread"),
    ERROR(cudaErrorUnknown, "unknown error"),
};

static inline const struct error *find_error(cudaError_t code) {
    static const struct error other = {.name = "unrecognized error code",
                                       .text = "unrecognized error code"};
    for (size_t i = 0; i < sizeof errors / sizeof errors[0]; i++)
        if (errors[i].code == code)
            return &errors[i];
    return &other;
}
