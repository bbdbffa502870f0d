/* CUDA arrays. They only take memory: an array's handle is the address of its allocation. */
#include "allocation.h"
#include "device.h"

static size_t channel_bytes(CUarray_format format) {
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
        return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
        return 2;
    default:
        return 4;
    }
}

static cudaError_t create(void **array, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    if (!shape || !shape->Width || !shape->NumChannels)
        return cudaErrorInvalidValue;
    const size_t size = channel_bytes(shape->Format) * shape->NumChannels * shape->Width *
                        (shape->Height ? shape->Height : 1) * (shape->Depth ? shape->Depth : 1);
    return allocation_make(array, size, device_current(), NULL);
}

CUresult cuArray3DCreate(CUarray *pHandle, const CUDA_ARRAY3D_DESCRIPTOR *pAllocateArray) {
    API(cuArray3DCreate, NEEDS_NO_CAPTURE, create((void **)pHandle, pAllocateArray));
}

static cudaError_t destroy(CUarray array) {
    struct region *region = allocation_find(array);
    return region ? allocation_release(region) : cudaErrorInvalidResourceHandle;
}

CUresult cuArrayDestroy(CUarray hArray) {
    API(cuArrayDestroy, NEEDS_NO_CAPTURE, destroy(hArray));
}
