/* An allocation trace in the form that replays fast: pointers, threads and streams are indexes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"
#include "common/map.h"

enum {
    TRACE_LINES_MAX = 100000000,
    TRACE_THREADS_MAX = 65535,
    TRACE_STREAMS_MAX = 4096,
    TRACE_SLOT_EMPTY = 0, /* shared by all blocks of size 0; it always holds NULL */
};

struct trace_operation {
    uint64_t size;
    uint32_t slot; /* where the block's pointer is kept while it is live */
    uint32_t line;
    uint16_t thread; /* in order of first use */
    uint16_t stream; /* the same, but 0 is the default stream */
    bool is_free;
};

/* Rows that were not replayed as written. */
enum trace_oddity {
    ODDITY_FAILED_ALLOCATION,
    ODDITY_UNKNOWN_FREE,
    ODDITY_MISSING_FREE,
    ODDITY_WRONG_SIZE,
    ODDITY_CUT_LINE,
    ODDITY_COUNT,
};

struct trace {
    struct trace_operation *operations;
    size_t count;
    uint32_t slot_count, thread_count;
    uint32_t stream_count; /* the default stream included, used or not */
    uint64_t peak_bytes;
    uint64_t blocks_left; /* live after the last row */
    struct {
        uint32_t count, first_line;
    } oddities[ODDITY_COUNT];
};

void trace_clear(struct trace *trace);
void trace_note(struct trace *trace, enum trace_oddity oddity, uint32_t line);

/* The bytes in use after `operation`, given those before it. */
static inline uint64_t trace_use_after(const struct trace_operation *operation, uint64_t bytes) {
    return operation->is_free ? bytes - operation->size : bytes + operation->size;
}

/* ---- Building one from a log's rows ---- */

enum trace_action { ACTION_ALLOCATE, ACTION_FREE, ACTION_FAILURE };

struct trace_row {
    enum trace_action action;
    uint64_t thread, pointer, size, stream;
    uint32_t line;
};

struct trace_builder {
    struct trace *trace;
    size_t capacity;
    struct map blocks, threads, streams;
    struct trace_block *spare_blocks; /* freed ones, whose slots are used again */
    uint64_t empty_blocks;            /* live, of size 0, and yet with a pointer */
    uint64_t live_bytes;
};

void trace_builder_init(struct trace_builder *builder, struct trace *trace);
/* Leaves the trace to the caller. */
void trace_builder_deinit(struct trace_builder *builder);

/* Returns 0, -E2BIG past a limit, or -ENOMEM. */
int trace_builder_add(struct trace_builder *builder, const struct trace_row *row,
                      struct error *error);

/* Whether `stream` is new, and is what the first digits of an earlier one would read as. */
bool trace_builder_stream_looks_cut(struct trace_builder *builder, uint64_t stream);
