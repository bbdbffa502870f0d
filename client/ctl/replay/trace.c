#include "client/ctl/replay/trace.h"

#include <errno.h>
#include <stdlib.h>

#include "common/bytes.h"

/* The values of cudaStreamLegacy and cudaStreamPerThread, which mean the same in every process. */
enum { STREAM_LEGACY = 1, STREAM_PER_THREAD = 2 };

struct trace_block {
    struct map_entry entry;
    uint64_t size;
    uint32_t slot;
    struct trace_block *next_spare;
};

/* A thread or a stream of the log. */
struct identity {
    struct map_entry entry;
    uint16_t index;
    uint16_t own_stream; /* a thread's cudaStreamPerThread, or 0 until it is used */
};

void trace_clear(struct trace *trace) {
    free(trace->operations);
    *trace = (struct trace){0};
}

void trace_note(struct trace *trace, enum trace_oddity oddity, uint32_t line) {
    if (trace->oddities[oddity].count++ == 0)
        trace->oddities[oddity].first_line = line;
}

void trace_builder_init(struct trace_builder *builder, struct trace *trace) {
    *trace = (struct trace){.slot_count = TRACE_SLOT_EMPTY + 1, .stream_count = 1};
    *builder = (struct trace_builder){.trace = trace};
}

static void identities_clear(struct map *map) {
    MAP_FOR_EACH (struct identity, identity, map, entry)
        free(identity);
    map_clear(map);
}

void trace_builder_deinit(struct trace_builder *builder) {
    MAP_FOR_EACH (struct trace_block, block, &builder->blocks, entry)
        free(block);
    map_clear(&builder->blocks);
    while (builder->spare_blocks) {
        struct trace_block *block = builder->spare_blocks;
        builder->spare_blocks = block->next_spare;
        free(block);
    }
    identities_clear(&builder->threads);
    identities_clear(&builder->streams);
}

static int no_memory(struct error *error) {
    return error_set(error, -ENOMEM, "no host memory to hold the trace; replay a part of it");
}

static struct identity *identity_get(struct map *map, uint64_t key, uint32_t *count) {
    struct identity *identity = MAP_FIND(map, key, struct identity, entry);
    if (identity)
        return identity;
    identity = calloc(1, sizeof *identity);
    if (identity) {
        identity->index = (uint16_t)(*count)++;
        map_insert(map, &identity->entry, key);
    }
    return identity;
}

/* Fills in the operation's thread and stream. */
static int place(struct trace_builder *builder, const struct trace_row *row,
                 struct trace_operation *operation, struct error *error) {
    struct trace *trace = builder->trace;
    struct identity *thread = identity_get(&builder->threads, row->thread, &trace->thread_count);
    if (!thread)
        return no_memory(error);
    operation->thread = thread->index;

    if (row->stream == STREAM_PER_THREAD) {
        if (!thread->own_stream)
            thread->own_stream = (uint16_t)trace->stream_count++;
        operation->stream = thread->own_stream;
    } else if (row->stream > STREAM_LEGACY) {
        const struct identity *stream =
            identity_get(&builder->streams, row->stream, &trace->stream_count);
        if (!stream)
            return no_memory(error);
        operation->stream = stream->index;
    }

    if (trace->thread_count > TRACE_THREADS_MAX || trace->stream_count > TRACE_STREAMS_MAX)
        return error_set(error, -E2BIG,
                         "a trace may have %d threads and %d streams; replay the lines before this",
                         TRACE_THREADS_MAX, TRACE_STREAMS_MAX);
    return 0;
}

static int append(struct trace_builder *builder, const struct trace_row *row, uint32_t slot,
                  uint64_t size, bool is_free, struct error *error) {
    struct trace *trace = builder->trace;
    struct trace_operation operation = {
        .size = size, .slot = slot, .line = row->line, .is_free = is_free};
    const int r = place(builder, row, &operation, error);
    if (r < 0)
        return r;

    builder->live_bytes = trace_use_after(&operation, builder->live_bytes);
    if (builder->live_bytes > BYTES_MAX)
        return error_set(error, -E2BIG, "more than the limit of %s is in use; are frees missing?",
                         BYTES(BYTES_MAX));
    trace->peak_bytes = max_u64(trace->peak_bytes, builder->live_bytes);

    if (trace->count == builder->capacity) {
        const size_t capacity = builder->capacity ? 2 * builder->capacity : 1024;
        void *grown = reallocarray(trace->operations, capacity, sizeof operation);
        if (!grown)
            return no_memory(error);
        trace->operations = grown;
        builder->capacity = capacity;
    }
    trace->operations[trace->count++] = operation;
    return 0;
}

static int release(struct trace_builder *builder, const struct trace_row *row,
                   struct trace_block *block, struct error *error) {
    map_remove(&builder->blocks, &block->entry);
    block->next_spare = builder->spare_blocks;
    builder->spare_blocks = block;
    builder->trace->blocks_left--;
    return append(builder, row, block->slot, block->size, true, error);
}

static int add_allocation(struct trace_builder *builder, const struct trace_row *row,
                          struct error *error) {
    struct trace *trace = builder->trace;
    if (row->size == 0) {
        builder->empty_blocks += row->pointer != 0;
        return append(builder, row, TRACE_SLOT_EMPTY, 0, false, error);
    }

    struct trace_block *block = MAP_FIND(&builder->blocks, row->pointer, struct trace_block, entry);
    if (block) {
        /* The recorded allocator gave the address out again, so the block had been freed. */
        trace_note(trace, ODDITY_MISSING_FREE, row->line);
        const int r = release(builder, row, block, error);
        if (r < 0)
            return r;
    }

    block = builder->spare_blocks;
    if (block) {
        builder->spare_blocks = block->next_spare;
    } else {
        block = calloc(1, sizeof *block);
        if (!block)
            return no_memory(error);
        block->slot = trace->slot_count++;
    }
    block->size = row->size;
    map_insert(&builder->blocks, &block->entry, row->pointer);
    trace->blocks_left++;
    return append(builder, row, block->slot, block->size, false, error);
}

static int add_free(struct trace_builder *builder, const struct trace_row *row,
                    struct error *error) {
    if (row->pointer == 0)
        return append(builder, row, TRACE_SLOT_EMPTY, 0, true, error);
    /* Before the look-up, because an empty block may have the address of a real one. */
    if (row->size == 0 && builder->empty_blocks > 0) {
        builder->empty_blocks--;
        return append(builder, row, TRACE_SLOT_EMPTY, 0, true, error);
    }

    struct trace_block *block = MAP_FIND(&builder->blocks, row->pointer, struct trace_block, entry);
    if (!block) {
        trace_note(builder->trace, ODDITY_UNKNOWN_FREE, row->line);
        return 0;
    }
    if (block->size != row->size)
        trace_note(builder->trace, ODDITY_WRONG_SIZE, row->line);
    return release(builder, row, block, error);
}

int trace_builder_add(struct trace_builder *builder, const struct trace_row *row,
                      struct error *error) {
    if (row->action == ACTION_FREE)
        return add_free(builder, row, error);
    if (row->action == ACTION_ALLOCATE && (row->pointer != 0 || row->size == 0))
        return add_allocation(builder, row, error);
    trace_note(builder->trace, ODDITY_FAILED_ALLOCATION, row->line);
    return 0;
}

bool trace_builder_stream_looks_cut(struct trace_builder *builder, uint64_t stream) {
    if (stream == 0 || MAP_FIND(&builder->streams, stream, struct identity, entry))
        return false;
    MAP_FOR_EACH (struct identity, known, &builder->streams, entry)
        for (uint64_t start = known->entry.key >> 4; start != 0; start >>= 4)
            if (start == stream)
                return true;
    return false;
}
