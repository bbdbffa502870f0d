#include "client/src/buffer/view.h"

#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>

#include "client/src/backing/descriptor.h"
#include "client/src/base/state.h"
#include "client/src/gpu/failure.h"
#include "client/src/stream/context.h"
#include "client/src/stream/gate.h"
#include "client/src/stream/registry.h"

/* Copied on write, so that a reader may hand the memory to code that cannot promise not to write.
 */
enum { READER_FLAGS = MAP_PRIVATE | MAP_NORESERVE };

/* With the lock held, so that no fork comes between the mapping and the advice: a child with the
 * writer's mapping could change the buffer after it is published. */
static int map_on_host(struct buffer *buffer, struct error *error) {
    void *address = mmap(NULL, buffer->segment_size, PROT_READ | PROT_WRITE,
                         buffer->is_published ? READER_FLAGS : MAP_SHARED, buffer->descriptor, 0);
    if (address == MAP_FAILED)
        return descriptor_cannot_be_mapped(buffer->segment_size, errno, error);
    buffer->address = address;
    if (buffer->is_published)
        descriptor_close(&buffer->descriptor);
    else
        madvise(address, buffer->segment_size, MADV_DONTFORK);
    return 0;
}

static int forbid_writes(const struct buffer *buffer, void *address, struct error *error) {
    struct gpu_scope scope;
    gpu_enter(&scope, buffer->memory->device);
    const int status = gpu_make_read_only(address, buffer->segment_size, buffer->memory->device);
    gpu_leave(&scope);
    return status ? cuda_failure(error, "the buffer cannot be made read-only", status) : 0;
}

/* With the lock held, which it gives up for the CUDA calls. */
static int map_on_device(struct buffer *buffer, struct error *error) {
    const int descriptor = buffer->descriptor, device = buffer->memory->device;
    const bool is_published = buffer->is_published;
    void *address = NULL;
    state_unlock();
    int r = descriptor_map_on_device(&address, descriptor, buffer->segment_size, device, error);
    if (r == 0 && is_published && (r = forbid_writes(buffer, address, error)) < 0) {
        struct gpu_scope scope;
        gpu_enter(&scope, device);
        gpu_unmap(address, buffer->segment_size);
        gpu_leave(&scope);
    }
    state_lock();
    if (r == 0)
        buffer->address = address;
    if (r == 0 && is_published)
        descriptor_close(&buffer->descriptor);
    return r;
}

int buffer_map(struct buffer *buffer, struct error *error) {
    int r = 0;
    pthread_mutex_lock(&buffer->map_lock);
    state_lock();
    if (!buffer->address && buffer->segment_size > 0)
        r = buffer->memory->device < 0 ? map_on_host(buffer, error) : map_on_device(buffer, error);
    state_unlock();
    pthread_mutex_unlock(&buffer->map_lock);
    return r;
}

int buffer_freeze(struct buffer *buffer, struct error *error) {
    int r = 0;
    if (buffer->memory->device >= 0)
        r = forbid_writes(buffer, buffer->address, error);
    else if (mmap(buffer->address, buffer->segment_size, PROT_READ | PROT_WRITE,
                  READER_FLAGS | MAP_FIXED, buffer->descriptor, 0) == MAP_FAILED)
        r = descriptor_cannot_be_mapped(buffer->segment_size, errno, error);
    if (r < 0)
        return r;
    state_lock();
    descriptor_close(&buffer->descriptor);
    state_unlock();
    return 0;
}

/* Enters the gate and a scope, unless a capture forbids a wait for the device. The legacy stream
 * gives away a blocking stream's capture that was not announced. */
static bool enter_outside_captures(const struct buffer *buffer, struct gpu_scope *scope) {
    if (!contexts_enter_gate())
        return false;
    bool is_capturing = false;
    gpu_enter(scope, buffer->memory->device);
    gpu_stream_is_capturing(GPU_STREAM_LEGACY, &is_capturing);
    if (is_capturing) {
        gpu_leave(scope);
        gate_leave();
    }
    return !is_capturing;
}

int buffer_unmap(struct buffer *buffer) {
    if (!buffer->address)
        return 0;
    if (buffer->memory->device < 0)
        return munmap(buffer->address, buffer->segment_size) == 0 ? 0 : -EIO;
    struct gpu_scope scope;
    if (!enter_outside_captures(buffer, &scope))
        return -EBUSY;
    const bool is_closed =
        streams_synchronize() == 0 && gpu_unmap(buffer->address, buffer->segment_size) == 0;
    gpu_leave(&scope);
    gate_leave();
    return is_closed ? 0 : -EIO;
}

/* In a scope. */
static int move_under(struct buffer *buffer, struct buffer *copy, struct error *error) {
    void *const address = buffer->address;
    const uint64_t size = buffer->segment_size;
    int status = streams_synchronize();
    if (status == 0)
        status = gpu_memcpy(copy->address, address, size, GPU_STREAM_LEGACY);
    /* Again, for what other threads have launched meanwhile. */
    if (status != 0 || (status = streams_synchronize()) != 0)
        return cuda_failure(error, "the buffer cannot be copied", status);
    if ((status = gpu_map_over(address, copy->descriptor, size, buffer->memory->device)) != 0)
        return cuda_failure(error, "the copy cannot be mapped in the buffer's place", status);

    gpu_unmap(copy->address, size);
    state_lock();
    buffer->address = NULL;
    copy->address = address;
    descriptor_close(&copy->descriptor);
    state_unlock();
    return 0;
}

int buffer_replace(struct buffer *buffer, struct buffer *copy, struct error *error) {
    state_lock();
    const bool is_alone = buffer->handles == 1;
    buffer->is_for_one_handle |= is_alone;
    state_unlock();
    if (!is_alone)
        return error_set(error, -EBUSY,
                         "another handle has the buffer at this address; close it, or open one "
                         "of them with own_mapping=on");
    struct gpu_scope scope;
    if (!enter_outside_captures(buffer, &scope))
        return error_set(error, -EBUSY, "a buffer cannot be replaced during a graph capture");
    const int r = move_under(buffer, copy, error);
    gpu_leave(&scope);
    gate_leave();
    return r;
}
