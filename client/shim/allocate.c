/* cuMemAlloc, its pitched form, and the frees. */
#include "client/shim/cache.h"
#include "client/shim/callback.h"
#include "client/shim/hooks.h"
#include "client/shim/start.h"
#include "common/bytes.h"

enum { PITCH_ALIGNMENT = 512 };

CUresult on_allocate(const struct call *call, CUdeviceptr *address, size_t size) {
    struct block draft = {.charge.size = size, .is_reusable = true};
    if (!address || !size_is_chargeable(size) || !context_find(NULL, &draft.context))
        return call_driver(call);
    const CUdeviceptr cached = cache_reuse(&draft.context, size);
    if (!cached)
        return block_allocate(&draft, address, call);
    *address = cached;
    return CUDA_SUCCESS;
}

CUresult on_allocate_rows(const struct call *call, CUdeviceptr *address, size_t *pitch,
                          size_t width, size_t height) {
    struct block draft = {0};
    if (!address || !pitch || !size_is_chargeable(width) ||
        __builtin_mul_overflow(align_up(width, PITCH_ALIGNMENT), height, &draft.charge.size) ||
        !size_is_chargeable(draft.charge.size) || !context_find(NULL, &draft.context))
        return call_driver(call);
    return block_allocate(&draft, address, call);
}

/* The driver would take a second free of a cached block for the first. */
static CUresult free_unknown(const struct call *call, CUdeviceptr address) {
    return cache_has(address) ? CUDA_ERROR_INVALID_VALUE : call_driver(call);
}

CUresult on_free(const struct call *call, CUdeviceptr address) {
    struct block *block = block_take(BLOCK_LINEAR, address);
    if (!block)
        return free_unknown(call, address);
    return callback_defer_free(block) || cache_keep(block) ? CUDA_SUCCESS : block_free(block, call);
}

/* A pool's grants stay for as long as the pool holds the memory. */
CUresult on_free_async(const struct call *call, CUdeviceptr address) {
    struct block *block = block_take(BLOCK_LINEAR, address);
    return block ? block_free(block, call) : free_unknown(call, address);
}

/* ---- Another process or a network card may hold on to a block, or its attributes differ ---- */

static CUresult call_and_forbid_reuse(const struct call *call, CUdeviceptr inside) {
    const CUresult result = call_driver(call);
    CUdeviceptr base = inside;
    if (result == CUDA_SUCCESS && shim_mode() == SHIM_CACHE) {
        cuda.address_range(&base, NULL, inside);
        block_forbid_reuse(base);
    }
    return result;
}

CUresult on_share(const struct call *call, void *out, CUdeviceptr address) {
    (void)out;
    return call_and_forbid_reuse(call, address);
}

CUresult on_ipc_export(const struct call *call, CUipcMemHandle *handle, CUdeviceptr address) {
    return handle && library->export_import(address, handle) ? CUDA_SUCCESS
                                                             : call_and_forbid_reuse(call, address);
}

CUresult on_set_attribute(const struct call *call, const void *value, CUpointer_attribute attribute,
                          CUdeviceptr address) {
    (void)value, (void)attribute;
    return call_and_forbid_reuse(call, address);
}

CUresult on_get_attribute(const struct call *call, void *value, CUpointer_attribute attribute,
                          CUdeviceptr address) {
    (void)value;
    return attribute == CU_POINTER_ATTRIBUTE_P2P_TOKENS ||
                   attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID
               ? call_and_forbid_reuse(call, address)
               : call_driver(call);
}
