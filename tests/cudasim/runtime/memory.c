/* Allocating, sharing, copying and setting memory. */
#include "runtime.h"

enum { PITCHED_ELEMENT_BYTES = 4 };

cudaError_t cudaMalloc(void **devPtr, size_t size) {
    FORWARD(NEEDS_CONTEXT, cuMemAlloc, (CUdeviceptr *)devPtr, size);
}

cudaError_t cudaMallocPitch(void **devPtr, size_t *pitch, size_t width, size_t height) {
    FORWARD(NEEDS_CONTEXT, cuMemAllocPitch, (CUdeviceptr *)devPtr, pitch, width, height,
            PITCHED_ELEMENT_BYTES);
}

cudaError_t cudaMallocManaged(void **devPtr, size_t size, unsigned flags) {
    FORWARD(NEEDS_CONTEXT, cuMemAllocManaged, (CUdeviceptr *)devPtr, size, flags);
}

cudaError_t cudaMallocAsync(void **devPtr, size_t size, cudaStream_t hStream) {
    FORWARD(NEEDS_CONTEXT, cuMemAllocAsync, (CUdeviceptr *)devPtr, size, hStream);
}

cudaError_t cudaMallocHost(void **ptr, size_t size) {
    FORWARD(NEEDS_CONTEXT, cuMemAllocHost, ptr, size);
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned flags) {
    FORWARD(NEEDS_CONTEXT, cuMemHostAlloc, pHost, size, flags);
}

cudaError_t cudaFree(void *devPtr) {
    FORWARD(NEEDS_CONTEXT, cuMemFree, (CUdeviceptr)devPtr);
}

cudaError_t cudaFreeAsync(void *devPtr, cudaStream_t hStream) {
    FORWARD(NEEDS_CONTEXT, cuMemFreeAsync, (CUdeviceptr)devPtr, hStream);
}

cudaError_t cudaFreeHost(void *ptr) {
    FORWARD(NEEDS_CONTEXT, cuMemFreeHost, ptr);
}

cudaError_t cudaHostRegister(void *ptr, size_t size, unsigned flags) {
    FORWARD(NEEDS_CONTEXT, cuMemHostRegister, ptr, size, flags);
}

cudaError_t cudaHostUnregister(void *ptr) {
    FORWARD(NEEDS_CONTEXT, cuMemHostUnregister, ptr);
}

cudaError_t cudaHostGetDevicePointer(void **pDevice, void *pHost, unsigned flags) {
    FORWARD(NEEDS_CONTEXT, cuMemHostGetDevicePointer, (CUdeviceptr *)pDevice, pHost, flags);
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    FORWARD(NEEDS_CONTEXT, cuMemGetInfo, free, total);
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *devPtr) {
    FORWARD(NEEDS_CONTEXT, cuIpcGetMemHandle, (CUipcMemHandle *)handle, (CUdeviceptr)devPtr);
}

cudaError_t cudaIpcOpenMemHandle(void **devPtr, cudaIpcMemHandle_t handle, unsigned flags) {
    const union {
        cudaIpcMemHandle_t given;
        CUipcMemHandle same;
    } copy = {handle};
    FORWARD(NEEDS_CONTEXT, cuIpcOpenMemHandle, (CUdeviceptr *)devPtr, copy.same, flags);
}

cudaError_t cudaIpcCloseMemHandle(void *devPtr) {
    FORWARD(NEEDS_CONTEXT, cuIpcCloseMemHandle, (CUdeviceptr)devPtr);
}

static CUresult describe(struct cudaPointerAttributes *out, const void *pointer) {
    if (!out)
        return CUDA_ERROR_INVALID_VALUE;
    unsigned type = 0, is_managed = 0;
    CUpointer_attribute asked[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
        CU_POINTER_ATTRIBUTE_HOST_POINTER};
    void *answers[] = {&type, &is_managed, &out->device, (void *)&out->devicePointer,
                       (void *)&out->hostPointer};
    *out = (struct cudaPointerAttributes){0};
    const CUresult result = DRIVER(cuPointerGetAttributes)(sizeof asked / sizeof *asked, asked,
                                                           answers, (CUdeviceptr)pointer);
    out->type = is_managed ? cudaMemoryTypeManaged : (enum cudaMemoryType)type;
    return result;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *ptr) {
    COMPOSE(PointerGetAttributes, NEEDS_DRIVER, describe(attributes, ptr));
}

cudaError_t cudaMemset(void *devPtr, int value, size_t count) {
    FORWARD(NEEDS_CONTEXT, cuMemsetD8, (CUdeviceptr)devPtr, (unsigned char)value, count);
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
    FORWARD(NEEDS_CONTEXT, cuMemsetD8Async, (CUdeviceptr)devPtr, (unsigned char)value, count,
            stream);
}

static bool is_on_device(const void *address) {
    struct cudaPointerAttributes attributes;
    runtime_set_quiet(true);
    describe(&attributes, address);
    runtime_set_quiet(false);
    return attributes.type == cudaMemoryTypeDevice;
}

/* With a NULL `stream` it is not asynchronous. */
static CUresult copy(void *dst, const void *src, size_t size, enum cudaMemcpyKind kind,
                     const cudaStream_t *stream) {
    const CUdeviceptr to = (CUdeviceptr)dst, from = (CUdeviceptr)src;
    switch (kind) {
    case cudaMemcpyHostToDevice:
        return stream ? DRIVER(cuMemcpyHtoDAsync)(to, src, size, *stream)
                      : DRIVER(cuMemcpyHtoD)(to, src, size);
    case cudaMemcpyDeviceToHost:
        return stream ? DRIVER(cuMemcpyDtoHAsync)(dst, from, size, *stream)
                      : DRIVER(cuMemcpyDtoH)(dst, from, size);
    case cudaMemcpyDeviceToDevice:
        return stream ? DRIVER(cuMemcpyDtoDAsync)(to, from, size, *stream)
                      : DRIVER(cuMemcpyDtoD)(to, from, size);
    default:
        if (kind == cudaMemcpyHostToHost && size && (is_on_device(dst) || is_on_device(src)))
            return CUDA_ERROR_INVALID_VALUE;
        return stream ? DRIVER(cuMemcpyAsync)(to, from, size, *stream)
                      : DRIVER(cuMemcpy)(to, from, size);
    }
}

cudaError_t cudaMemcpy(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind) {
    const cudaError_t error = runtime_enter(NEEDS_CONTEXT);
    return runtime_leave(error ? error : (cudaError_t)copy(dst, src, count, kind, NULL));
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    const cudaError_t error = runtime_enter(NEEDS_CONTEXT);
    return runtime_leave(error ? error : (cudaError_t)copy(dst, src, count, kind, &stream));
}

/* Row by row, so that the bytes between rows are not claimed. */
static cudaError_t copy_rows(char *to, size_t to_pitch, const char *from, size_t from_pitch,
                             size_t width, size_t height, enum cudaMemcpyKind kind,
                             cudaStream_t stream) {
    cudaError_t error =
        width > to_pitch || width > from_pitch ? cudaErrorInvalidPitchValue : cudaSuccess;
    for (size_t row = 0; row < height && !error; row++)
        error =
            (cudaError_t)copy(to + row * to_pitch, from + row * from_pitch, width, kind, &stream);
    return error;
}

cudaError_t cudaMemcpy2DAsync(void *dst, size_t dpitch, const void *src, size_t spitch,
                              size_t width, size_t height, enum cudaMemcpyKind kind,
                              cudaStream_t stream) {
    COMPOSE(Memcpy2DAsync, NEEDS_CONTEXT,
            copy_rows(dst, dpitch, src, spitch, width, height, kind, stream));
}

static bool is_on(const void *address, int device) {
    struct cudaPointerAttributes attributes;
    return describe(&attributes, address) == CUDA_SUCCESS && attributes.device == device;
}

static CUresult copy_between(void *to, int target, const void *from, int source, size_t size,
                             const cudaStream_t *stream) {
    int can;
    const CUresult result = DRIVER(cuDeviceCanAccessPeer)(&can, target, source); /* do they exist */
    if (result)
        return result;
    if (size && !(is_on(to, target) && is_on(from, source)))
        return CUDA_ERROR_INVALID_VALUE;
    return copy(to, from, size, cudaMemcpyDeviceToDevice, stream);
}

cudaError_t cudaMemcpyPeer(void *dst, int dstDevice, const void *src, int srcDevice, size_t count) {
    COMPOSE(MemcpyPeer, NEEDS_CONTEXT, copy_between(dst, dstDevice, src, srcDevice, count, NULL));
}

cudaError_t cudaMemcpyPeerAsync(void *dst, int dstDevice, const void *src, int srcDevice,
                                size_t count, cudaStream_t stream) {
    COMPOSE(MemcpyPeerAsync, NEEDS_CONTEXT,
            copy_between(dst, dstDevice, src, srcDevice, count, &stream));
}

/* ---- The pools of cudaMallocAsync ---- */

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *memPool, int device) {
    FORWARD(NEEDS_DRIVER, cuDeviceGetDefaultMemPool, memPool, device);
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t memPool, enum cudaMemPoolAttr attr, void *value) {
    FORWARD(NEEDS_DRIVER, cuMemPoolGetAttribute, memPool, (CUmemPool_attribute)attr, value);
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t memPool, enum cudaMemPoolAttr attr, void *value) {
    FORWARD(NEEDS_DRIVER, cuMemPoolSetAttribute, memPool, (CUmemPool_attribute)attr, value);
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t memPool, size_t minBytesToKeep) {
    FORWARD(NEEDS_DRIVER, cuMemPoolTrimTo, memPool, minBytesToKeep);
}
