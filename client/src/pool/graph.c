#include "client/src/pool/graph.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>

#include "client/src/base/generation.h"
#include "client/src/gpu/failure.h"
#include "client/src/pool/idle.h"
#include "client/src/pool/pool.h"
#include "client/src/source/room.h"
#include "client/src/stream/gate.h"

/* A block that the graph keeps, or a segment in which it has free blocks. */
struct holding {
    struct list link;
    struct block_ref ref;
    struct segment *pinned; /* if it is not a block */
};

struct graph_stream {
    struct list link;
    gpu_stream handle;
    uint64_t thread; /* for cudaStreamPerThread */
    struct timeline timeline;
};

struct graph {
    struct map_entry id;
    struct list holdings, streams;
    struct fence_set fences; /* of the frees of its blocks outside a capture */
    bool needs_synchronize;
};

struct capture {
    struct list link;
    struct graph *graph;
    gpu_stream origin;
    uint64_t thread;  /* for cudaStreamPerThread */
    uint64_t cuda_id; /* once it is known */
    bool is_blocking;
};

static struct graphs {
    pthread_mutex_t lock; /* before any arena's */
    struct map by_id;
    struct list captures; /* those that were announced and have not ended */
    struct graph *unannounced;
    uint64_t last_id;
} graphs = {.lock = PTHREAD_MUTEX_INITIALIZER,
            .captures = LIST_INIT(graphs.captures),
            .last_id = GPUCACHE_GRAPH_UNANNOUNCED};

void graphs_after_fork(void) {
    graphs = (struct graphs){.lock = PTHREAD_MUTEX_INITIALIZER,
                             .captures = LIST_INIT(graphs.captures),
                             .last_id = graphs.last_id};
}

static struct graph *find_graph(uint64_t id) {
    return MAP_FIND(&graphs.by_id, id, struct graph, id);
}

static struct graph *new_graph(void) {
    struct graph *graph = calloc(1, sizeof *graph);
    if (graph) {
        list_init(&graph->holdings);
        list_init(&graph->streams);
        map_insert(&graphs.by_id, &graph->id, ++graphs.last_id);
    }
    return graph;
}

static uint64_t thread_of(gpu_stream handle) {
    return handle == GPU_STREAM_PER_THREAD && tcache.thread ? tcache.thread->serial : 0;
}

static struct capture *find_capture_begun_on(gpu_stream handle) {
    LIST_FOR_EACH (struct capture, capture, &graphs.captures, link)
        if (capture->origin == handle && capture->thread == thread_of(handle))
            return capture;
    return NULL;
}

/* ---- During a capture ---- */

static struct capture *find_capture_joined_by(const struct use *use) {
    struct capture *found = NULL;
    struct gpu_scope scope;
    gpu_enter(&scope, use->entry->context);
    const uint64_t id = list_is_empty(&graphs.captures) ? 0 : gpu_stream_capture_id(use->handle);
    LIST_FOR_EACH (struct capture, capture, &graphs.captures, link) {
        if (!capture->cuda_id && capture->thread == thread_of(capture->origin))
            capture->cuda_id = gpu_stream_capture_id(capture->origin);
        found = id && capture->cuda_id == id ? capture : found;
    }
    gpu_leave(&scope);
    return found;
}

static struct timeline *timeline_in(struct graph *graph, gpu_stream handle) {
    LIST_FOR_EACH (struct graph_stream, stream, &graph->streams, link)
        if (stream->handle == handle && stream->thread == thread_of(handle))
            return &stream->timeline;
    struct graph_stream *stream = malloc(sizeof *stream);
    if (!stream)
        return NULL;
    *stream = (struct graph_stream){.handle = handle,
                                    .thread = thread_of(handle),
                                    .timeline = {.epoch = 1, .is_private = true}};
    list_append(&graph->streams, &stream->link);
    return &stream->timeline;
}

int graphs_find_track(const struct use *use, struct track *track, struct error *error) {
    pthread_mutex_lock(&graphs.lock);
    struct capture *capture = find_capture_begun_on(use->handle);
    const bool is_lasting = capture || use->entry->is_lazy;
    if (!capture)
        capture = find_capture_joined_by(use);
    if (!capture) {
        gate_notice_capture(use->handle);
        if (!graphs.unannounced)
            graphs.unannounced = new_graph();
    }
    struct graph *graph = capture ? capture->graph : graphs.unannounced;
    if (graph)
        *track = (struct track){graph->id.key,
                                capture && is_lasting ? timeline_in(graph, use->handle) : NULL};
    pthread_mutex_unlock(&graphs.lock);
    return graph ? 0 : out_of_host_memory(error);
}

static bool hold(struct graph *graph, const struct block_ref *ref, struct segment *pinned) {
    struct holding *holding = malloc(sizeof *holding);
    if (!holding)
        return false;
    *holding = (struct holding){.ref = *ref, .pinned = pinned};
    list_append(&graph->holdings, &holding->link);
    return true;
}

static bool hold_behind(struct graph *graph, const struct block_ref *ref,
                        const struct fence_set *fences) {
    for (unsigned i = 0; i < fences->count; i++)
        if (!fence_set_add(&graph->fences, fences->fences[i]))
            return false;
    return hold(graph, ref, NULL);
}

static bool put_on_track(struct graph *graph, const struct block_ref *ref,
                         struct timeline *timeline) {
    struct segment *segment = ref->block->segment;
    lock_acquire(&ref->arena->lock);
    if (segment->pinned_by != graph->id.key && hold(graph, ref, segment)) {
        segment->pinned_by = graph->id.key;
        arena_pin(ref->arena, segment);
    }
    const bool is_put =
        segment->pinned_by == graph->id.key && block_put_locked(ref, (struct fence){timeline, 1});
    lock_release(&ref->arena->lock);
    return is_put;
}

int graphs_free_in_capture(const struct block_ref *ref, const struct fence_set *also,
                           const struct track *track, struct error *error) {
    pthread_mutex_lock(&graphs.lock);
    struct graph *graph = find_graph(track->graph);
    /* A block from before the capture is not reused in it: nothing orders a launch after the work
     * that is pending on that block. */
    const bool is_reusable =
        track->timeline && ref->block->extras && ref->block->extras->graph == track->graph &&
        !ref->block->extras->is_shared && also->count == 0 && pool_reuses_in_order(ref->pool);
    const bool is_taken = graph && (is_reusable ? put_on_track(graph, ref, track->timeline)
                                                : hold_behind(graph, ref, also));
    pthread_mutex_unlock(&graphs.lock);
    return is_taken ? 0 : out_of_host_memory(error);
}

int graphs_free_unfenced(const struct block_ref *ref, const struct fence_set *also,
                         struct error *error) {
    pthread_mutex_lock(&graphs.lock);
    const struct capture *first = LIST_FIRST(&graphs.captures, struct capture, link);
    int r = first ? 0 : -EAGAIN;
    LIST_FOR_EACH (struct capture, capture, &graphs.captures, link)
        if (capture->graph != first->graph)
            r = error_set(error, -EBUSY,
                          "several graphs are being captured, and any may use the block; name a "
                          "stream, or free it later");
    if (r == 0 && !hold_behind(first->graph, ref, also))
        r = out_of_host_memory(error);
    if (r == 0)
        first->graph->needs_synchronize = true;
    pthread_mutex_unlock(&graphs.lock);
    return r;
}

/* ---- After it ---- */

static bool free_or_hold(const struct block_ref *ref, struct fence fence) {
    struct graph *graph = ref->block->extras ? find_graph(ref->block->extras->graph) : NULL;
    return graph ? fence_set_add(&graph->fences, fence) && hold(graph, ref, NULL)
                 : block_put(ref, fence);
}

int graphs_free(const struct block_ref *ref, struct fence fence, struct error *error) {
    if (!ref->block->extras || !ref->block->extras->graph)
        return block_put(ref, fence) ? 0 : out_of_host_memory(error);
    pthread_mutex_lock(&graphs.lock);
    const bool is_taken = free_or_hold(ref, fence);
    pthread_mutex_unlock(&graphs.lock);
    return is_taken ? 0 : out_of_host_memory(error);
}

/* Returns false if something had to be left behind, for want of host memory. */
static bool let_go(struct graph *graph, const struct holding *holding, struct fence fence) {
    if (!holding->pinned)
        return free_or_hold(&holding->ref, fence);
    struct arena *arena = holding->ref.arena;
    bool is_moved = true;
    lock_acquire(&arena->lock);
    LIST_FOR_EACH (struct graph_stream, stream, &graph->streams, link)
        is_moved &= arena_reassign(arena, &stream->timeline, fence);
    if (is_moved)
        arena_unpin(arena, holding->pinned);
    const bool may_exceed = arena_may_exceed_limit(arena);
    lock_release(&arena->lock);
    if (may_exceed)
        pool_shed(holding->ref.pool, arena, holding->pinned);
    return is_moved;
}

static void delete_graph(struct graph *graph, struct fence fence) {
    map_remove(&graphs.by_id, &graph->id);
    if (graphs.unannounced == graph) {
        graphs.unannounced = NULL;
        gate_notice_no_capture(NULL);
    }
    bool is_empty = true;
    LIST_FOR_EACH (struct holding, holding, &graph->holdings, link) {
        is_empty &= let_go(graph, holding, fence);
        free(holding);
    }
    LIST_FOR_EACH (struct graph_stream, stream, &graph->streams, link)
        if (is_empty)
            free(stream);
    fence_set_clear(&graph->fences);
    free(graph);
}

static int synchronize_devices(const struct graph *graph, struct error *error) {
    const struct memory *last = NULL;
    LIST_FOR_EACH (struct holding, holding, &graph->holdings, link) {
        const struct memory *memory = holding->ref.pool->memory;
        const int r = memory == last ? 0 : memory_synchronize(memory, error);
        if (r < 0)
            return r;
        last = memory;
    }
    return 0;
}

static int release(struct graph *graph, const struct use *use, struct error *error) {
    LIST_FOR_EACH (struct capture, capture, &graphs.captures, link)
        if (capture->graph == graph)
            return error_set(error, -EBUSY,
                             "the graph is being captured; call gpucache_capture_end() first");
    if (!use->stream || graph->needs_synchronize) {
        const int r = synchronize_devices(graph, error);
        if (r < 0)
            return r;
    }
    struct fence fence = NO_FENCE;
    int status = use->stream ? use_fence(use, &fence) : 0;
    if (status == 0 && !fence_set_add(&graph->fences, fence))
        return out_of_host_memory(error);
    if (status == 0 && graph->fences.count > 0)
        status = streams_join(&graph->fences, NULL, 0,
                              stream_of(graph->fences.fences[0].timeline)->context, &fence);
    if (status == GPU_NOT_READY)
        return error_set(error, -EBUSY,
                         "another graph is being captured; release this one after it ends");
    if (status != 0)
        return cuda_failure(error, "the graph's memory cannot be fenced", status);
    delete_graph(graph, fence);
    return 0;
}

static int no_such_graph(gpucache_graph id, struct error *error) {
    return error_set(error, -EINVAL,
                     "there is no graph %" PRIu64
                     ": it was released, or gpucache_capture_begin() did not give it",
                     id);
}

int graphs_release(gpucache_graph id, const struct use *use, struct error *error) {
    int r = 0;
    pthread_mutex_lock(&graphs.lock);
    struct graph *graph = id == GPUCACHE_GRAPH_UNANNOUNCED ? graphs.unannounced : find_graph(id);
    if (graph)
        r = release(graph, use, error);
    else if (id != GPUCACHE_GRAPH_UNANNOUNCED)
        r = no_such_graph(id, error);
    pthread_mutex_unlock(&graphs.lock);
    return r;
}

bool graphs_has(uint64_t id) {
    pthread_mutex_lock(&graphs.lock);
    const bool found = find_graph(id);
    pthread_mutex_unlock(&graphs.lock);
    return found;
}

void graphs_forget_pool(const gpucache_pool *pool) {
    pthread_mutex_lock(&graphs.lock);
    MAP_FOR_EACH (struct graph, graph, &graphs.by_id, id) {
        LIST_FOR_EACH (struct holding, holding, &graph->holdings, link) {
            if (holding->ref.pool == pool) {
                list_remove(&holding->link);
                free(holding);
            }
        }
    }
    pthread_mutex_unlock(&graphs.lock);
}

/* ---- Announcing ---- */

static bool is_blocking(const struct use *use) {
    struct gpu_scope scope;
    gpu_enter(&scope, use->entry->context);
    const bool result = use->is_capturing || gpu_stream_is_blocking(use->handle);
    gpu_leave(&scope);
    return result;
}

static int begin(const struct use *use, gpucache_graph *id, struct error *error) {
    gpu_stream handle = use->handle;
    if (find_capture_begun_on(handle))
        return error_set(
            error, -EINVAL,
            "a capture is already announced on this stream; call gpucache_capture_end() first");
    struct graph *graph = find_graph(*id);
    if (*id && !graph)
        return no_such_graph(*id, error);
    struct capture *capture = malloc(sizeof *capture);
    if (!capture || (!graph && !(graph = new_graph()))) {
        free(capture);
        return out_of_host_memory(error);
    }
    *capture = (struct capture){.graph = graph,
                                .origin = handle,
                                .thread = thread_of(handle),
                                .is_blocking = is_blocking(use)};
    list_append(&graphs.captures, &capture->link);
    *id = graph->id.key;
    /* Lazy fences cannot be recorded during the capture, so those that are open are recorded now.
     */
    if (gate_open_capture(capture->is_blocking))
        streams_record_lazy();
    tcache_invalidate();
    return 0;
}

int graphs_begin_capture(const struct use *use, gpucache_graph *id, struct error *error) {
    source_make_room_for_capture(gpu_context_device(use->entry->context));
    pthread_mutex_lock(&graphs.lock);
    const int r = begin(use, id, error);
    pthread_mutex_unlock(&graphs.lock);
    return r;
}

int graphs_end_capture(gpu_stream stream, struct error *error) {
    pthread_mutex_lock(&graphs.lock);
    struct capture *capture = find_capture_begun_on(stream);
    const int r = capture ? 0
                          : error_set(error, -EINVAL, "no capture is announced on the stream %p",
                                      (void *)stream);
    if (capture) {
        list_remove(&capture->link);
        gate_close_capture(capture->is_blocking);
        free(capture);
        tcache_invalidate();
    }
    pthread_mutex_unlock(&graphs.lock);
    return r;
}
