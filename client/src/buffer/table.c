#include "client/src/buffer/table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct buffer *find_open(const struct memory *memory, uint64_t id) {
    LIST_FOR_EACH (struct buffer, buffer, &source.buffers, link)
        if (buffer->id == id && buffer->memory == memory && buffer->handles > 0)
            return buffer;
    return NULL;
}

static struct buffer *add(const struct call *call, uint64_t id) {
    struct buffer *buffer = malloc(sizeof *buffer);
    if (!buffer)
        return NULL;
    *buffer = (struct buffer){
        .memory = call->memory, .id = id, .map_lock = PTHREAD_MUTEX_INITIALIZER, .descriptor = -1};
    snprintf(buffer->name, sizeof buffer->name, "%s", call->name);
    list_init(&buffer->queue_link);
    list_append(&source.buffers, &buffer->link);
    return buffer;
}

bool buffer_on_answer(struct call *call, const Wire__Buffer *answer, int *descriptor) {
    if (answer->segment_size > BYTES_MAX || answer->size > answer->segment_size)
        return false;
    if (call->name) {
        call->buffer = find_open(call->memory, answer->id);
        if (!call->buffer && !(call->buffer = add(call, answer->id)))
            return false;
        call->buffer->handles++;
        call->buffer->session = source.session;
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
    LIST_FOR_EACH (struct buffer, other, &source.buffers, link)
        if (other != buffer && other->id == buffer->id && other->session == buffer->session)
            return true;
    return false;
}

/* ---- Closing ---- */

/* Whether the daemon may have answered a call with this buffer, and the answer is on its way. */
static bool may_be_reopened(const struct buffer *buffer, uint64_t last_settled_id) {
    if (!buffer->is_published || buffer_has_twin(buffer))
        return false;
    LIST_FOR_EACH (struct call, call, &source.calls, link)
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
        pthread_mutex_lock(&source.send_lock);
        source_lock();
        if (!may_be_reopened(buffer, last_settled_id))
            return;
        last_settled_id = source.last_call_id;
        source_unlock();
        pthread_mutex_unlock(&source.send_lock);
    }
}

static void forget(struct buffer *buffer) {
    settle_openings(buffer);
    const bool must_tell = !buffer->is_inherited && !buffer_has_twin(buffer);
    descriptor_close(&buffer->descriptor);
    list_remove(&buffer->link);
    source_unlock();
    Wire__CloseBuffer body = WIRE__CLOSE_BUFFER__INIT;
    body.id = buffer->id;
    if (must_tell)
        session_send_locked(buffer->session, &WIRE_MESSAGE(CLOSE_BUFFER, close_buffer, 0, &body));
    pthread_mutex_unlock(&source.send_lock);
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
    source_lock();
    list_append(&source.closing_buffers, &buffer->queue_link);
    source_wake(WAKE_CLOSER);
    source_unlock();
}

void buffer_drop(struct buffer *buffer) {
    source_lock();
    const bool is_last = --buffer->handles == 0;
    source_unlock();
    /* At exit CUDA may have shut down, and the end of the process closes the buffer. */
    if (is_last && !source.exiting && !try_to_close(buffer))
        queue_closing(buffer);
}

bool buffers_close_queued(void) {
    struct list held_back = LIST_INIT(held_back);
    pthread_mutex_lock(&source.close_lock);
    source_lock();
    for (struct buffer *buffer;
         !source.exiting &&
         (buffer = LIST_POP(&source.closing_buffers, struct buffer, queue_link));) {
        source_unlock();
        if (!try_to_close(buffer))
            list_append(&held_back, &buffer->queue_link);
        source_lock();
    }
    const bool is_done = list_is_empty(&held_back);
    LIST_FOR_EACH (struct buffer, buffer, &held_back, queue_link)
        list_move(&source.closing_buffers, &buffer->queue_link);
    source_unlock();
    pthread_mutex_unlock(&source.close_lock);
    return is_done;
}

void buffers_after_fork(void) {
    LIST_FOR_EACH (struct buffer, buffer, &source.buffers, link) {
        descriptor_close(&buffer->descriptor);
        buffer->is_inherited = true;
        if (!buffer->is_published || buffer->memory->device >= 0)
            buffer->address = NULL;
        list_remove(&buffer->link);
    }
}
