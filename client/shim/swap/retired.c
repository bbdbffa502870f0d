#include "client/shim/swap/retired.h"

#include "client/shim/swap/imports.h"

static struct list retired = LIST_INIT(retired);

void retire(struct served *block) {
    served_lock();
    list_append(&retired, &block->link);
    served_unlock();
}

CUdeviceptr retired_reuse(const struct heap *heap, uint64_t size, unsigned long long stream_id) {
    CUdeviceptr address = 0;
    served_lock();
    LIST_FOR_EACH (struct served, block, &retired, link) {
        if (block->heap == heap && block->span.size == size && block->has_stream &&
            block->stream_id == stream_id) {
            drain_drop(&block->drain);
            block->has_stream = false;
            served_set_live(block, true);
            address = block->span.start;
            break;
        }
    }
    served_unlock();
    return address;
}

/* After a kernel's fault no work runs any more. */
static bool is_unused(struct served *block) {
    if (block->needs_drain && drain_begin(&block->drain, NULL) != CUDA_SUCCESS)
        return false;
    block->needs_drain = false;
    if (drain_query(&block->drain) == CUDA_ERROR_NOT_READY)
        return false;
    drain_drop(&block->drain);
    return true;
}

bool retired_reap(int device, uint64_t *given) {
    bool are_left = false;
    served_lock();
    LIST_FOR_EACH (struct served, block, &retired, link) {
        if (block->heap->context.device != device)
            continue;
        if (is_unused(block))
            *given += served_release(block);
        else
            are_left |= !block->needs_drain;
    }
    served_unlock();
    return are_left;
}

uint64_t served_shrink(int device) {
    uint64_t given = 0;
    retired_reap(device, &given);
    served_lock();
    given += heaps_shrink(device);
    served_unlock();
    return given;
}

/* Only other devices' work may still use them. */
void served_end_with(const struct context *context) {
    served_lock();
    struct heap *heap = heap_find_context(context);
    for (struct served *block; heap && (block = LIST_FIRST(&heap->live, struct served, link));) {
        served_set_live(block, false);
        block->needs_drain = heap->peers;
        list_append(&retired, &block->link);
    }
    if (heap)
        heap->has_owner = false;
    served_unlock();
    imports_end_with(context);
    if (heap)
        served_shrink(context->device);
}
