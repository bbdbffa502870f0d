#include "client/src/pool/thread.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "client/src/base/generation.h"
#include "client/src/stream/registry.h"

/* No hit takes it: it is stale, and not plain. */
static struct route no_route = {.plain_handle = &no_route, .plain_handle_of_free = &no_route};
static pthread_key_t thread_key;
static bool has_key;
static _Atomic uint64_t last_serial;

__thread struct thread_cache thread_cache
    __attribute__((tls_model("initial-exec"))) = {&no_route, &no_route, NULL};

void routes_forget_hits(void) {
    thread_cache.default_route = thread_cache.pool_route = &no_route;
}

static void clear_route(struct route *route) {
    if (route->stream)
        timeline_drop(&route->stream->timeline);
    *route = no_route;
}

static void end_thread(void *argument) {
    struct thread *thread = argument;
    routes_forget_hits();
    thread_cache.thread = NULL;
    for (unsigned i = 0; i < thread->route_count; i++)
        clear_route(&thread->routes[i]);
    home_release(thread->home);
    free(thread);
}

bool threads_init(void) {
    has_key = pthread_key_create(&thread_key, end_thread) == 0;
    return has_key;
}

struct thread *thread_self(void) {
    struct thread *thread = thread_cache.thread;
    if (thread || !has_key || !(thread = calloc(1, sizeof *thread)))
        return thread;
    if (pthread_setspecific(thread_key, thread) != 0) {
        free(thread);
        return NULL;
    }
    thread->serial = ++last_serial;
    thread->home = home_claim(0);
    return thread_cache.thread = thread;
}

struct route *route_find(const gpucache_pool *pool, gpu_stream handle, int device) {
    struct thread *thread = thread_cache.thread;
    const uint64_t generation = route_generation;
    for (unsigned i = 0; thread && i < thread->route_count; i++) {
        struct route *route = &thread->routes[i];
        if (route->handle == handle && route->pool == pool && route->device == device &&
            route->generation == generation)
            return route;
    }
    return NULL;
}

bool routes_know(const gpucache_pool *pool) {
    const struct thread *thread = thread_cache.thread;
    const uint64_t generation = route_generation;
    for (unsigned i = 0; pool && thread && i < thread->route_count; i++)
        if (thread->routes[i].pool == pool && thread->routes[i].generation == generation)
            return true;
    return false;
}

struct route *route_new(struct thread *thread, uint64_t generation) {
    routes_forget_hits();
    if (thread->route_count > 0 && thread->routes[0].generation != generation) {
        while (thread->route_count > 0)
            clear_route(&thread->routes[--thread->route_count]);
    }
    struct route *route =
        &thread->routes[thread->route_count < ROUTES_MAX ? thread->route_count++
                                                         : thread->next_victim++ % ROUTES_MAX];
    clear_route(route);
    route->generation = generation;
    return route;
}
