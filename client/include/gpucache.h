/* gpucache: GPU memory from a cache that every process on the node shares.
 *
 * Functions return 0 or a negative errno value, and gpucache_last_error() then says what went
 * wrong. All are thread-safe. A call that fails with -EINVAL has changed nothing.
 *
 *   -ENOMEM     no memory, even after reclaiming what is idle
 *   -E2BIG      a size above what any memory, or this pool, allows
 *   -EINVAL     a bad pointer, a double free, a bad option
 *   -ENODEV     no such memory, or no daemon under daemon=require
 *   -EBUSY      not possible during a graph capture
 *   -EIO        CUDA failed
 *   -EFAULT     the `guard` or `poison` option has found a block damaged
 *   -EDQUOT     over a limit that the daemon keeps for this process, job, user, group or cgroup
 *   -EACCES     the process may not open that GPU, or that buffer
 *   -EDEADLK    under `wait_ms`, the memory is held by processes that wait too; free some
 *   -EINTR      the function given to gpucache_set_interrupt() has ended a wait
 */
#ifndef GPUCACHE_H
#define GPUCACHE_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* For the calls that take a few nanoseconds, where the linker's stub would count. */
#if defined(__GNUC__) && __GNUC__ >= 6 && !defined(__clang__) && !defined(__CUDACC__) &&           \
    !defined(__NVCOMPILER) && !defined(__INTEL_COMPILER)
#define GPUCACHE_HOT_ __attribute__((noplt))
#else
#define GPUCACHE_HOT_
#endif

/* The same type as cudaStream_t and CUstream. Pools of "host" memory ignore streams. */
typedef struct CUstream_st *gpucache_stream;
/* The same type as cudaEvent_t and CUevent. */
typedef struct CUevent_st *gpucache_event;

/* For a free: the stream that the block was allocated on, which must not have been destroyed
 * unless it was attached. */
#define GPUCACHE_STREAM_OF_ALLOC ((gpucache_stream)(intptr_t)-1)
/* For a free: any stream may still use the block, so the device is synchronized first.
 * For an allocation: no work is pending on the block, so any stream may use it at once. */
#define GPUCACHE_STREAM_ANY ((gpucache_stream)(intptr_t)-2)

/* A heap over one memory, with its settings. */
typedef struct gpucache_pool gpucache_pool;

/* ---- The default pools: one per device, set by GPUCACHE_OPTIONS ---- */

/* Allocates on the current device, aligned to 256 bytes, for work on `stream` or ordered after it.
 * Size 0 gives NULL. On failure *ptr is NULL. */
int gpucache_malloc(void **ptr, size_t size, gpucache_stream stream) GPUCACHE_HOT_;

/* Frees a block of gpucache_malloc(), from any thread and with any device current. Work already
 * queued on `stream` may still use it. As with cudaFreeAsync(), `stream` must be ordered after the
 * allocation, even if the block was never used. Freeing NULL does nothing. */
int gpucache_free(void *ptr, gpucache_stream stream) GPUCACHE_HOT_;

/* The pool behind gpucache_malloc() in the current context. It cannot be closed. */
int gpucache_default_pool(gpucache_pool **pool);

/* Sets the program's own defaults, such as "daemon=spawn", for all pools opened from now on.
 * GPUCACHE_OPTIONS overrides them. Each call replaces the last one's; NULL sets none. If the two
 * together say daemon=spawn, the calls on named buffers start a daemon too. */
int gpucache_set_default_options(const char *options);

/* ---- Streams ---- */

/* Promises that `stream` exists until it is detached, and that its captures are announced.
 * Allocating and freeing on it then need no CUDA call. Attaching twice is the same as once. For
 * cudaStreamPerThread both calls do nothing.
 *
 * Attaching the legacy default stream (NULL) holds for all devices. It promises that the program
 * does not count on a free there to order its blocking streams, as cudaFreeAsync() would, and
 * does not switch between contexts of one device.
 *
 * A device reset ends what was promised: afterwards, attach a stream before allocating on it. */
int gpucache_stream_attach(gpucache_stream stream);
int gpucache_stream_detach(gpucache_stream stream);

/* Says that a live block, of any pool, is used on `stream` too; once freed it is not reused until
 * that work has finished. On an attached stream this covers all that is queued before the free. Any
 * other stream may be gone by then, so it covers what is queued now: call it after the launch. */
int gpucache_record_stream(void *ptr, gpucache_stream stream);

/* ---- Pools ---- */

/* `memory` is "cuda:N", "managed:N" (without ":N", on the current device), "pinned" or "host".
 * `options` is NULL or a list such as "policy=bins,wait_ms=500", which overrides GPUCACHE_OPTIONS.
 */
int gpucache_pool_open(gpucache_pool **pool, const char *memory, const char *options);
int gpucache_pool_alloc(gpucache_pool *pool, void **ptr, size_t size,
                        gpucache_stream stream) GPUCACHE_HOT_;
int gpucache_pool_free(gpucache_pool *pool, void *ptr, gpucache_stream stream) GPUCACHE_HOT_;

/* `alignment` is a power of two up to 2 MiB, or 0 for the pool's. `label` is NULL or a name for
 * reports; its first 255 bytes are copied. */
int gpucache_pool_alloc_ex(gpucache_pool *pool, void **ptr, size_t size, gpucache_stream stream,
                           size_t alignment, const char *label);
/* The block is also not reused before the work that these events now stand for has finished. It
 * does not wait, and the events may be recorded again or destroyed when it returns. */
int gpucache_pool_free_after(gpucache_pool *pool, void *ptr, gpucache_stream stream,
                             const gpucache_event *events, size_t count);

/* Changes `caching`, `debug` or `timing` of an open pool, as in "caching=off,debug=on". */
int gpucache_pool_set(gpucache_pool *pool, const char *options);

/* Synchronizes the device, then checks the guards of all live blocks and the poison of the freed
 * ones that are held back. Returns -EFAULT for damage. */
int gpucache_pool_verify(gpucache_pool *pool);

/* The caller's own functions, for a pool to take its segments from. They may be called on any
 * thread until the pool is closed, and must not call gpucache. The texts are copied. */
struct gpucache_source {
    size_t size;      /* set by the caller to sizeof(struct gpucache_source) */
    const char *name; /* for reports */
    /* The memory that this is like, which decides how it is fenced; NULL is "host". */
    const char *memory;
    void *context;
    void *(*allocate)(size_t bytes, void *context); /* NULL when there is no memory */
    void (*free)(void *ptr, size_t bytes, void *context);
    /* NULL, or called on each new segment; it must have finished when it returns. */
    void (*zero)(void *ptr, size_t bytes, void *context);
    const char *out_of_memory_advice; /* NULL, or added to the text of -ENOMEM */
    const char *too_large_advice;     /* and of -E2BIG */
};
/* Such a pool uses no daemon, and keeps its idle segments unless `idle_ms` is set. */
int gpucache_pool_open_custom(gpucache_pool **pool, const struct gpucache_source *source,
                              const char *options);

/* Gives up every segment that has no live block. A GPU's is the driver's when this returns, unless
 * another client waits for it. It waits for kernels and other processes at most the daemon's
 * lease_timeout_ms, and not during a capture; the rest follows later. */
int gpucache_pool_trim(gpucache_pool *pool);

/* Gives up all the pool's memory, as a trim does. Blocks still live are reported on stderr and
 * become invalid; their memory is kept until the device has been synchronized. No other thread may
 * be using the pool. Closing NULL does nothing. */
int gpucache_pool_close(gpucache_pool *pool);

/* ---- Sleep: live blocks leave the GPU while others need it, and keep their addresses ---- */

/* For a pool of "cuda:N" with swap=on. It waits for the process's work, and is then a promise:
 * until the wake no block of the pool is used, by the CPU's calls, a kernel or a graph. Nothing
 * moves unless somebody needs the room. Meanwhile blocks can be freed; allocating, marking and
 * exporting give -EBUSY. So does this call during a capture. Calling it twice is the same as once.
 */
int gpucache_pool_sleep(gpucache_pool *pool);
/* Returns when all blocks are back. It waits for room without end, or for `wait_ms` if that is not
 * 0. After a failure the pool is still asleep, and nothing is lost. */
int gpucache_pool_wake(gpucache_pool *pool);

enum gpucache_tag {
    GPUCACHE_KEEP,        /* as at first */
    GPUCACHE_CONSTANT,    /* after its next sleep it is not written, unless it is marked again */
    GPUCACHE_DISCARDABLE, /* it may wake with any contents */
    GPUCACHE_RESIDENT     /* it stays on the GPU, and may be used while its pool sleeps */
};
/* For a live block of any pool, until it is freed. Without swap=on it does nothing. */
int gpucache_mark(void *ptr, enum gpucache_tag tag);

/* ---- Letting another process map a block ---- */

/* What a block of "cuda:N" lies in. In pages it may span several, all of one size. */
struct gpucache_segment {
    size_t size; /* set by the caller to sizeof(struct gpucache_segment) */
    void *base;
    size_t bytes;
    /* For cuMemImportFromShareableHandle(), and the caller's to close. It is -1 where `handle` is
     * given in its place, for cudaIpcOpenMemHandle(). */
    int descriptor;
    unsigned char handle[64];
};
/* `address` is in a live block, which must stay so until the other process has closed the segment.
 * That process can reach all of the segment. -ENODEV if it came from a daemon that has gone. */
int gpucache_export(const void *address, struct gpucache_segment *segment);

/* ---- Named buffers: memory that is filled once, and opened by many without a copy ----
 *
 * They are the daemon's, and outlive their writer. Without a daemon these calls give -ENODEV.
 * `memory` is "host" or "cuda:N". `name` has 1 to 255 bytes; each user has its own names in each
 * memory. `options` is NULL or a list of these, as in "mode=0644,ttl_ms=1h":
 *
 *   wait_ms     how long to wait for a writer, and for memory
 *   owner       opens or removes a buffer of that user, by name or number
 *   mode        who may open it, as for a file: 0600 (the default), 0640, 0644, 0660, 0664 or 0666.
 *               On a GPU, a user who may not write gets a copy, which counts against its limits.
 *   ttl_ms      it is removed this long after it is published
 *   evictable   with on, it is removed when memory is short and nobody has it open
 *   own_mapping with on, the handle gets an address that no other handle of this process has
 *
 * A handle must not be used by two threads at once. */

typedef struct gpucache_buffer gpucache_buffer;

/* Makes a zeroed buffer for the caller to fill. Nobody else sees it until it is published, and it
 * vanishes if the caller closes it or dies first. -EEXIST if the name is taken. */
int gpucache_buffer_create(gpucache_buffer **buffer, const char *memory, const char *name,
                           size_t size, const char *options);
/* Opens a published buffer. -ENOENT if there is none after `wait_ms`; -EACCES if its mode forbids
 * it. Writes to one of host memory stay private to this process. One on a GPU is mapped read-only.
 */
int gpucache_buffer_open(gpucache_buffer **buffer, const char *memory, const char *name,
                         const char *options);
/* Opens the buffer, or makes the caller its writer and sets *must_fill to 1: then call
 * gpucache_buffer_allocate(), fill it and publish it. Of many callers one writes and the others
 * wait; if that one gives up or dies, the next takes over. They wait for a writer without end,
 * unless `wait_ms` is given, after which they get -ETIMEDOUT. */
int gpucache_buffer_acquire(gpucache_buffer **buffer, int *must_fill, const char *memory,
                            const char *name, const char *options);
int gpucache_buffer_allocate(gpucache_buffer *buffer, size_t size);
/* Waits for the work on `stream`, or with GPUCACHE_STREAM_ANY on the device, and lets others open
 * the buffer. The caller keeps it open, at the same address, as a reader. `metadata` is NULL or up
 * to 4096 bytes of text. -ENOENT if it was removed meanwhile, or the daemon was lost. */
int gpucache_buffer_publish(gpucache_buffer *buffer, const char *metadata, gpucache_stream stream);
/* Makes a published GPU buffer writable for this process alone, where pointers and graphs expect
 * it: fills `copy`, a new buffer of the same size and memory, and moves that from its own address
 * to that of `buffer`, which then has none. It synchronizes the device, and no thread may launch
 * work on either meanwhile. -EBUSY during a capture, or if another handle has the same address. */
int gpucache_buffer_replace(gpucache_buffer *buffer, gpucache_buffer *copy);
/* Ends the handle. Work on any stream may still use a GPU's buffer: it is unmapped only after the
 * device has been synchronized. Closing NULL does nothing. */
int gpucache_buffer_close(gpucache_buffer *buffer);
/* Frees the name at once, and the memory when the last process has closed it. */
int gpucache_buffer_remove(const char *memory, const char *name, const char *options);

/* Later releases add fields at the end. */
struct gpucache_buffer_info {
    size_t size; /* set by the caller to sizeof(struct gpucache_buffer_info) */
    void *ptr;   /* NULL in a list, and before gpucache_buffer_allocate() */
    size_t bytes;
    /* Valid until the handle is published or closed, or during the visit. A GPU that this process
     * cannot see is named by its UUID. */
    const char *name, *memory, *metadata;
    uint32_t owner, group, mode;
    uint32_t users; /* processes that have it open; this and the times are as of the opening */
    int is_published, is_evictable;
    uint64_t age_ms, expires_in_ms; /* the second is 0 for never */
    int is_own; /* the caller's; a container's root has an `owner` that is not its uid */
};
int gpucache_buffer_describe(gpucache_buffer *buffer, struct gpucache_buffer_info *info);
/* Calls `visit` for the caller's own buffers and for others' that it may open. */
int gpucache_buffer_list(void (*visit)(const struct gpucache_buffer_info *info, void *context),
                         void *context);

/* ---- Waiting ---- */

/* While a thread waits for other processes or for kernels, `should_stop` is called on it about 20
 * times a second, with no lock held. If it returns nonzero the call fails with -EINTR. NULL removes
 * it. */
int gpucache_set_interrupt(int (*should_stop)(void *context), void *context);

/* ---- Pressure ---- */

/* What a pressure callback is asked. Later releases add fields at the end. */
struct gpucache_pressure {
    size_t size;        /* of this struct */
    const char *memory; /* such as "cuda:0" or "host" */
    size_t wanted;      /* bytes to free; with 0 the callback only counts */
    size_t doubtful;    /* 0; it may set the part of its result that may prove impossible to free */
    int device;         /* the GPU's ordinal, or -1 */
    int is_own;         /* a thread of this process waits for the answer */
    int is_counted;     /* what it gets from CUDA itself counts too, as under gpucachectl run */
    int has_captured;   /* it has captured a graph, which may use blocks that look free */
};

/* Frees `wanted` bytes of what the program has cached, or all if that is less, and returns how much
 * more it could free. It must not allocate, or wait for a thread that is allocating. */
typedef size_t (*gpucache_pressure_callback)(struct gpucache_pressure *pressure, void *context);

/* Callbacks run when memory is short, one at a time and the newest first, on a thread of their own.
 * None begins during a graph capture or the exit, and a forked child has none. This call starts no
 * thread and no session. */
int gpucache_pressure_add(gpucache_pressure_callback callback, void *context);
/* It is not called again. If it is running on another thread this waits for it, and after `wait_ms`
 * fails with -EBUSY; UINT64_MAX is no bound. Fails with -ENOENT if it was not added. */
int gpucache_pressure_remove(gpucache_pressure_callback callback, void *context, uint64_t wait_ms);
/* For a callback that needs a lock which it cannot try. Returns 0 if a capture has begun, or if
 * a thread asks for memory from within the shared library whose file name begins with `library`;
 * with NULL, from anywhere. */
int gpucache_pressure_may_lock(const char *library);

/* ---- Statistics and reports ---- */

/* Later releases add fields at the end. */
struct gpucache_stats {
    size_t size;        /* set by the caller to sizeof(struct gpucache_stats) */
    uint64_t requested; /* bytes that the live blocks were asked with */
    uint64_t live;      /* the same, rounded */
    uint64_t leased;    /* bytes in the pool's segments */
    uint64_t idle;      /* bytes in segments with no live block */
    uint64_t peak_leased;
    uint64_t blocks; /* live blocks */
    uint64_t segments;
    uint64_t leases;    /* segments obtained since the pool was opened */
    uint64_t local;     /* the part of `leased` that did not come from a daemon */
    uint64_t free;      /* leased - live */
    uint64_t peak_live; /* the high-water mark */
    uint64_t peak_requested;
    uint64_t allocations, frees;
    uint64_t allocate_ns, free_ns; /* spent in those calls while `timing` was on */
    uint64_t capacity;             /* of the memory: the daemon's, else its whole size */
    double efficiency;             /* live / leased, or 1 if nothing is leased */
    double efficiency_at_peak;     /* the same at the high-water mark */
};
int gpucache_pool_stats(gpucache_pool *pool, struct gpucache_stats *stats);
/* The same over all of this process's pools of one memory, custom ones aside. The counts and times
 * include pools since closed. */
int gpucache_memory_stats(const char *memory, struct gpucache_stats *stats);
/* Like cudaMemGetInfo(), but idle memory counts as available, this process's and others', and
 * limits and reservations are heeded. One block could have all of it, so the ranges between live
 * blocks do not count. It asks the daemon, so it is no call for a hot loop. */
int gpucache_memory_available(const char *memory, size_t *available, size_t *total);
/* These set the peaks to the present values. */
int gpucache_pool_reset_peaks(gpucache_pool *pool);
int gpucache_memory_reset_peaks(const char *memory);

struct gpucache_block {
    size_t size; /* of this struct */
    void *ptr;
    size_t bytes;      /* as requested */
    const char *label; /* "" if it has none; valid during the call */
};
/* Calls `visit` for each block that was live when it began, in order of address. */
int gpucache_pool_blocks(gpucache_pool *pool,
                         void (*visit)(const struct gpucache_block *block, void *context),
                         void *context);

struct gpucache_print {
    size_t size;        /* set by the caller to sizeof(struct gpucache_print) */
    const char *prefix; /* NULL, or put before each line */
    /* 0: one line. 1: also peaks, counts and efficiency. 2: also the blocks of each size.
     * 3: also each live block. */
    int verbosity;
    uint64_t unit_bytes;   /* 0, or show bytes in this unit, */
    const char *unit_name; /* under this name */
};
/* Each writes to `out`, or to stderr if that is NULL. `how` may be NULL, for verbosity 1.
 * "+N new" counts the allocations that needed a new segment since the last print. */
int gpucache_pool_print_stats(gpucache_pool *pool, FILE *out, const struct gpucache_print *how);
int gpucache_pool_print_blocks(gpucache_pool *pool, FILE *out);
/* The options, and under policy=bins the table of bins. */
int gpucache_pool_print_settings(gpucache_pool *pool, FILE *out);

enum gpucache_action { GPUCACHE_ALLOCATED, GPUCACHE_FREED, GPUCACHE_FAILED };

struct gpucache_usage {
    size_t size; /* of this struct */
    enum gpucache_action action;
    const char *memory; /* or a custom pool's name */
    struct gpucache_block block;
    uint64_t requested, live, leased; /* the pool's, afterwards */
};
/* Has `callback` called after each allocation and free, on the caller's thread and with no lock
 * held, as for a profiler's counters. NULL removes it; calls under way may still finish. */
int gpucache_pool_set_callback(gpucache_pool *pool,
                               void (*callback)(const struct gpucache_usage *usage, void *context),
                               void *context);

/* ---- CUDA graphs ---- */

/* Names the memory of one or more captured graphs. */
typedef uint64_t gpucache_graph;
/* The memory of all captures that were not announced. */
#define GPUCACHE_GRAPH_UNANNOUNCED ((gpucache_graph)1)

/* Announces a capture; call it just before cudaStreamBeginCapture(). Blocks allocated or freed in
 * the capture stay private to *graph until it is released. With *graph 0 a new one is made. With an
 * earlier one the two captures share memory, and so their graphs must never run at the same time.
 *
 * Required if the capture involves an attached stream or a blocking one, or if meanwhile a free may
 * have to synchronize the device, as with GPUCACHE_STREAM_ANY. Other captures are noticed
 * unannounced, but do not reuse the blocks that they free. */
int gpucache_capture_begin(gpucache_stream stream, gpucache_graph *graph);
/* Call it just after cudaStreamEndCapture(), whether or not that succeeded. */
int gpucache_capture_end(gpucache_stream stream);
/* Says that the graph will not be launched again, and that its launches are ordered before the work
 * now on `stream` (or pass GPUCACHE_STREAM_ANY). Its blocks that are still live stay valid. */
int gpucache_graph_release(gpucache_graph graph, gpucache_stream stream);

/* ---- Diagnostics ---- */

/* This thread's last failure, in words, or "". Valid until the thread's next failure. */
const char *gpucache_last_error(void);
/* 1 if the address is in a segment of any of this process's pools, whether or not in a live block,
 * else 0. It looks at every segment. */
int gpucache_has_address(const void *address);
/* Says that this process's pointers may be exported or registered, as by one of several ranks. From
 * now on transport=auto means local. */
void gpucache_expect_ranks(void);
/* The library's version, such as "0.1.0". */
const char *gpucache_version(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

/* What stream 0 means is fixed when the caller is compiled, so it is translated here. */
#if defined(CUDA_API_PER_THREAD_DEFAULT_STREAM) || defined(__CUDA_API_PER_THREAD_DEFAULT_STREAM)
static inline gpucache_stream gpucache_per_thread_(gpucache_stream stream) {
    return stream ? stream : (gpucache_stream)2;
}
#define gpucache_malloc(p, n, s) gpucache_malloc(p, n, gpucache_per_thread_(s))
#define gpucache_free(p, s) gpucache_free(p, gpucache_per_thread_(s))
#define gpucache_stream_attach(s) gpucache_stream_attach(gpucache_per_thread_(s))
#define gpucache_stream_detach(s) gpucache_stream_detach(gpucache_per_thread_(s))
#define gpucache_pool_alloc(pool, p, n, s) gpucache_pool_alloc(pool, p, n, gpucache_per_thread_(s))
#define gpucache_pool_free(pool, p, s) gpucache_pool_free(pool, p, gpucache_per_thread_(s))
#define gpucache_pool_alloc_ex(pool, p, n, s, a, l)                                                \
    gpucache_pool_alloc_ex(pool, p, n, gpucache_per_thread_(s), a, l)
#define gpucache_pool_free_after(pool, p, s, e, n)                                                 \
    gpucache_pool_free_after(pool, p, gpucache_per_thread_(s), e, n)
#define gpucache_buffer_publish(b, m, s) gpucache_buffer_publish(b, m, gpucache_per_thread_(s))
#define gpucache_record_stream(p, s) gpucache_record_stream(p, gpucache_per_thread_(s))
#define gpucache_capture_begin(s, g) gpucache_capture_begin(gpucache_per_thread_(s), g)
#define gpucache_capture_end(s) gpucache_capture_end(gpucache_per_thread_(s))
#define gpucache_graph_release(g, s) gpucache_graph_release(g, gpucache_per_thread_(s))
#endif

#endif
