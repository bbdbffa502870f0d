/* Copying and setting memory. */
#include "capture.h"
#include "region.h"

#include <string.h>

enum place { PLACE_PAGEABLE, PLACE_HOST, PLACE_DEVICE, PLACE_OUT_OF_RANGE };

static enum place place_of(const char *address, size_t size) {
    const struct region *region = region_find(address, 1);
    if (!region)
        return address ? PLACE_PAGEABLE : PLACE_OUT_OF_RANGE;
    if (size > region->size - (size_t)(address - region->address))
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
    API(Memcpy, NEEDS_NO_CAPTURE, copy(dst, src, count, kind, cudaStreamLegacy, false));
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    API(MemcpyAsync, NEEDS_CONTEXT, copy(dst, src, count, kind, stream, true));
}

static bool run_set(const struct work *work, uint64_t elapsed_us) {
    (void)elapsed_us;
    memset(work->spans[0].bytes, work->byte, work->spans[0].size);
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
    API(Memset, NEEDS_NO_CAPTURE, set(devPtr, value, count, cudaStreamLegacy));
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
    API(MemsetAsync, NEEDS_CONTEXT, set(devPtr, value, count, stream));
}
