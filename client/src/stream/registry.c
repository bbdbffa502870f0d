/* Finds the one struct stream that stands for a CUDA stream. */
#include "client/src/stream/registry.h"

#include <pthread.h>

#include "client/src/stream/gate.h"

enum { SWEEP_COUNT_MIN = 64, JOINERS_MAX = 32 };

/* Legacy streams have keys that no stream id or thread has. */
#define KEY_OF_LEGACY(context) ((uint64_t)1 << 61 | (uint64_t)(context))
/* And so have our own streams, once their context has ended. */
#define KEY_OF_RETIRED(stream) ((uint64_t)1 << 58 | (uintptr_t)(stream))
/* A twin is found by its stream's key with these. */
#define TWIN_IS_WIDE ((uint64_t)1 << 60)
#define TWIN_IS_OWNERLESS ((uint64_t)1 << 59)

static struct registry {
    pthread_mutex_t lock;
    struct map by_key, by_handle;
    size_t sweep_count; /* at this many streams, those that nothing refers to are dropped */
    /* Streams of our own that only wait, so that one event can stand for several fences. */
    struct stream *joiners[GPU_CONTEXTS_MAX][JOINERS_MAX];
    unsigned next_joiner;
} registry = {.lock = PTHREAD_MUTEX_INITIALIZER};

static atomic_uint home_users[ARENAS_MAX];
static atomic_bool legacy_is_attached;

void streams_after_fork(void) {
    registry = (struct registry){.lock = PTHREAD_MUTEX_INITIALIZER};
}

unsigned home_claim(unsigned lowest) {
    for (unsigned users = 0;; users++) {
        for (unsigned home = lowest; home < ARENAS_MAX; home++) {
            unsigned found = home_users[home];
            if (found <= users &&
                atomic_compare_exchange_strong(&home_users[home], &found, found + 1))
                return home;
        }
    }
}

void home_release(unsigned home) {
    home_users[home]--;
}

static struct stream *hold(struct stream *stream) {
    if (stream)
        timeline_hold(&stream->timeline);
    return stream;
}

static void sweep(void) {
    if (registry.by_key.count < registry.sweep_count)
        return;
    MAP_FOR_EACH (struct stream, stream, &registry.by_key, by_key) {
        const bool lasts = stream->handle == GPU_STREAM_LEGACY
                               ? !gpu_context_has_ended(stream->context)
                               : stream->lazy && !stream->is_twin;
        if (!lasts && stream->timeline.references == 1) {
            map_remove(&registry.by_key, &stream->by_key);
            stream_free(stream);
        }
    }
    registry.sweep_count = 2 * registry.by_key.count + SWEEP_COUNT_MIN;
}

struct stream *streams_by_key(gpu_stream handle, uint64_t key, gpu_context context) {
    pthread_mutex_lock(&registry.lock);
    struct stream *stream = MAP_FIND(&registry.by_key, key, struct stream, by_key);
    if (!stream) {
        sweep();
        const bool is_default = handle == GPU_STREAM_LEGACY || handle == GPU_STREAM_PER_THREAD;
        const gpu_context own = is_default ? context : gpu_stream_context(handle);
        stream = stream_new(handle, key, own >= 0 ? own : context);
        if (stream) {
            stream->lazy = stream->will_record = handle == GPU_STREAM_LEGACY;
            map_insert(&registry.by_key, &stream->by_key, key);
        }
    }
    hold(stream);
    pthread_mutex_unlock(&registry.lock);
    return stream;
}

struct stream *streams_legacy(gpu_context context) {
    return streams_by_key(GPU_STREAM_LEGACY, KEY_OF_LEGACY(context), context);
}

static struct stream *find_twin(gpu_stream handle, uint64_t key, gpu_context context,
                                uint64_t kind) {
    pthread_mutex_lock(&registry.lock);
    struct stream *twin = MAP_FIND(&registry.by_key, key | kind, struct stream, by_key);
    if (!twin && (twin = stream_new(handle, key, context))) {
        twin->lazy = twin->will_record = twin->is_twin = true;
        twin->is_wide = kind & TWIN_IS_WIDE;
        map_insert(&registry.by_key, &twin->by_key, key | kind);
    }
    hold(twin);
    pthread_mutex_unlock(&registry.lock);
    return twin;
}

struct stream *streams_wide_twin(const struct stream *stream) {
    return find_twin(stream->handle, stream->key, stream->context, TWIN_IS_WIDE);
}

int streams_ownerless_fence(gpu_context context, bool is_wide, struct fence *fence) {
    struct stream *twin = find_twin(GPU_STREAM_LEGACY, KEY_OF_LEGACY(context), context,
                                    TWIN_IS_OWNERLESS | (is_wide ? TWIN_IS_WIDE : 0));
    if (!twin)
        return GPU_OUT_OF_MEMORY;
    timeline_drop(&twin->timeline); /* a legacy stream's last as long as its context */
    return stream_fence(twin, fence);
}

uint64_t streams_find_devices(void) {
    gpu_context contexts[GPU_CONTEXTS_MAX];
    uint64_t devices = 0;
    for (unsigned i = gpu_live_contexts(contexts); i-- > 0;)
        devices |= (uint64_t)1 << gpu_context_device(contexts[i]);
    return devices;
}

static bool is_capturing(gpu_stream handle, gpu_context context) {
    struct gpu_scope scope;
    bool capturing;
    gpu_enter(&scope, context);
    gpu_stream_is_capturing(handle, &capturing);
    gpu_leave(&scope);
    return capturing;
}

bool streams_are_capturing(void) {
    bool found = false;
    gpu_context contexts[GPU_CONTEXTS_MAX];
    for (unsigned i = gpu_live_contexts(contexts); i-- > 0 && !found;)
        found = is_capturing(GPU_STREAM_LEGACY, contexts[i]);
    pthread_mutex_lock(&registry.lock);
    MAP_FOR_EACH (struct stream, stream, &registry.by_handle, by_handle)
        found = found || is_capturing(stream->handle, stream->context);
    pthread_mutex_unlock(&registry.lock);
    return found;
}

struct stream *streams_attached(gpu_stream handle) {
    pthread_mutex_lock(&registry.lock);
    struct stream *stream =
        hold(MAP_FIND(&registry.by_handle, (uintptr_t)handle, struct stream, by_handle));
    pthread_mutex_unlock(&registry.lock);
    return stream;
}

static void detach(struct stream *stream) {
    stream->lazy = false;
    map_remove(&registry.by_handle, &stream->by_handle);
    home_release(stream->home);
}

void streams_attach(struct stream *stream) {
    pthread_mutex_lock(&registry.lock);
    if (!stream->lazy) {
        struct stream *ended =
            MAP_FIND(&registry.by_handle, (uintptr_t)stream->handle, struct stream, by_handle);
        if (ended)
            detach(ended);
        stream->home = home_claim(1);
        pthread_mutex_lock(&stream->lock);
        stream->lazy = stream->will_record = true;
        pthread_mutex_unlock(&stream->lock);
        map_insert(&registry.by_handle, &stream->by_handle, (uintptr_t)stream->handle);
    }
    pthread_mutex_unlock(&registry.lock);
}

void streams_detach(struct stream *stream) {
    pthread_mutex_lock(&registry.lock);
    if (stream->lazy)
        detach(stream);
    pthread_mutex_unlock(&registry.lock);
}

void streams_set_legacy_attached(bool is_attached) {
    legacy_is_attached = is_attached;
}

bool streams_legacy_is_attached(void) {
    return legacy_is_attached;
}

void streams_record_lazy(void) {
    const bool may_record_wide = !gate_has_unannounced_capture() && !streams_are_capturing();
    pthread_mutex_lock(&registry.lock);
    MAP_FOR_EACH (struct stream, stream, &registry.by_key, by_key)
        if (!stream->is_wide || may_record_wide)
            stream_record_if_lazy(stream);
    pthread_mutex_unlock(&registry.lock);
}

static int add_joiner(struct stream **joiner, gpu_context context) {
    gpu_stream handle;
    struct stream *stream = stream_new(NULL, 0, context);
    const int status = stream ? gpu_stream_create(&handle) : GPU_OUT_OF_MEMORY;
    if (status == 0) {
        stream->handle = handle;
        *joiner = stream;
    } else if (stream) {
        stream_free(stream);
    }
    return status;
}

/* An idle one if possible: on a busy one the new fence would also wait for the old. One that has
 * failed can fence nothing more. */
static int choose_joiner(gpu_context context, struct stream **chosen) {
    struct stream **joiners = registry.joiners[gpu_context_index(context)];
    for (size_t j = 0; j < JOINERS_MAX; j++) {
        if (joiners[j] && joiners[j]->context != context) { /* for the sweep to free */
            map_insert(&registry.by_key, &joiners[j]->by_key, KEY_OF_RETIRED(joiners[j]));
            joiners[j] = NULL;
        }
    }
    unsigned i = 0;
    while (i < JOINERS_MAX && joiners[i] &&
           (stream_failure(joiners[i]) || gpu_stream_query(joiners[i]->handle) != 0))
        i++;
    if (i == JOINERS_MAX)
        i = registry.next_joiner++ % JOINERS_MAX;
    const int status = joiners[i] ? 0 : add_joiner(&joiners[i], context);
    *chosen = joiners[i];
    return status;
}

int streams_synchronize(void) {
    gpu_context contexts[GPU_CONTEXTS_MAX];
    const unsigned count = gpu_live_contexts(contexts);
    for (unsigned i = 0; i < count; i++) {
        struct gpu_scope scope;
        gpu_enter(&scope, contexts[i]);
        const int status = gpu_synchronize();
        gpu_leave(&scope);
        if (status != 0 && status != GPU_CONTEXT_ENDED)
            return status;
    }
    return 0;
}

int streams_join(const struct fence_set *set, const gpu_event *events, size_t event_count,
                 gpu_context context, struct fence *fence) {
    *fence = set->count == 1 ? set->fences[0] : NO_FENCE;
    if (set->count <= 1 && event_count == 0)
        return 0;
    if (!gpu_context_is_alive(context) && (context = gpu_find_context(-1)) < 0)
        return 0; /* no work is left anywhere */
    struct gpu_scope scope;
    struct stream *joiner;
    gpu_enter(&scope, context);
    pthread_mutex_lock(&registry.lock);
    int status = choose_joiner(context, &joiner);
    pthread_mutex_unlock(&registry.lock);
    for (size_t i = 0; i < event_count && status == 0; i++)
        status = gpu_stream_wait(joiner->handle, events[i]);
    gpu_leave(&scope);
    if (status == 0)
        status = fences_order_before(set, joiner->handle, context);
    return status ? status : stream_record(joiner, fence);
}
