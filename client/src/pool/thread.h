/* What each application thread keeps: its last error, and its routes.
 *
 * A route remembers where one pool and one stream lead, so that a hit looks nothing up. */
#pragma once

#include "client/include/gpucache.h"
#include "client/src/heap/arena.h"
#include "client/src/stream/stream.h"

struct route {
    gpu_stream handle; /* as the caller gives it */
    /* The same if a hit needs no CUDA call and rounds with a mask; else one that no caller has. */
    const void *plain_handle, *plain_handle_of_free;
    gpucache_pool *pool;
    uint64_t generation;
    uint64_t size_max, round_mask; /* of a hit, as in the pool's shape */
    int current_device;            /* that a hit must check for, or -1 */
    struct arena *arena;           /* NULL unless hits can take this route */
    struct lane *lane;             /* for an unknown stream, each hit looks it up anew */
    struct timeline *timeline;     /* of a lazy stream's lane, or one that stands still */
    struct origin origin;

    int device;
    struct stream *stream; /* held; for a stream that is not lazy, the last with this handle */
    unsigned home;
    bool is_lazy;
    bool orders_blocking; /* the legacy stream, unless it is attached: a free records an event */
};

/* Whether nothing is known of the stream, so that each call must ask CUDA about it. */
static inline bool route_is_unknown(const struct route *route) {
    return route->device >= 0 && !route->is_lazy;
}

enum { ROUTES_MAX = 64 };

struct thread {
    uint64_t serial;
    unsigned home;
    unsigned route_count, next_victim;
    struct route routes[ROUTES_MAX];
    struct error error;
};

/* The routes of the last hits. They are never NULL. Initial-exec storage is the fastest, but is
 * scarce for a library that is loaded late, so only these pointers live there. */
struct thread_cache {
    struct route *default_route, *pool_route;
    struct thread *thread;
};
extern __thread struct thread_cache thread_cache __attribute__((tls_model("initial-exec")));

bool threads_init(void);
/* NULL if memory runs out. */
struct thread *thread_self(void);

/* For this thread. */
void routes_forget_hits(void);
/* A valid route, or NULL. */
struct route *route_find(const gpucache_pool *pool, gpu_stream handle, int device);
/* Whether the thread has a valid route for the pool, which is then open. */
bool routes_know(const gpucache_pool *pool);
/* A blank route of that generation, in place of an old one. */
struct route *route_new(struct thread *thread, uint64_t generation);
