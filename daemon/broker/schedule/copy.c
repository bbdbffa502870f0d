#include "daemon/broker/schedule/copy.h"

#include <errno.h>

#include "daemon/broker/schedule/waiter.h"

struct buffer *copy_find(const struct buffer *original, const struct identity *reader) {
    LIST_FOR_EACH (struct buffer, copy, &original->copies, copy_link)
        if (copy->payer.identity->principal == reader->principal && (copy->segment || copy->waiter))
            return copy;
    return NULL;
}

int copy_begin(struct buffer *original, struct client *reader, uint64_t request_id,
               uint64_t wait_until_ms, struct error *report) {
    struct memory *memory = original->memory;
    struct buffer *copy;
    const int r = buffer_new_for(reader, memory, &copy, report);
    if (!copy)
        return r;
    copy->state = BUFFER_UNNAMED;
    copy->size = original->size;
    copy->original = original;
    list_append(&original->copies, &copy->copy_link);
    copy->is_being_filled = memory->names_changed = true;
    copy->users++;
    original->users++;
    if (waiter_add_buffer(&reader->accounts[memory->index], request_id, copy,
                          excess(wait_until_ms, memory->broker->now_ms)) < 0)
        return error_set(report, -ENOMEM, BROKER_NO_MEMORY);
    /* It may have waited for another's copy, which has come to nothing. */
    if (copy->waiter)
        copy->waiter->deadline_ms = time_after(wait_until_ms, memory->options.lease_timeout_ms);
    return 0;
}

static struct buffer *find_ended(const struct memory *memory) {
    LIST_FOR_EACH (struct buffer, copy, &memory->buffers, link)
        if (copy->is_being_filled && !copy->waiter)
            return copy;
    return NULL;
}

/* The original's descriptor is closed on the worker, and so after a copy that is still running. */
void copies_settle(struct memory *memory) {
    for (struct buffer *copy; (copy = find_ended(memory));) {
        struct buffer *original = copy->original;
        copy->is_being_filled = false;
        buffer_let_go(copy);
        buffer_let_go(original);
    }
}
