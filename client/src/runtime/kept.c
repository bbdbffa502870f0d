#include "client/src/runtime/kept.h"

#include "client/src/base/state.h"
#include "client/src/buffer/table.h"
#include "client/src/remote/admission.h"
#include "client/src/remote/shrink.h"
#include "client/src/remote/sleep.h"

struct batch {
    uint64_t session;
    Wire__Kept kept;
    Wire__Kept__Segment segments[WIRE_BATCH_MAX], *segment_list[WIRE_BATCH_MAX];
    Wire__Kept__Buffer buffers[WIRE_BATCH_MAX], *buffer_list[WIRE_BATCH_MAX];
};

static void send_batch(struct batch *batch, bool more) {
    batch->kept.more = more;
    state_unlock();
    session_send_locked(batch->session, &WIRE_MESSAGE(KEPT, kept, 0, &batch->kept));
    state_lock();
    batch->kept.n_segments = batch->kept.n_buffers = 0;
}

static void send_if_full(struct batch *batch) {
    if (batch->kept.n_segments + batch->kept.n_buffers == WIRE_BATCH_MAX)
        send_batch(batch, true);
}

static void add_segment(struct batch *batch, const struct mapping *mapping) {
    const size_t i = batch->kept.n_segments++;
    Wire__Kept__Segment *entry = batch->segment_list[i] = &batch->segments[i];
    wire__kept__segment__init(entry);
    entry->instance = mapping->instance;
    entry->segment = mapping->id;
    entry->memory = (uint32_t)mapping->memory->index;
    entry->size = mapping->size;
    send_if_full(batch);
}

static void add_buffer(struct batch *batch, const struct buffer *buffer) {
    const size_t i = batch->kept.n_buffers++;
    Wire__Kept__Buffer *entry = batch->buffer_list[i] = &batch->buffers[i];
    wire__kept__buffer__init(entry);
    entry->id = buffer->id;
    entry->memory = (uint32_t)buffer->memory->index;
    entry->segment_size = buffer->segment_size;
    send_if_full(batch);
}

void kept_send(uint64_t session) {
    DEBUG_ASSERT(mutex_is_held(&connection.send_lock));
    static struct batch batch; /* only the reader's thread comes here */
    batch.session = session;
    wire__kept__init(&batch.kept);
    batch.kept.segments = batch.segment_list;
    batch.kept.buffers = batch.buffer_list;
    shrink_greet();

    state_lock();
    /* First, or what is listed would not be believed. */
    for (unsigned i = 0; i < connection.memory_count; i++) {
        const struct memory *memory = connection.memories[i];
        state_unlock();
        admission_seek_locked(session, memory);
        state_lock();
    }
    LIST_FOR_EACH (struct mapping, mapping, &mappings.all, link)
        if (mapping->is_counted && !mapping->is_asleep && mapping->size > 0 &&
            mapping->memory->index >= 0)
            add_segment(&batch, mapping);
    LIST_FOR_EACH (struct buffer, buffer, &buffers.open, link) {
        if (buffer->segment_size == 0 || buffer->memory->index < 0)
            continue;
        buffer->session = session;
        if (!buffer_has_twin(buffer))
            add_buffer(&batch, buffer);
    }
    /* Last, as what it has on the device goes first under a limit. */
    if (sleep_is_in_use())
        send_batch(&batch, true);
    state_unlock();
    sleep_report_all(session);
    state_lock();
    send_batch(&batch, false);
    state_unlock();
}
