#include "client/src/thread.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "client/src/process.h"

/* No hit takes it: it is stale, and not plain. */
static struct route no_route = {.plain_handle = &no_route, .plain_handle_of_free = &no_route};
static pthread_key_t thread_key;
static _Atomic uint64_t last_serial;
static __thread bool error_was_lost __attribute__((tls_model("initial-exec")));

__thread struct thread_cache thread_cache
    __attribute__((tls_model("initial-exec"))) = {&no_route, &no_route, NULL};
alignas(64) _Atomic uint64_t route_generation = 1;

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

int threads_init(void) {
    return pthread_key_create(&thread_key, end_thread);
}

struct thread *thread_self(void) {
    struct thread *thread = thread_cache.thread;
    struct error ignored;
    if (thread || process_init(&ignored) < 0 || !(thread = calloc(1, sizeof *thread)))
        return thread;
    if (pthread_setspecific(thread_key, thread) != 0) {
        free(thread);
        return NULL;
    }
    thread->serial = ++last_serial;
    thread->home = home_claim(0);
    return thread_cache.thread = thread;
}

void routes_invalidate(void) {
    route_generation++;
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

int api_check_struct(const void *given, const char *type, struct error *error) {
    const size_t size = *(const size_t *)given;
    if (size <= sizeof size || size > STRUCT_BYTES_MAX)
        return error_set(error, -EINVAL, "set the struct's `size` to sizeof(struct %s) first",
                         type);
    return 0;
}

int api_read_struct(void *copy, size_t known_size, const void *given, const char *type,
                    struct error *error) {
    if (api_check_struct(given, type, error) < 0)
        return -EINVAL;
    memcpy(copy, given, min_u64(*(const size_t *)given, known_size));
    return 0;
}

void api_write_struct(void *given, const void *all, size_t known_size) {
    const size_t size = *(size_t *)given;
    memset(given, 0, size);
    memcpy(given, all, min_u64(size, known_size));
    *(size_t *)given = size;
}

void api_enter(struct api_call *call, const char *name) {
    call->name = name;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &call->cancel_state);
}

void api_leave(const struct api_call *call) {
    pthread_setcancelstate(call->cancel_state, NULL);
}

int api_result(struct api_call *call, int result) {
    if (result >= 0)
        return result;
    struct thread *thread = thread_self();
    error_was_lost = !thread;
    if (thread)
        error_set(&thread->error, 0, "%s: %s", call->name, call->error.text);
    return result;
}

int api_null_argument(struct api_call *call, const char *argument) {
    return api_result(call, error_set(&call->error, -EINVAL, "`%s` must not be NULL", argument));
}

const char *gpucache_last_error(void) {
    if (error_was_lost)
        return "a call failed, and there was no host memory to say why";
    return thread_cache.thread ? thread_cache.thread->error.text : "";
}
