/* What a program may ask about an address. The driver knows only the pieces, so the answers that
 * describe a block are given here. */
#include <string.h>

#include "client/shim/swap/calls.h"
#include "client/shim/swap/heap.h"
#include "client/shim/swap/hooks.h"
#include "client/shim/swap/imports.h"
#include "client/shim/swap/vmm.h"

#define REGISTERED "it is registered for RDMA"
/* Apart from the driver's, which count up from 1. */
#define FIRST_BUFFER_ID (1ULL << 62)

struct description {
    struct span span;
    CUcontext context;
    CUmemoryPool pool;
    unsigned long long id; /* 0 leaves it to the driver */
};

static bool describe(CUdeviceptr address, struct description *found) {
    *found = (struct description){0};
    served_lock();
    const struct served *block = served_at(address);
    if (block)
        *found = (struct description){block->span, block->heap->context.handle, block->heap->pool,
                                      FIRST_BUFFER_ID + block->serial};
    const bool is_known = block || import_describe(address, &found->span, &found->context);
    served_unlock();
    return is_known;
}

CUresult swap_address_range(const struct call *call, CUdeviceptr *base, size_t *size,
                            CUdeviceptr address) {
    struct description block;
    if (!describe(address, &block))
        return call_driver(call);
    if (base)
        *base = block.span.start;
    if (size)
        *size = block.span.size;
    return CUDA_SUCCESS;
}

#define GIVE(out, type, value) (memcpy(out, (const void *)&(type){value}, sizeof(type)), true)

/* Returns false for what the driver knows. */
static bool answer(const struct description *block, CUpointer_attribute attribute, void *out) {
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return GIVE(out, CUcontext, block->context);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return GIVE(out, CUdeviceptr, block->span.start);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return GIVE(out, size_t, block->span.size);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return GIVE(out, CUmemoryPool, block->pool);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        return block->id && GIVE(out, unsigned long long, block->id);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return block->id && GIVE(out, bool, !block->pool);
    default:
        return false;
    }
}

/* Callers give a flag one byte or four. The driver has just written as many as it takes. */
static bool is_flag(CUpointer_attribute attribute) {
    return attribute == CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE;
}

static void pin_around(CUdeviceptr address) {
    struct description block;
    const struct span span = describe(address, &block) ? block.span : vmm_run_around(address);
    library->swap->pin_range(span.start, span.size, REGISTERED);
}

CUresult swap_get_attribute(const struct call *call, void *value, CUpointer_attribute attribute,
                            CUdeviceptr address) {
    struct description block;
    if (attribute == CU_POINTER_ATTRIBUTE_P2P_TOKENS)
        pin_around(address);
    if (!value || !describe(address, &block))
        return call_driver(call);
    if (is_flag(attribute))
        call_driver(call);
    return answer(&block, attribute, value) ? CUDA_SUCCESS : call_driver(call);
}

CUresult swap_get_attributes(const struct call *call, unsigned count,
                             CUpointer_attribute *attributes, void **values, CUdeviceptr address) {
    struct description block;
    for (unsigned i = 0; attributes && i < count; i++)
        if (attributes[i] == CU_POINTER_ATTRIBUTE_P2P_TOKENS)
            pin_around(address);
    if (!attributes || !values || !describe(address, &block))
        return call_driver(call);
    CUresult result = CUDA_SUCCESS;
    for (unsigned i = 0; i < count && result == CUDA_SUCCESS; i++) {
        if (is_flag(attributes[i]))
            driver.pointer_attributes(1, &attributes[i], &values[i], address);
        if (!values[i] || !answer(&block, attributes[i], values[i]))
            result = driver.pointer_attributes(1, &attributes[i], &values[i], address);
    }
    return result;
}

/* Mapped memory has no such attribute, but a context has a flag that does the same for all. */
static CUresult synchronize_all_copies(void) {
    void *found[] = {real_look_up("cuCtxGetFlags", 7000, 0),
                     real_look_up("cuCtxSetFlags", 12010, 0)};
    PFN_cuCtxGetFlags_v7000 get;
    PFN_cuCtxSetFlags_v12010 set;
    memcpy((void *)&get, (const void *)&found[0], sizeof get);
    memcpy((void *)&set, (const void *)&found[1], sizeof set);
    unsigned flags;
    const CUresult result = get && set ? get(&flags) : CUDA_ERROR_NOT_SUPPORTED;
    return result ? result : set((flags & ~(unsigned)CU_CTX_MAP_HOST) | CU_CTX_SYNC_MEMOPS);
}

/* The only attribute that can be set is the one that comes before a registration. */
CUresult swap_set_attribute(const struct call *call, const unsigned *value,
                            CUpointer_attribute attribute, CUdeviceptr address) {
    struct description block;
    pin_around(address);
    const CUresult result = call_driver(call);
    if (result != CUDA_ERROR_NOT_SUPPORTED || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS ||
        !value || !describe(address, &block))
        return result;
    return synchronize_all_copies();
}

CUresult swap_share_range(const struct call *call, void *out, CUdeviceptr address, size_t size) {
    (void)out;
    const CUresult result = call_driver(call);
    if (result == CUDA_SUCCESS)
        library->swap->pin_range(address, size, REGISTERED);
    return result;
}
