/* Copying and setting memory. */
#include "backing.h"
#include "capture.h"
#include "device.h"
#include "region.h"

#include <string.h>

enum place { PLACE_PAGEABLE, PLACE_HOST, PLACE_DEVICE, PLACE_OUT_OF_RANGE };

static enum place place_of(const char *address, size_t size) {
    const struct region *region = region_find(address, 1);
    if (!region)
        return address ? PLACE_PAGEABLE : PLACE_OUT_OF_RANGE;
    if (!region_covers(region, address, size))
        return PLACE_OUT_OF_RANGE;
    return region_is_on_device(region) ? PLACE_DEVICE : PLACE_HOST;
}

static bool run_copy(const struct work *work, uint64_t elapsed_us) {
    (void)elapsed_us;
    memmove(work->spans[0].bytes, work->spans[1].bytes, work->spans[0].size);
    return true;
}

static bool suits(enum place place, bool said_to_be_device, enum cudaMemcpyKind kind) {
    if (place == PLACE_OUT_OF_RANGE)
        return false;
    return kind == cudaMemcpyDefault || place == PLACE_HOST ||
           said_to_be_device == (place == PLACE_DEVICE);
}

static cudaError_t copy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                        cudaStream_t stream, bool is_async) {
    const cudaError_t error = stream_use(&stream);
    if (error || size == 0)
        return error;
    const enum place target = place_of(to, size), source = place_of(from, size);
    const bool within_device = kind == cudaMemcpyDeviceToDevice;
    if (!suits(target, within_device || kind == cudaMemcpyHostToDevice, kind) ||
        !suits(source, within_device || kind == cudaMemcpyDeviceToHost, kind))
        return cudaErrorInvalidValue;
    const struct work work = {
        .name = "copy",
        .run = run_copy,
        .spans = {{.address = to, .size = size, .use = USE_WRITE, .may_be_pageable = true},
                  {.address = from, .size = size, .use = USE_READ, .may_be_pageable = true}},
    };
    /* The caller may reuse pageable memory at once, and even cudaMemcpy does not wait for a copy
     * that stays on the device. */
    const bool waits = target == PLACE_PAGEABLE || source == PLACE_PAGEABLE ||
                       (!is_async && (target != PLACE_DEVICE || source != PLACE_DEVICE));
    if (stream->capture || !waits)
        return stream_add(stream, &work);
    stream_submit(stream, &work, NULL);
    queue_wait(stream->last);
    return sticky_error;
}

cudaError_t cudaMemcpy(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind) {
    API(Memcpy, NEEDS_NO_CAPTURE, copy(dst, src, count, kind, NULL, false));
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    API(MemcpyAsync, NEEDS_CONTEXT, copy(dst, src, count, kind, stream, true));
}

static bool is_on(const void *address, int device) {
    const struct region *region = region_find(address, 1);
    return region && region->device == device;
}

static cudaError_t copy_between(void *to, int target, const void *from, int source, size_t size) {
    if (!device_exists(target) || !device_exists(source))
        return cudaErrorInvalidDevice;
    if (size && !(is_on(to, target) && is_on(from, source)))
        return cudaErrorInvalidValue;
    return copy(to, from, size, cudaMemcpyDeviceToDevice, cudaStreamLegacy, false);
}

cudaError_t cudaMemcpyPeer(void *dst, int dstDevice, const void *src, int srcDevice, size_t count) {
    API(MemcpyPeer, NEEDS_NO_CAPTURE, copy_between(dst, dstDevice, src, srcDevice, count));
}

static bool run_set(const struct work *work, uint64_t elapsed_us) {
    (void)elapsed_us;
    const struct span *span = &work->spans[0];
    if (work->byte == 0 && span->allocation.tag)
        backing_zero(span->bytes, span->size);
    else
        memset(span->bytes, work->byte, span->size);
    return true;
}

static cudaError_t set(void *address, int byte, size_t size, cudaStream_t stream) {
    const cudaError_t error = stream_use(&stream);
    if (error || size == 0)
        return error;
    const enum place place = place_of(address, size);
    if (place != PLACE_DEVICE && place != PLACE_HOST)
        return cudaErrorInvalidValue;
    const struct work work = {.name = "memset",
                              .run = run_set,
                              .spans = {{.address = address, .size = size, .use = USE_WRITE}},
                              .byte = byte};
    return stream_add(stream, &work);
}

cudaError_t cudaMemset(void *devPtr, int value, size_t count) {
    API(Memset, NEEDS_NO_CAPTURE, set(devPtr, value, count, NULL));
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
    API(MemsetAsync, NEEDS_CONTEXT, set(devPtr, value, count, stream));
}

static bool run_write(const struct work *work, uint64_t elapsed_us) {
    (void)elapsed_us;
    *(_Atomic uint64_t *)(void *)work->spans[0].bytes = work->value;
    return true;
}

static cudaError_t write_value(cudaStream_t stream, const char *address, uint64_t value) {
    const enum place place = place_of(address, sizeof value);
    if ((place != PLACE_DEVICE && place != PLACE_HOST) || (uintptr_t)address % sizeof value)
        return cudaErrorInvalidValue;
    const struct work work = {
        .name = "write",
        .run = run_write,
        .spans = {{.address = address, .size = sizeof value, .use = USE_ATOMIC}},
        .value = value};
    const cudaError_t error = stream_use(&stream);
    return error ? error : stream_add(stream, &work);
}

CUresult cuStreamWriteValue64(CUstream stream, CUdeviceptr addr, cuuint64_t value, unsigned flags) {
    DRIVER_API(cuStreamWriteValue64, NEEDS_CONTEXT,
               flags ? cudaErrorInvalidValue : write_value(stream, (const char *)addr, value));
}
