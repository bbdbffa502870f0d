#include "client/src/pool/tcache.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "client/src/base/generation.h"
#include "client/src/stream/registry.h"

static struct timeline still_timeline; /* for an entry that has no lazy stream */
/* No hit takes it: it is stale. */
static struct tcache_entry no_entry = {.timeline = &still_timeline};
static struct lock_user no_user = {.passes = {&no_user, &no_user}};
static pthread_key_t thread_key;
static bool has_key;
static _Atomic uint64_t last_serial;

__thread struct tcache tcache
    __attribute__((tls_model("initial-exec"))) = {{&no_entry, &no_entry}, &no_user, NULL};

void tcache_forget_hits(void) {
    tcache_set_last(BY_DEFAULT, &no_entry);
    tcache_set_last(BY_POOL, &no_entry);
}

static void clear_entry(struct tcache_entry *entry) {
    if (entry->stream)
        timeline_drop(&entry->stream->timeline);
    *entry = no_entry;
}

static void end_thread(void *argument) {
    struct thread *thread = argument;
    tcache_forget_hits();
    tcache.user = &no_user;
    tcache.thread = NULL;
    for (unsigned i = 0; i < thread->entry_count; i++)
        clear_entry(&thread->entries[i]);
    home_release(thread->home);
    lock_user_end();
    free(thread);
}

bool threads_init(void) {
    has_key = pthread_key_create(&thread_key, end_thread) == 0;
    return has_key;
}

struct thread *thread_self(void) {
    struct thread *thread = tcache.thread;
    if (thread || !has_key || !(thread = calloc(1, sizeof *thread)))
        return thread;
    if (!(thread->user = lock_user_begin()) || pthread_setspecific(thread_key, thread) != 0) {
        if (thread->user)
            lock_user_end();
        free(thread);
        return NULL;
    }
    thread->serial = ++last_serial;
    thread->home = home_claim(0);
    tcache.user = thread->user;
    return tcache.thread = thread;
}

struct tcache_entry *tcache_find(const gpucache_pool *pool, gpu_stream handle,
                                 gpu_context context) {
    struct thread *thread = tcache.thread;
    const uint64_t generation = tcache_generation;
    for (unsigned i = 0; thread && i < thread->entry_count; i++) {
        struct tcache_entry *entry = &thread->entries[i];
        if (entry->handle == handle && entry->pool == pool && entry->context == context &&
            entry->generation == generation)
            return entry;
    }
    return NULL;
}

struct tcache_entry *tcache_find_for_hit(const gpucache_pool *pool, gpu_stream handle) {
    struct thread *thread = tcache.thread;
    const uint64_t generation = tcache_generation;
    for (unsigned i = 0; thread && i < thread->entry_count; i++) {
        struct tcache_entry *entry = &thread->entries[i];
        if (entry->handle == handle && entry->pool == pool && entry->arena &&
            entry->generation == generation)
            return entry;
    }
    return NULL;
}

bool tcache_knows(const gpucache_pool *pool) {
    const struct thread *thread = tcache.thread;
    const uint64_t generation = tcache_generation;
    for (unsigned i = 0; pool && thread && i < thread->entry_count; i++)
        if (thread->entries[i].pool == pool && thread->entries[i].generation == generation)
            return true;
    return false;
}

struct tcache_entry *tcache_add(struct thread *thread, uint64_t generation) {
    const bool are_stale = thread->entry_count > 0 && thread->entries[0].generation != generation;
    if (are_stale || thread->entry_count == TCACHE_ENTRIES)
        tcache_forget_hits();
    if (are_stale) {
        while (thread->entry_count > 0)
            clear_entry(&thread->entries[--thread->entry_count]);
    }
    struct tcache_entry *entry = &thread->entries[thread->entry_count < TCACHE_ENTRIES
                                                      ? thread->entry_count++
                                                      : thread->next_victim++ % TCACHE_ENTRIES];
    clear_entry(entry);
    entry->generation = generation;
    entry->user = thread->user;
    return entry;
}
