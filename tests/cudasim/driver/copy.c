#include "copy.h"

#include "backing.h"
#include "capture.h"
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

#define COPIES(name, to_type, from_type, kind)                                                     \
    CUresult name(to_type to, from_type from, size_t size) {                                       \
        API(Memcpy, NEEDS_NO_CAPTURE,                                                              \
            copy((void *)to, (const void *)from, size, kind, NULL, false));                        \
    }                                                                                              \
    CUresult name##Async(to_type to, from_type from, size_t size, CUstream stream) {               \
        API(MemcpyAsync, NEEDS_CONTEXT,                                                            \
            copy((void *)to, (const void *)from, size, kind, stream, true));                       \
    }

COPIES(cuMemcpy, CUdeviceptr, CUdeviceptr, cudaMemcpyDefault)
COPIES(cuMemcpyDtoD, CUdeviceptr, CUdeviceptr, cudaMemcpyDeviceToDevice)
COPIES(cuMemcpyDtoH, void *, CUdeviceptr, cudaMemcpyDeviceToHost)
COPIES(cuMemcpyHtoD, CUdeviceptr, const void *, cudaMemcpyHostToDevice)

static bool run_fill(const struct work *work, uint64_t elapsed_us) {
    (void)elapsed_us;
    static const char zeros[ELEMENT_BYTES_MAX];
    const struct span *span = &work->spans[0];
    if (span->allocation.tag && memcmp(work->element.bytes, zeros, work->element.size) == 0) {
        backing_zero(span->bytes, span->size);
        return true;
    }
    memcpy(span->bytes, work->element.bytes, work->element.size);
    for (size_t done = work->element.size; done < span->size; done *= 2)
        memcpy(span->bytes + done, span->bytes,
               done < span->size - done ? done : span->size - done);
    return true;
}

struct work copy_fill(const char *name, const void *address, size_t count, const void *element,
                      size_t element_size) {
    struct work work = {
        .name = name,
        .run = run_fill,
        .spans = {{.address = address, .size = count * element_size, .use = USE_WRITE}},
        .element = {.size = element_size}};
    memcpy(work.element.bytes, element, element_size);
    return work;
}

static bool is_settable(const void *address, size_t size, size_t alignment) {
    const enum place place = place_of(address, size);
    return (place == PLACE_DEVICE || place == PLACE_HOST) && (uintptr_t)address % alignment == 0;
}

static cudaError_t set(void *address, size_t count, const void *element, size_t element_size,
                       cudaStream_t stream) {
    const cudaError_t error = stream_use(&stream);
    if (error || count == 0)
        return error;
    if (!is_settable(address, count * element_size, element_size))
        return cudaErrorInvalidValue;
    const struct work work = copy_fill("memset", address, count, element, element_size);
    return stream_add(stream, &work);
}

CUresult cuMemsetD8(CUdeviceptr dstDevice, unsigned char uc, size_t N) {
    API(Memset, NEEDS_NO_CAPTURE, set((void *)dstDevice, N, &uc, 1, NULL));
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream) {
    API(MemsetAsync, NEEDS_CONTEXT, set((void *)dstDevice, N, &uc, 1, hStream));
}

CUresult cuMemsetD32Async(CUdeviceptr dstDevice, unsigned ui, size_t N, CUstream hStream) {
    CONTEXT_FREE_API(cuMemsetD32Async, NEEDS_CONTEXT,
                     set((void *)dstDevice, N, &ui, sizeof ui, hStream));
}

static bool run_write(const struct work *work, uint64_t elapsed_us) {
    (void)elapsed_us;
    void *word = work->spans[0].bytes;
    if (work->spans[0].size == sizeof(uint32_t))
        *(_Atomic uint32_t *)word = (uint32_t)work->value;
    else
        *(_Atomic uint64_t *)word = work->value;
    return true;
}

static cudaError_t write_value(cudaStream_t stream, CUdeviceptr address, uint64_t value,
                               size_t size) {
    if (!is_settable((const char *)address, size, size))
        return cudaErrorInvalidValue;
    const struct work work = {
        .name = "write",
        .run = run_write,
        .spans = {{.address = (const char *)address, .size = size, .use = USE_ATOMIC}},
        .value = value};
    const cudaError_t error = stream_use(&stream);
    return error ? error : stream_add(stream, &work);
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr addr, cuuint32_t value, unsigned flags) {
    CONTEXT_FREE_API(cuStreamWriteValue32, NEEDS_CONTEXT,
                     flags ? cudaErrorInvalidValue
                           : write_value(stream, addr, value, sizeof value));
}

CUresult cuStreamWriteValue64(CUstream stream, CUdeviceptr addr, cuuint64_t value, unsigned flags) {
    CONTEXT_FREE_API(cuStreamWriteValue64, NEEDS_CONTEXT,
                     flags ? cudaErrorInvalidValue
                           : write_value(stream, addr, value, sizeof value));
}
