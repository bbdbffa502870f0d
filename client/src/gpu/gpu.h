/* The few CUDA calls that the library makes, all of them the driver's. Those from gpu_synchronize()
 * on return 0 or a CUDA error code, and belong between gpu_enter() and gpu_leave(). */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"

typedef struct CUstream_st *gpu_stream;
typedef struct CUevent_st *gpu_event;

#define GPU_STREAM_LEGACY ((gpu_stream)1)
#define GPU_STREAM_PER_THREAD ((gpu_stream)2)

enum {
    GPU_OUT_OF_MEMORY = 2,
    GPU_NONE_CURRENT = 201,
    GPU_NOT_READY = 600,
    GPU_CONTEXT_ENDED = 709,
    GPU_CAPTURE_FORBIDS = 900,
};
enum { GPU_DEVICES_MAX = 64, GPU_CONTEXTS_MAX = 128 };

/* Loads the driver. The number of devices, or -ENODEV and why there is none. */
int gpu_device_count(struct error *error);
/* As the runtime would say: 0 for a thread that has no context. Negative if CUDA fails. */
int gpu_current_device(void);
const char *gpu_error_text(int status);

/* ---- Contexts. None of these needs a scope. ---- */

/* One context, from its start to its reset or destruction; the number is never used again. */
typedef int gpu_context;
enum { GPU_NO_CONTEXT = -1 };

/* No two live contexts share it. A primary context has its device's number. */
static inline int gpu_context_index(gpu_context context) {
    return context % GPU_CONTEXTS_MAX;
}
int gpu_context_device(gpu_context context);

/* These three make none, and give GPU_NO_CONTEXT where there is no live one. The last prefers the
 * current one and then a primary one; a `device` of -1 means any. */
gpu_context gpu_current_context(void);
gpu_context gpu_stream_context(gpu_stream stream);
gpu_context gpu_find_context(int device);
/* Makes it if need be, and then keeps it until the process ends. Returns 0 or a CUDA error. */
int gpu_primary_context(int device, gpu_context *context);
/* For a call of the program's that names the device: any context there, if need be a new one. */
static inline gpu_context gpu_need_context(int device) {
    gpu_context context = gpu_find_context(device);
    if (context < 0)
        gpu_primary_context(device, &context);
    return context;
}
/* The primary ones, and the program's own that the library has met. Returns their number. */
unsigned gpu_live_contexts(gpu_context contexts[GPU_CONTEXTS_MAX]);

/* Whether it is alive, and the one that this thread's default streams belong to. */
bool gpu_context_is_current(gpu_context context);
bool gpu_context_is_alive(gpu_context context);
/* Whether it has been seen to end. It makes no CUDA call. */
bool gpu_context_has_ended(gpu_context context);
/* Asks after each context that has been met, and returns how many have ever ended. */
uint64_t gpu_count_ended_contexts(void);

/* Between these the context is current and our calls cannot spoil a graph capture. Afterwards the
 * thread has the context that it had, or none. Scopes nest.
 *
 * Once the context has ended, the calls in its scope touch nothing and give GPU_CONTEXT_ENDED; but
 * those of virtual memory go on, as that belongs to no context. */
struct gpu_scope {
    gpu_context context;
    int status;
    int mode_before; /* or -1 if it was not changed */
    bool is_pushed;
    struct gpu_scope *outer;
};
/* It makes no context. For work that leaves no handle behind, a device's number may stand for
 * gpu_find_context() of it. */
void gpu_enter(struct gpu_scope *scope, gpu_context context);
void gpu_leave(const struct gpu_scope *scope);
void gpu_after_fork(void);

/* At the very end: lets go of the contexts that the library made, and returns whether CUDA has now
 * ended all, and has so closed what was imported. */
bool gpu_finish(void);

/* ---- Devices, memory, events and streams ---- */

struct gpu_description {
    char name[64];
    uint8_t uuid[16];
    uint64_t total_bytes;
};
/* Creates no context, and needs no scope. */
int gpu_describe(int device, struct gpu_description *description);

int gpu_synchronize(void);
int gpu_malloc(void **address, uint64_t size);
int gpu_malloc_managed(void **address, uint64_t size);
/* For all devices. */
int gpu_register(void *address, uint64_t size);
int gpu_unregister(void *address);
/* These two wait for the stream. */
int gpu_fill(void *address, int byte, uint64_t size, gpu_stream stream);
int gpu_memcpy(void *to, const void *from, uint64_t size, gpu_stream stream);
int gpu_free(void *address);
int gpu_import(void **address, const uint8_t *handle);
/* Opens it in the current context too, whose device is a peer of `owner`'s. */
int gpu_import_on_peer(void **address, const uint8_t *handle, gpu_context owner);
bool gpu_can_reach(int device, int owner);
int gpu_close_import(void *address);
/* For memory of the process's own: a segment's cudaIpc handle, or a page's descriptor. */
int gpu_export(uint8_t *handle, void *address);
int gpu_export_page(int *descriptor, void *address);
/* Maps what a vmm descriptor stands for, on `device` and on each peer that can reach it. */
int gpu_map(void **address, int descriptor, uint64_t size, int device);
int gpu_make_read_only(void *address, uint64_t size, int device);
/* Unlike the other two ways to close a segment, it does not wait for kernels. */
int gpu_unmap(void *address, uint64_t size);
int gpu_reserve(void **address, uint64_t size, int device);
void gpu_free_addresses(void *address, uint64_t size);
/* Like gpu_map(), into reserved addresses. With a descriptor of -1 it makes new memory. */
int gpu_map_page(void *address, int descriptor, uint64_t size, int device);
int gpu_unmap_page(void *address, uint64_t size);
/* Maps the descriptor's memory in place of a read-only mapping, or puts that back. */
int gpu_map_over(void *address, int descriptor, uint64_t size, int device);
/* 0 if CUDA fails. */
uint64_t gpu_free_bytes(void);

int gpu_event_create(gpu_event *event);
int gpu_event_import(gpu_event *event, const uint8_t *handle);
int gpu_event_record(gpu_event event, gpu_stream stream);
/* Records all the work in the scope's context, and spoils any capture there. Not every driver can.
 */
bool gpu_can_record_context(void);
int gpu_event_record_context(gpu_event event);
int gpu_event_query(gpu_event event);
void gpu_event_destroy(gpu_event event);

/* A stream that does not order itself with the default one. */
int gpu_stream_create(gpu_stream *stream);
void gpu_stream_destroy(gpu_stream stream);
int gpu_stream_query(gpu_stream stream);
int gpu_stream_synchronize(gpu_stream stream);
int gpu_stream_wait(gpu_stream stream, gpu_event event);
/* Whether it orders itself with the legacy stream; also if CUDA cannot tell. */
bool gpu_stream_is_blocking(gpu_stream stream);
/* For a hit, this and gpu_stream_is_capturing() and gpu_event_record() may do without a scope. */
/* For a hit, with no scope: whether the stream is not capturing, and has that id. */
bool gpu_stream_is(gpu_stream stream, uint64_t id);
int gpu_stream_id(gpu_stream stream, uint64_t *id);
/* A spoilt capture counts until it is ended, and the legacy stream counts while it cannot be used.
 */
int gpu_stream_is_capturing(gpu_stream stream, bool *capturing);
/* The same for all streams of one capture; 0 if there is none. */
uint64_t gpu_stream_capture_id(gpu_stream stream);
