/* The named buffers that this process has open. The handles of one share an entry, or have twins
 * with mappings of their own; the daemon counts the process once. */
#pragma once

#include <pthread.h>

#include "client/src/remote/connection.h"

struct buffer {
    struct memory *memory;
    uint64_t id;
    char name[WIRE_NAME_BYTES_MAX + 1];
    pthread_mutex_t map_lock; /* held while it is being mapped */
    unsigned failed_closes;

    /* Under the lock. */
    unsigned handles; /* at 0 it is closing, and a new opening makes a twin */
    uint64_t session; /* the last that knows it to be open */
    uint64_t segment_size;
    void *address;
    int descriptor; /* from the answer until it is mapped for reading, or -1 */
    bool is_published;
    bool is_for_one_handle;
    bool is_inherited; /* from the parent, whose session has it open */
    struct list link, queue_link;
};

/* Under the lock. */
struct buffer_table {
    struct list open, closing;
};

extern struct buffer_table buffers;

/* These three need the lock. The first is for the reader: it gives the call its buffer, takes the
 * descriptor if it is needed, and returns false if the session must end. */
bool buffer_on_answer(struct call *call, const Wire__Buffer *answer, int *descriptor);
/* Whether another entry stands for the same buffer in the same session. */
bool buffer_has_twin(const struct buffer *buffer);
void buffers_after_fork(void);

/* Ends one handle's share, and closes the buffer after the last. */
void buffer_drop(struct buffer *buffer);
/* Returns false if a capture holds some back. */
bool buffers_close_queued(void);
