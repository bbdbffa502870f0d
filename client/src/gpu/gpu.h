/* The few CUDA calls that the library makes. Each returns 0 or a CUDA error code, and all but the
 * first three belong between gpu_enter() and gpu_leave(). */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"

typedef struct CUstream_st *gpu_stream;
typedef struct CUevent_st *gpu_event;

#define GPU_STREAM_LEGACY ((gpu_stream)1)
#define GPU_STREAM_PER_THREAD ((gpu_stream)2)

enum { GPU_OUT_OF_MEMORY = 2, GPU_NOT_READY = 600, GPU_CAPTURE_FORBIDS = 900 };
enum { GPU_DEVICES_MAX = 64 };

/* The number of devices, or -ENODEV and why there is none. */
int gpu_device_count(struct error *error);
/* Negative if CUDA fails. */
int gpu_current_device(void);
const char *gpu_error_text(int status);

/* Between these the device is current, our calls cannot spoil a graph capture, and our failures do
 * not reach the application's cudaGetLastError(). Scopes nest. */
struct gpu_scope {
    int device_before; /* or -1 if it was not changed */
    int mode_before;
    bool error_was_pending, keeps_device;
};
void gpu_enter(struct gpu_scope *scope, int device);
void gpu_leave(const struct gpu_scope *scope);
/* For our own threads: going back to device 0 would create a context there. */
void gpu_never_restore_device(void);
void gpu_after_fork(void);

struct gpu_description {
    char name[64];
    uint8_t uuid[16];
    uint64_t total_bytes;
};
/* Creates no context, and needs no scope. */
int gpu_describe(int device, struct gpu_description *description);

/* A bit for each device on which the process has a context. It needs no scope. */
uint64_t gpu_active_devices(void);

/* At exit: whether CUDA has been shut down, and has so closed what was imported. */
bool gpu_has_ended(void);

int gpu_synchronize(void);
int gpu_malloc(void **address, uint64_t size);
int gpu_malloc_managed(void **address, uint64_t size);
/* For all devices. */
int gpu_register(void *address, uint64_t size);
int gpu_unregister(void *address);
/* These two wait for the stream. */
int gpu_fill(void *address, int byte, uint64_t size, gpu_stream stream);
int gpu_read(void *out, const void *address, uint64_t size, gpu_stream stream);
int gpu_free(void *address);
int gpu_import(void **address, const uint8_t *handle);
/* Opens it for the current device too, which is a peer of `owner`. */
int gpu_import_on_peer(void **address, const uint8_t *handle, int owner);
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
/* 0 if CUDA fails. */
uint64_t gpu_free_bytes(void);

int gpu_event_create(gpu_event *event);
int gpu_event_import(gpu_event *event, const uint8_t *handle);
int gpu_event_record(gpu_event event, gpu_stream stream);
/* Records all the work in the device's context, and spoils any capture there. Not every driver can.
 */
bool gpu_can_record_context(void);
int gpu_event_record_context(gpu_event event, int device);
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
int gpu_stream_id(gpu_stream stream, uint64_t *id);
/* Leaves *device alone where the runtime cannot tell. */
void gpu_stream_device(gpu_stream stream, int *device);
/* A spoilt capture counts until it is ended, and the legacy stream counts while it cannot be used.
 */
int gpu_stream_is_capturing(gpu_stream stream, bool *capturing);
/* The same for all streams of one capture; 0 if there is none. */
uint64_t gpu_stream_capture_id(gpu_stream stream);
