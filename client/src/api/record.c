/* Blocks that are used on other streams than the one that frees them. */
#include <errno.h>
#include <pthread.h>

#include "client/src/api/call.h"
#include "client/src/base/state.h"
#include "client/src/gpu/failure.h"
#include "client/src/pool/graph.h"
#include "client/src/pool/lookup.h"
#include "client/src/runtime/process.h"
#include "client/src/runtime/reset.h"

/* One use of a block: by a graph, or up to a fence. */
struct usage {
    uint64_t graph;
    struct fence fence;
};

static int find_usage(struct usage *usage, const struct use *use, struct error *error) {
    if (use->is_capturing) {
        struct track track = {0};
        const int r = graphs_find_track(use, &track, error);
        usage->graph = track.graph;
        return r;
    }
    usage->fence = (struct fence){&use->stream->timeline, FENCE_AT_FREE};
    const int status = use->entry->is_lazy ? 0 : stream_record(use->stream, &usage->fence);
    /* The fence stays in the extras and never completes, so the block is never reused. */
    return status ? cuda_failure(error, "the stream's work cannot be fenced", status) : 0;
}

/* A block that lives long may meet ever new streams, so the uses that are over are dropped. */
static void drop_finished(struct fence_set *uses) {
    for (unsigned i = 0; i < uses->count;) {
        struct fence *use = &uses->fences[i];
        struct stream *stream = stream_of(use->timeline);
        struct fence known = use->number != FENCE_AT_FREE ? *use
                             : stream->lazy               ? NO_FENCE
                                                          : stream_fence_while_lazy(stream);
        if (known.timeline && fences_poll(&(struct fence_set){&known, 1, 1})) {
            timeline_drop(use->timeline);
            *use = uses->fences[--uses->count];
        } else {
            i++;
        }
    }
}

/* Only the block's claimer touches its extras, but those who list blocks read the pointer. */
static int note_usage(const struct block_ref *ref, const struct usage *usage, struct error *error) {
    struct block_extras *extras = ref->block->extras ? ref->block->extras : extras_new(NULL);
    if (!extras)
        return out_of_host_memory(error);
    lock_acquire(&ref->arena->lock);
    block_set_extras(ref->block, extras);
    lock_release(&ref->arena->lock);
    if (extras->uses.count >
        2 * extras->uses_left) { /* so that a backlog is not polled at each call */
        drop_finished(&extras->uses);
        extras->uses_left = extras->uses.count;
    }
    if (!usage->graph)
        return fence_set_add(&extras->uses, usage->fence) ? 0 : out_of_host_memory(error);
    if (extras->graph && extras->graph != usage->graph && graphs_has(extras->graph))
        return error_set(
            error, -EBUSY,
            "the block is private to another graph; give both captures the same gpucache_graph");
    extras->graph = usage->graph;
    extras->is_shared = true;
    return 0;
}

static int record(void *ptr, gpu_stream handle, struct error *error) {
    struct use use = {0};
    struct usage usage = {0};
    resets_notice();
    int r = use_resolve_current(&use, handle, error);
    if (r < 0 || ((r = find_usage(&usage, &use, error)) < 0 && r != -EIO))
        return r;
    process_watch_exit(true, false);
    struct block_ref ref;
    pthread_mutex_t *turn = claim_turn(ptr);
    pthread_mutex_lock(turn);
    const bool is_live = claim_anywhere(&ref, ptr);
    if (is_live) {
        const int noted = note_usage(&ref, &usage, error);
        r = noted < 0 ? noted : r;
        unclaim(&ref);
    }
    pthread_mutex_unlock(turn);
    return is_live ? r : explain_bad_pointer(ptr, error);
}

int gpucache_record_stream(void *ptr, gpucache_stream stream) {
    API_CALL(call);
    return !ptr || process_is_exiting() ? 0 : api_result(&call, record(ptr, stream, &call.error));
}
