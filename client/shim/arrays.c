/* CUDA arrays. The driver does not say what one takes, so it is charged its elements' bytes. */
#include "client/shim/block.h"
#include "client/shim/hooks.h"
#include "common/bytes.h"

static bool is_between(CUarray_format format, CUarray_format first, CUarray_format last) {
    return format >= first && format <= last;
}

/* Formats for video, and later ones, count as a byte for each channel. */
static uint64_t element_bytes(CUarray_format format, unsigned channels) {
    if (format == CU_AD_FORMAT_UNSIGNED_INT32 || format == CU_AD_FORMAT_SIGNED_INT32 ||
        format == CU_AD_FORMAT_FLOAT)
        return 4ULL * channels;
    if (format == CU_AD_FORMAT_UNSIGNED_INT16 || format == CU_AD_FORMAT_SIGNED_INT16 ||
        format == CU_AD_FORMAT_HALF ||
        is_between(format, CU_AD_FORMAT_UNORM_INT16X1, CU_AD_FORMAT_UNORM_INT16X4) ||
        is_between(format, CU_AD_FORMAT_SNORM_INT16X1, CU_AD_FORMAT_SNORM_INT16X4))
        return 2ULL * channels;
    return is_between(format, CU_AD_FORMAT_BC1_UNORM, CU_AD_FORMAT_BC7_UNORM_SRGB) ? 1 : channels;
}

static uint64_t extent(uint64_t length, unsigned level) {
    return max_u64(length >> level, 1);
}

/* 0 for one that has no memory of its own, or that the driver will refuse. */
static uint64_t array_bytes(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
    if (shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING))
        return 0;
    const bool has_layers = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    uint64_t total = 0;
    for (unsigned level = 0; level < min_u64(max_u64(levels, 1), 32); level++) {
        uint64_t bytes = element_bytes(shape->Format, shape->NumChannels);
        if (__builtin_mul_overflow(bytes, extent(shape->Width, level), &bytes) ||
            __builtin_mul_overflow(bytes, extent(shape->Height, level), &bytes) ||
            __builtin_mul_overflow(bytes, extent(shape->Depth, has_layers ? 0 : level), &bytes) ||
            bytes > BYTES_MAX)
            return 0;
        total += bytes;
    }
    return total;
}

CUresult on_mipmap(const struct call *call, void **array, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                   unsigned levels) {
    struct block draft = {.kind = BLOCK_ARRAY,
                          .charge.size = shape ? array_bytes(shape, levels) : 0};
    if (!array || !size_is_chargeable(draft.charge.size) || !context_find(NULL, &draft.context))
        return call_driver(call);
    return block_allocate(&draft, (const void *)array, call);
}

CUresult on_array_3d(const struct call *call, void **array, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    return on_mipmap(call, array, shape, 1);
}

CUresult on_array(const struct call *call, void **array, const CUDA_ARRAY_DESCRIPTOR *shape) {
    if (!shape)
        return call_driver(call);
    return on_array_3d(call, array,
                       &(CUDA_ARRAY3D_DESCRIPTOR){.Width = shape->Width,
                                                  .Height = shape->Height,
                                                  .Format = shape->Format,
                                                  .NumChannels = shape->NumChannels});
}

CUresult on_array_destroy(const struct call *call, void *array) {
    return block_free(block_take(BLOCK_ARRAY, (uintptr_t)array), call);
}
