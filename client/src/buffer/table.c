#include "client/src/buffer/table.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/src/backing/descriptor.h"
#include "client/src/base/state.h"
#include "client/src/buffer/view.h"
#include "client/src/remote/call.h"
#include "client/src/source/closing.h"
#include "common/bytes.h"

struct buffer_table buffers = {LIST_INIT(buffers.open), LIST_INIT(buffers.closing)};

static struct buffer *find_open(const struct memory *memory, uint64_t id) {
    LIST_FOR_EACH (struct buffer, buffer, &buffers.open, link)
        if (buffer->id == id && buffer->memory == memory && buffer->handles > 0 &&
            !buffer->is_for_one_handle)
            return buffer;
    return NULL;
}

static struct buffer *add(const struct call *call, uint64_t id) {
    struct buffer *buffer = malloc(sizeof *buffer);
    if (!buffer)
        return NULL;
    *buffer = (struct buffer){.memory = call->memory,
                              .id = id,
                              .is_for_one_handle = call->has_own_mapping,
                              .map_lock = PTHREAD_MUTEX_INITIALIZER,
                              .descriptor = -1};
    snprintf(buffer->name, sizeof buffer->name, "%s", call->name);
    list_init(&buffer->queue_link);
    list_append(&buffers.open, &buffer->link);
    return buffer;
}

bool buffer_on_answer(struct call *call, const Wire__Buffer *answer, int *descriptor) {
    DEBUG_ASSERT(state_is_locked());
    if (answer->segment_size > BYTES_MAX || answer->size > answer->segment_size)
        return false;
    if (call->name) {
        call->buffer = call->has_own_mapping ? NULL : find_open(call->memory, answer->id);
        if (!call->buffer && !(call->buffer = add(call, answer->id)))
            return false;
        call->buffer->handles++;
        call->buffer->session = connection.session;
    }
    struct buffer *buffer = call->buffer;
    if (!buffer || buffer->id != answer->id)
        return false;
    buffer->is_published |= answer->published;
    if (buffer->segment_size == 0)
        buffer->segment_size = answer->segment_size;
    if (!buffer->address && buffer->descriptor < 0) {
        buffer->descriptor = *descriptor;
        *descriptor = -1;
    }
    return true;
}

bool buffer_has_twin(const struct buffer *buffer) {
    DEBUG_ASSERT(state_is_locked());
    LIST_FOR_EACH (struct buffer, other, &buffers.open, link)
        if (other != buffer && other->id == buffer->id && other->session == buffer->session)
            return true;
    return false;
}

/* ---- Closing ---- */

/* Whether the daemon may have answered a call with this buffer, and the answer is on its way. */
static bool may_be_reopened(const struct buffer *buffer, uint64_t last_settled_id) {
    if (!buffer->is_published || buffer_has_twin(buffer))
        return false;
    LIST_FOR_EACH (struct call, call, &connection.calls, link)
        if (!call->done && call->id > last_settled_id && call->name &&
            call->memory == buffer->memory && strcmp(call->name, buffer->name) == 0)
            return true;
    return false;
}

/* A close that crossed such an answer would undo it. After a ping each earlier call has either had
 * its answer, or waits for another buffer of that name. Returns with send_lock and the lock held.
 */
static void settle_openings(const struct buffer *buffer) {
    for (uint64_t last_settled_id = 0;; session_synchronize()) {
        pthread_mutex_lock(&connection.send_lock);
        state_lock();
        if (!may_be_reopened(buffer, last_settled_id))
            return;
        last_settled_id = connection.last_call_id;
        state_unlock();
        pthread_mutex_unlock(&connection.send_lock);
    }
}

static void forget(struct buffer *buffer) {
    settle_openings(buffer);
    const bool must_tell = !buffer->is_inherited && !buffer_has_twin(buffer);
    descriptor_close(&buffer->descriptor);
    list_remove(&buffer->link);
    state_unlock();
    Wire__CloseBuffer body = WIRE__CLOSE_BUFFER__INIT;
    body.id = buffer->id;
    if (must_tell)
        session_send_locked(buffer->session, &WIRE_MESSAGE(CLOSE_BUFFER, close_buffer, 0, &body));
    pthread_mutex_unlock(&connection.send_lock);
    free(buffer);
}

/* Returns false if it must be tried again. */
static bool try_to_close(struct buffer *buffer) {
    const int r = buffer_unmap(buffer);
    if (r == 0)
        forget(buffer);
    return r == 0 ||
           (r != -EBUSY && !close_may_be_retried(&buffer->failed_closes, buffer->segment_size));
}

static void queue_closing(struct buffer *buffer) {
    state_lock();
    list_append(&buffers.closing, &buffer->queue_link);
    state_wake(WAKE_CLOSER);
    state_unlock();
}

void buffer_drop(struct buffer *buffer) {
    state_lock();
    const bool is_last = --buffer->handles == 0;
    state_unlock();
    /* At exit CUDA may have shut down, and the end of the process closes the buffer. */
    if (is_last && !process_is_exiting() && !try_to_close(buffer))
        queue_closing(buffer);
}

bool buffers_close_queued(void) {
    struct list held_back = LIST_INIT(held_back);
    pthread_mutex_lock(&mappings.close_lock);
    state_lock();
    for (struct buffer *buffer; !process_is_exiting() &&
                                (buffer = LIST_POP(&buffers.closing, struct buffer, queue_link));) {
        state_unlock();
        if (!try_to_close(buffer))
            list_append(&held_back, &buffer->queue_link);
        state_lock();
    }
    const bool is_done = list_is_empty(&held_back);
    LIST_FOR_EACH (struct buffer, buffer, &held_back, queue_link)
        list_move(&buffers.closing, &buffer->queue_link);
    state_unlock();
    pthread_mutex_unlock(&mappings.close_lock);
    return is_done;
}

void buffers_after_fork(void) {
    LIST_FOR_EACH (struct buffer, buffer, &buffers.open, link) {
        descriptor_close(&buffer->descriptor);
        buffer->is_inherited = true;
        if (!buffer->is_published || buffer->memory->device >= 0)
            buffer->address = NULL;
        list_remove(&buffer->link);
    }
    list_init(&buffers.closing);
}
