/* Stream-ordered allocation. The pool caches nothing. */
#include "allocation.h"
#include "context.h"

static cudaError_t allocate(void **pointer, size_t size, cudaStream_t stream) {
    const cudaError_t error = stream_use(&stream);
    return error ? error : allocation_make(pointer, size, stream->context->device, true);
}

CUresult cuMemAllocAsync(CUdeviceptr *dptr, size_t size, cudaStream_t hStream) {
    API(MallocAsync, NEEDS_CONTEXT, allocate((void **)dptr, size, hStream));
}

/* It names no range, so it runs with the lock held. */
static bool run_release(const struct work *work, uint64_t elapsed_us) {
    (void)elapsed_us;
    allocation_release(region_find((const void *)(uintptr_t)work->value, 1));
    return true;
}

static cudaError_t free_in_order(void *pointer, cudaStream_t stream) {
    const cudaError_t error = stream_use(&stream);
    if (error || !pointer)
        return error;
    struct region *region = allocation_find(pointer);
    if (!region || region->kind != REGION_DEVICE)
        return cudaErrorInvalidValue;
    /* A graph may be launched at any time, so its memory stays. */
    if (stream->capture)
        return cudaSuccess;
    /* For the order check, a free is a write to the whole range. */
    const struct work mark = {
        .name = "free",
        .spans = {
            {.address = pointer, .size = region->size, .use = USE_WRITE, .may_be_pageable = true}}};
    stream_submit(stream, &mark, NULL);
    region->is_doomed = true;
    stream_submit(stream, &(struct work){.run = run_release, .value = (uintptr_t)pointer}, NULL);
    return cudaSuccess;
}

CUresult cuMemFreeAsync(CUdeviceptr dptr, cudaStream_t hStream) {
    API(FreeAsync, NEEDS_CONTEXT, free_in_order((void *)dptr, hStream));
}
