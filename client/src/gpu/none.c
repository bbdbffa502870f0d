/* The build without the CUDA toolkit. It has no device, so nothing below the first call is reached.
 */
#include <errno.h>

#include "client/src/gpu/gpu.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { NO_DEVICE = 100 };

int gpu_device_count(struct error *error) {
    return error_set(error, -ENODEV,
                     "this libgpucache was built without the CUDA toolkit, and has only "
                     "\"host\" memory; install the toolkit and rebuild");
}

/* clang-format off */
int gpu_current_device(void) { return -1; }
const char *gpu_error_text(int status) { return "built without CUDA"; }
int gpu_context_device(gpu_context context) { return -1; }
gpu_context gpu_current_context(void) { return GPU_NO_CONTEXT; }
gpu_context gpu_stream_context(gpu_stream stream) { return GPU_NO_CONTEXT; }
gpu_context gpu_find_context(int device) { return GPU_NO_CONTEXT; }
int gpu_primary_context(int device, gpu_context *context) { return NO_DEVICE; }
unsigned gpu_live_contexts(gpu_context contexts[GPU_CONTEXTS_MAX]) { return 0; }
bool gpu_context_is_current(gpu_context context) { return false; }
bool gpu_context_is_alive(gpu_context context) { return false; }
bool gpu_context_has_ended(gpu_context context) { return true; }
uint64_t gpu_count_ended_contexts(void) { return 0; }
void gpu_enter(struct gpu_scope *scope, gpu_context context) { scope->status = NO_DEVICE; }
void gpu_leave(const struct gpu_scope *scope) {}
void gpu_after_fork(void) {}
int gpu_describe(int device, struct gpu_description *description) { return NO_DEVICE; }
bool gpu_finish(void) { return true; }
int gpu_synchronize(void) { return NO_DEVICE; }
int gpu_malloc(void **address, uint64_t size) { return NO_DEVICE; }
int gpu_malloc_managed(void **address, uint64_t size) { return NO_DEVICE; }
int gpu_register(void *address, uint64_t size) { return NO_DEVICE; }
int gpu_unregister(void *address) { return NO_DEVICE; }
int gpu_fill(void *address, int byte, uint64_t size, gpu_stream stream) { return NO_DEVICE; }
int gpu_memcpy(void *to, const void *from, uint64_t size, gpu_stream stream) { return NO_DEVICE; }
int gpu_free(void *address) { return NO_DEVICE; }
int gpu_import(void **address, const uint8_t *handle) { return NO_DEVICE; }
int gpu_close_import(void *address) { return NO_DEVICE; }
int gpu_import_on_peer(void **address, const uint8_t *handle, gpu_context owner) {
    return NO_DEVICE;
}
bool gpu_can_reach(int device, int owner) { return false; }
int gpu_export(uint8_t *handle, void *address) { return NO_DEVICE; }
int gpu_export_page(int *descriptor, void *address) { return NO_DEVICE; }
int gpu_map(void **address, int descriptor, uint64_t size, int device) { return NO_DEVICE; }
int gpu_make_read_only(void *address, uint64_t size, int device) { return NO_DEVICE; }
int gpu_unmap(void *address, uint64_t size) { return NO_DEVICE; }
uint64_t gpu_free_bytes(void) { return 0; }
int gpu_reserve(void **address, uint64_t size, int device) { return NO_DEVICE; }
void gpu_free_addresses(void *address, uint64_t size) {}
int gpu_map_page(void *address, int descriptor, uint64_t size, int device) { return NO_DEVICE; }
int gpu_unmap_page(void *address, uint64_t size) { return NO_DEVICE; }
int gpu_map_over(void *address, int descriptor, uint64_t size, int device) { return NO_DEVICE; }
int gpu_event_create(gpu_event *event) { return NO_DEVICE; }
int gpu_event_import(gpu_event *event, const uint8_t *handle) { return NO_DEVICE; }
int gpu_event_record(gpu_event event, gpu_stream stream) { return NO_DEVICE; }
bool gpu_can_record_context(void) { return false; }
int gpu_event_record_context(gpu_event event) { return NO_DEVICE; }
int gpu_event_query(gpu_event event) { return NO_DEVICE; }
void gpu_event_destroy(gpu_event event) {}
int gpu_stream_create(gpu_stream *stream) { return NO_DEVICE; }
void gpu_stream_destroy(gpu_stream stream) {}
int gpu_stream_query(gpu_stream stream) { return NO_DEVICE; }
int gpu_stream_synchronize(gpu_stream stream) { return NO_DEVICE; }
int gpu_stream_wait(gpu_stream stream, gpu_event event) { return NO_DEVICE; }
bool gpu_stream_is_blocking(gpu_stream stream) { return true; }
bool gpu_stream_is(gpu_stream stream, uint64_t id) { return false; }
int gpu_stream_id(gpu_stream stream, uint64_t *id) { return NO_DEVICE; }
int gpu_stream_is_capturing(gpu_stream stream, bool *capturing) { return NO_DEVICE; }
uint64_t gpu_stream_capture_id(gpu_stream stream) { return 0; }
/* clang-format on */
