#include "client/src/pool/context.h"

#include <errno.h>

#include "client/src/backing/open.h"
#include "client/src/gpu/failure.h"

gpu_context context_of_call(gpu_stream handle) {
    const gpu_context current = gpu_current_context();
    return current >= 0 || !is_real_stream(handle) || is_default_stream(handle)
               ? current
               : gpu_stream_context(handle);
}

/* Pinned memory serves all contexts, so any that exists will do. */
static int bind_pinned(void) {
    gpu_context context = gpu_find_context(-1);
    int status = context >= 0 ? 0 : gpu_primary_context(gpu_current_device(), &context);
    /* It walks all the mappings, so only when a context has ended since. */
    static _Atomic uint64_t pinned_at;
    const uint64_t ended = gpu_count_ended_contexts();
    if (status == 0 && pinned_at != ended && (status = mappings_pin_again(context)) == 0)
        pinned_at = ended;
    return status;
}

static int bind_on_device(gpucache_pool *pool, gpu_stream handle) {
    if (pool->context >= 0)
        return 0;
    gpu_context context = context_of_call(handle), none = GPU_NO_CONTEXT;
    const bool suits = context >= 0 && gpu_context_device(context) == pool->memory->device &&
                       (!pool->is_default || gpu_context_index(context) == pool->context_index);
    const int status = suits ? 0 : gpu_primary_context(pool->memory->device, &context);
    if (status == 0)
        atomic_compare_exchange_strong(&pool->context, &none, context);
    return status;
}

int pool_bind_context(gpucache_pool *pool, gpu_stream handle, struct error *error) {
    if (pool->memory->kind == MEMORY_HOST)
        return 0;
    if (gpu_device_count(error) < 0)
        return -ENODEV;
    const int status =
        pool->memory->kind == MEMORY_PINNED ? bind_pinned() : bind_on_device(pool, handle);
    if (status == GPU_OUT_OF_MEMORY)
        return error_set(error, -ENOMEM, "the GPU has no room for this process's CUDA context");
    return status ? cuda_failure(error, "the GPU cannot be used", status) : 0;
}

gpu_context pool_stream_context(const gpucache_pool *pool) {
    if (pool->memory->device < 0)
        return pool->memory->kind == MEMORY_HOST ? GPU_NO_CONTEXT : gpu_find_context(-1);
    const gpu_context current = gpu_current_context();
    return current >= 0 && gpu_context_device(current) == pool->memory->device ? current
                                                                               : pool->context;
}
