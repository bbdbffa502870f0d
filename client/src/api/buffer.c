/* The public calls on one named buffer. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/src/api/call.h"
#include "client/src/base/background.h"
#include "client/src/base/state.h"
#include "client/src/buffer/request.h"
#include "client/src/buffer/view.h"
#include "client/src/gpu/failure.h"
#include "client/src/remote/session.h"
#include "client/src/runtime/process.h"
#include "common/bytes.h"
#include "common/clock.h"

/* By address, under the lock. A forked child keeps it. */
static struct map handles;

/* Fails unless `handle` is open, without reading from it. */
static int check_handle(const gpucache_buffer *handle, struct error *error) {
    state_lock();
    const bool is_open = MAP_FIND(&handles, (uintptr_t)handle, gpucache_buffer, entry);
    state_unlock();
    if (is_open)
        return 0;
    error_set(error, 0, "%p is not an open buffer: it was closed, or gpucache did not give it",
              (const void *)handle);
    return -EINVAL;
}

static int check_usable(const gpucache_buffer *handle, struct error *error) {
    const int r = check_handle(handle, error);
    if (r == 0 && handle->buffer->is_inherited && !handle->buffer->address)
        return error_set(error, -EINVAL,
                         "this buffer is the parent's: a forked child keeps only published "
                         "buffers of host memory");
    return r;
}

static int check_writer(const gpucache_buffer *handle, struct error *error) {
    const int r = check_usable(handle, error);
    if (r == 0 && handle->answer->buffer->published)
        return error_set(error, -EINVAL, "the buffer is published, and cannot be changed");
    return r;
}

static int check_size(size_t size, struct error *error) {
    if (size == 0)
        return error_set(error, -EINVAL, "a buffer has at least 1 byte");
    return size > BYTES_MAX ? error_set(error, -E2BIG, "a buffer has at most %s", BYTES(BYTES_MAX))
                            : 0;
}

static int read_arguments(struct buffer_args *args, const char *memory, const char *name,
                          const char *options, struct error *error) {
    int r = buffer_args_read(args, name, options, error);
    if (r < 0 || (r = api_find_memory(memory, &args->memory, error)) < 0)
        return r;
    if (args->memory->kind != MEMORY_HOST && args->memory->kind != MEMORY_CUDA)
        return error_set(error, -EINVAL, "%s memory has no named buffers; use host or cuda:N",
                         args->memory->name);
    process_watch_exit(args->memory->kind != MEMORY_HOST, false);
    return background_start(error);
}

static void empty_handle(gpucache_buffer *handle) {
    if (handle->buffer)
        buffer_drop(handle->buffer);
    wire_message_free(handle->answer);
    *handle = (gpucache_buffer){0};
}

/* ---- Opening ---- */

/* `size` is 0 unless the buffer is to be created. */
static int open_across_restarts(gpucache_buffer *handle, const struct buffer_args *args,
                                Wire__Intent intent, size_t size, struct error *error) {
    struct deadline deadline = deadline_start(
        intent == WIRE__INTENT__INTENT_ACQUIRE ? args->writer_wait_ms : args->wait_ms);
    for (;;) {
        int r = request_open(handle, args, intent, &deadline, error);
        if (r == 0 && size > 0)
            r = request_size(handle, size, &deadline, error);
        if (r < 0)
            empty_handle(handle);
        if (r != -ECONNRESET)
            return r;
        if ((r = session_await(buffers_effort(), &deadline, TIME_NEVER, error)) < 0)
            return r == -EINTR ? r : buffers_need_daemon(error);
    }
}

static int open_handle(gpucache_buffer **opened, const struct buffer_args *args,
                       Wire__Intent intent, size_t size, struct error *error) {
    gpucache_buffer *handle = calloc(1, sizeof *handle);
    if (!handle)
        return out_of_host_memory(error);
    const int r = open_across_restarts(handle, args, intent, size, error);
    if (r < 0) {
        free(handle);
        return r;
    }
    state_lock();
    map_insert(&handles, &handle->entry, (uintptr_t)handle);
    state_unlock();
    *opened = handle;
    return 0;
}

int gpucache_buffer_create(gpucache_buffer **buffer, const char *memory, const char *name,
                           size_t size, const char *options) {
    API_CALL(call);
    if (!buffer)
        return api_null_argument(&call, "buffer");
    *buffer = NULL;
    struct buffer_args args;
    int r = check_size(size, &call.error);
    if (r == 0 && (r = read_arguments(&args, memory, name, options, &call.error)) == 0)
        r = open_handle(buffer, &args, WIRE__INTENT__INTENT_CREATE, size, &call.error);
    return api_result(&call, r);
}

int gpucache_buffer_open(gpucache_buffer **buffer, const char *memory, const char *name,
                         const char *options) {
    API_CALL(call);
    if (!buffer)
        return api_null_argument(&call, "buffer");
    *buffer = NULL;
    struct buffer_args args;
    int r = read_arguments(&args, memory, name, options, &call.error);
    if (r == 0)
        r = open_handle(buffer, &args, WIRE__INTENT__INTENT_OPEN, 0, &call.error);
    return api_result(&call, r);
}

int gpucache_buffer_acquire(gpucache_buffer **buffer, int *must_fill, const char *memory,
                            const char *name, const char *options) {
    API_CALL(call);
    if (buffer)
        *buffer = NULL;
    if (!buffer || !must_fill)
        return api_null_argument(&call, buffer ? "must_fill" : "buffer");
    struct buffer_args args;
    int r = read_arguments(&args, memory, name, options, &call.error);
    if (r == 0)
        r = open_handle(buffer, &args, WIRE__INTENT__INTENT_ACQUIRE, 0, &call.error);
    *must_fill = *buffer && !(*buffer)->answer->buffer->published;
    return api_result(&call, r);
}

/* ---- Writing ---- */

static int writer_result(int r, struct error *error) {
    if (r != -ECONNRESET)
        return r;
    return error_set(error, -ENOENT,
                     "the daemon was lost, and with it the unpublished buffer; close it and begin "
                     "again");
}

int gpucache_buffer_allocate(gpucache_buffer *buffer, size_t size) {
    API_CALL(call);
    int r = check_writer(buffer, &call.error);
    if (r < 0 || (r = check_size(size, &call.error)) < 0)
        return api_result(&call, r);
    if (buffer->answer->buffer->size > 0)
        return api_result(&call, error_set(&call.error, -EINVAL, "the buffer has a size already"));
    struct deadline deadline = deadline_start(buffer->wait_ms);
    r = request_size(buffer, size, &deadline, &call.error);
    return api_result(&call, writer_result(r, &call.error));
}

static int wait_for_writes(const struct memory *memory, gpu_stream stream, struct error *error) {
    if (memory->device < 0 || stream == GPUCACHE_STREAM_ANY)
        return memory_synchronize(memory, error);
    if (stream == GPUCACHE_STREAM_OF_ALLOC)
        return error_set(error, -EINVAL,
                         "a buffer has no stream of its own; name one, or GPUCACHE_STREAM_ANY");
    struct gpu_scope scope;
    bool is_capturing = false;
    gpu_enter(&scope, gpu_need_context(memory->device));
    int status = gpu_stream_is_capturing(stream, &is_capturing);
    if (status == 0 && !is_capturing)
        status = gpu_stream_synchronize(stream);
    gpu_leave(&scope);
    if (is_capturing)
        return error_set(error, -EBUSY, "a buffer cannot be published during a graph capture");
    return status ? cuda_failure(error, "the stream cannot be synchronized", status) : 0;
}

static int publish(gpucache_buffer *handle, const char *metadata, gpu_stream stream,
                   struct error *error) {
    if (strnlen(metadata, WIRE_METADATA_BYTES_MAX + 1) > WIRE_METADATA_BYTES_MAX)
        return error_set(error, -EINVAL, "the metadata is longer than %d bytes",
                         WIRE_METADATA_BYTES_MAX);
    if (!handle->buffer->address)
        return error_set(error, -EINVAL,
                         "the buffer has no memory; call gpucache_buffer_allocate() first");
    int r = wait_for_writes(handle->buffer->memory, stream, error);
    if (r < 0 || (!handle->is_frozen && (r = buffer_freeze(handle->buffer, error)) < 0))
        return r;
    handle->is_frozen = true;
    return writer_result(request_publish(handle, metadata, error), error);
}

int gpucache_buffer_publish(gpucache_buffer *buffer, const char *metadata, gpucache_stream stream) {
    API_CALL(call);
    int r = check_writer(buffer, &call.error);
    if (r == 0)
        r = publish(buffer, metadata ? metadata : "", stream, &call.error);
    return api_result(&call, r);
}

static int check_replacement(const gpucache_buffer *handle, const gpucache_buffer *copy,
                             struct error *error) {
    int r = check_usable(handle, error);
    if (r < 0 || (r = check_writer(copy, error)) < 0)
        return r;
    const struct buffer *buffer = handle->buffer;
    if (buffer->memory->device < 0 || !handle->answer->buffer->published || !buffer->address)
        return error_set(error, -EINVAL,
                         "only a published buffer on a GPU can be replaced, and only once; any "
                         "other can be written as it is");
    /* Its descriptor goes when it is published, or has replaced another. */
    if (copy->buffer->memory != buffer->memory || !copy->buffer->address ||
        copy->buffer->descriptor < 0 || copy->buffer->segment_size != buffer->segment_size ||
        copy->answer->buffer->size != handle->answer->buffer->size)
        return error_set(error, -EINVAL, "the copy must be a new buffer of %" PRIu64 " bytes in %s",
                         handle->answer->buffer->size, buffer->memory->name);
    return 0;
}

int gpucache_buffer_replace(gpucache_buffer *buffer, gpucache_buffer *copy) {
    API_CALL(call);
    int r = check_replacement(buffer, copy, &call.error);
    if (r == 0)
        r = buffer_replace(buffer->buffer, copy->buffer, &call.error);
    return api_result(&call, r);
}

/* ---- The rest ---- */

int gpucache_buffer_describe(gpucache_buffer *buffer, struct gpucache_buffer_info *info) {
    API_CALL(call);
    if (!info)
        return api_null_argument(&call, "info");
    int r = api_check_struct(info, "gpucache_buffer_info", &call.error);
    if (r < 0 || (r = check_usable(buffer, &call.error)) < 0)
        return api_result(&call, r);
    struct gpucache_buffer_info all =
        buffer_info_of(buffer->answer->buffer, buffer->buffer->memory->name);
    all.ptr = buffer->buffer->address;
    api_write_struct(info, &all, sizeof all);
    return 0;
}

int gpucache_buffer_close(gpucache_buffer *buffer) {
    API_CALL(call);
    const int r = buffer ? check_handle(buffer, &call.error) : 0;
    if (!buffer || r < 0)
        return api_result(&call, r);
    state_lock();
    map_remove(&handles, &buffer->entry);
    state_unlock();
    empty_handle(buffer);
    free(buffer);
    return 0;
}

int gpucache_buffer_remove(const char *memory, const char *name, const char *options) {
    API_CALL(call);
    struct buffer_args args;
    const int r = read_arguments(&args, memory, name, options, &call.error);
    return api_result(&call, r < 0 ? r : request_remove(&args, &call.error));
}
