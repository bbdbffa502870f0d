/* What each application thread keeps: its last error, and its cache entries.
 *
 * An entry remembers where one pool and one stream lead, so that a hit looks nothing up. */
#pragma once

#include "client/include/gpucache.h"
#include "client/src/heap/arena.h"
#include "client/src/stream/stream.h"

#define LOOK_AGAIN UINT64_MAX

struct tcache_entry {
    gpu_stream handle;      /* as the caller gives it */
    struct lock_user *user; /* the thread */
    gpucache_pool *pool;
    uint64_t generation;
    uint64_t size_max;   /* of a hit by a pass: 0 unless sizes round to CUDA_ALIGNMENT */
    int current_device;  /* that a hit must check for, or -1 */
    struct arena *arena; /* NULL unless hits can take this entry */
    struct free_list *free_list;
    uint64_t closed_lists;     /* the arena's, when an unknown stream's free list was looked up */
    struct timeline *timeline; /* of a lazy stream's free list, or one that stands still */
    struct origin origin;

    gpu_context context;   /* none for host memory */
    struct stream *stream; /* held; for a stream that is not lazy, the last with this handle */
    unsigned home;
    bool is_plain;   /* a hit makes no CUDA call, so it can go by a pass */
    bool needs_cuda; /* to ask about the stream: nothing is known of it, or it orders others */
    bool is_lazy;
    bool is_known_by_id;  /* so that its key, less one, is all that a hit must ask CUDA for */
    bool orders_blocking; /* the legacy stream, unless it is attached: a free records an event, and
                           * each hit checks the context */
};

/* Whether nothing is known of the stream, so that each call must ask CUDA about it. */
static inline bool entry_is_unknown(const struct tcache_entry *entry) {
    return entry->context >= 0 && !entry->is_lazy;
}

enum { TCACHE_ENTRIES = 64 };

struct thread {
    uint64_t serial;
    struct lock_user *user;
    unsigned home;
    unsigned entry_count, next_victim;
    struct tcache_entry entries[TCACHE_ENTRIES];
    struct error error;
};

/* A thread remembers its last hit through gpucache_malloc() or gpucache_free(), and its last on a
 * pool that it named. */
enum route { BY_DEFAULT, BY_POOL };

/* For each route it has an entry, never NULL, and a pass to that entry's arena, whose key is the
 * stream. While the pass holds, the entry is valid and plain. Initial-exec storage is the fastest,
 * but is scarce for a library that is loaded late, so only these pointers live there. */
struct tcache {
    struct tcache_entry *last[LOCK_PASSES];
    struct lock_user *user; /* never NULL */
    struct thread *thread;
};
extern __thread struct tcache tcache __attribute__((tls_model("initial-exec")));

ALWAYS_INLINE void tcache_set_last(enum route route, struct tcache_entry *entry) {
    if (tcache.last[route] != entry)
        lock_drop_pass(tcache.user, route);
    tcache.last[route] = entry;
}

bool threads_init(void);
/* NULL if memory runs out. */
struct thread *thread_self(void);

/* For this thread. */
void tcache_forget_hits(void);
/* A valid entry, or NULL. */
struct tcache_entry *tcache_find(const gpucache_pool *pool, gpu_stream handle, gpu_context context);
/* The same among those that hits can take, which are all in the pool's own context. */
struct tcache_entry *tcache_find_for_hit(const gpucache_pool *pool, gpu_stream handle);
/* Whether the thread has a valid entry for the pool, which is then open. */
bool tcache_knows(const gpucache_pool *pool);
/* A blank entry of that generation, in place of an old one. */
struct tcache_entry *tcache_add(struct thread *thread, uint64_t generation);
