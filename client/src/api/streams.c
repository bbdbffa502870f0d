/* Attaching and detaching streams. */
#include <errno.h>

#include "client/src/api/call.h"
#include "client/src/base/generation.h"
#include "client/src/base/state.h"
#include "client/src/gpu/failure.h"
#include "client/src/pool/pool.h"
#include "client/src/pool/use.h"
#include "client/src/runtime/reset.h"

static int not_while_capturing(struct error *error) {
    return error_set(error, -EBUSY,
                     "the stream is capturing a graph; do this before or after the capture");
}

static int set_default_attached(gpu_stream handle, bool is_attached) {
    if (is_legacy_stream(handle) && streams_legacy_is_attached() != is_attached) {
        streams_set_legacy_attached(is_attached);
        tcache_invalidate();
    }
    return 0;
}

int gpucache_stream_attach(gpucache_stream stream) {
    API_CALL(call);
    if (process_is_exiting())
        return 0;
    resets_notice();
    if (is_default_stream(stream))
        return set_default_attached(stream, true);
    struct use use = {0};
    int r = use_resolve_current(&use, stream, &call.error);
    const bool is_new = r == 0 && !(use.origin.key & ORIGIN_WAS_LAZY);
    if (is_new && use.is_capturing) {
        r = not_while_capturing(&call.error);
    } else if (is_new) {
        streams_attach(use.stream);
        tcache_invalidate();
    }
    return api_result(&call, r);
}

static bool let_free_lists_go(gpucache_pool *pool, void *detached) {
    timeline_hold(&((struct stream *)detached)->timeline);
    struct stream *stream = pool_fenced_as(pool, detached);
    if (!stream)
        return true;
    POOL_FOR_EACH_ARENA (arena, pool) {
        lock_acquire(&arena->lock);
        struct free_list *free_list = arena_find_free_list(arena, &stream->timeline);
        arena_flush(arena);
        if (free_list)
            free_list->permanent = false;
        lock_release(&arena->lock);
    }
    timeline_drop(&stream->timeline);
    return true;
}

static int detach(struct stream *stream, struct error *error) {
    struct gpu_scope scope;
    bool is_capturing;
    gpu_enter(&scope, stream->context);
    gpu_stream_is_capturing(stream->handle, &is_capturing);
    gpu_leave(&scope);
    if (is_capturing)
        return not_while_capturing(error);

    streams_detach(stream);
    tcache_invalidate();
    pools_visit(let_free_lists_go, stream);
    /* The last chance to fence what was freed lazily. */
    struct fence fence;
    const int status = stream_record(stream, &fence);
    return status ? cuda_failure(error,
                                 "the stream is detached, but what was freed on it cannot be "
                                 "fenced and is never reused",
                                 status)
                  : 0;
}

int gpucache_stream_detach(gpucache_stream handle) {
    API_CALL(call);
    if (process_is_exiting())
        return 0;
    resets_notice();
    if (is_default_stream(handle))
        return set_default_attached(handle, false);
    struct stream *stream = streams_attached(handle);
    if (!stream)
        return api_result(&call, error_set(&call.error, -EINVAL, "the stream %p is not attached",
                                           (void *)handle));
    const int r = detach(stream, &call.error);
    timeline_drop(&stream->timeline);
    return api_result(&call, r);
}
