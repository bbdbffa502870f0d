/* The named buffers that this process has open. All handles of one share a mapping, and the daemon
 * counts the process once. */
#pragma once

#include "client/src/source/state.h"

struct buffer {
    struct memory *memory;
    uint64_t id;
    char name[WIRE_NAME_BYTES_MAX + 1];
    pthread_mutex_t map_lock; /* held while it is being mapped */
    unsigned failed_closes;

    /* Under the source's lock. */
    unsigned handles; /* at 0 it is closing, and a new opening makes a twin */
    uint64_t session; /* the last that knows it to be open */
    uint64_t segment_size;
    void *address;
    int descriptor; /* from the answer until it is mapped for reading, or -1 */
    bool is_published;
    bool is_inherited; /* from the parent, whose session has it open */
    struct list link, queue_link;
};

/* ---- table.c ---- */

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

/* ---- view.c: the mapping ---- */

/* Maps it, unless it is mapped or has no memory yet. These two return 0, -ENOMEM or -EIO. */
int buffer_map(struct buffer *buffer, struct error *error);
/* Turns the writer's mapping into a reader's. */
int buffer_freeze(struct buffer *buffer, struct error *error);
/* Returns 0, -EBUSY if a capture forbids it now, or -EIO. */
int buffer_unmap(struct buffer *buffer);
