/* A process's memory in one device: a real heap, and the library's rules for its segments. */
#include <stdlib.h>

#include "tests/simulation/world.h"

static Wire__Transport any_transport(const struct person *person, unsigned memory) {
    if (below(6) == 0)
        return WIRE__TRANSPORT__TRANSPORT_LOCAL;
    if (memory == HOST)
        return WIRE__TRANSPORT__TRANSPORT_MEMFD;
    return person->uid == 0 && person->pid_namespace == 0 && below(6)
               ? WIRE__TRANSPORT__TRANSPORT_IPC
               : WIRE__TRANSPORT__TRANSPORT_VMM;
}

void pool_open(struct pool *pool, struct process *process, unsigned memory) {
    static const char *const policies[] = {
        "", "", "", "policy=exact", "policy=bins", "split_ratio=8"};
    struct options options;
    struct error error;
    struct shape shape;
    options_init(&options);
    EXPECT(options_parse(&options, SCOPE_POOL, ANY_OF(policies), &error) == 0);
    shape_init(&shape, &options);
    shape.same_stream = memory != HOST;
    *pool = (struct pool){.process = process,
                          .memory = memory,
                          .transport = any_transport(process->person, memory),
                          .arena = arena_new(&shape)};
    EXPECT(pool->arena);
    list_init(&pool->mappings);
    for (unsigned i = 0; i < STREAMS; i++)
        pool->streams[i].epoch = 1;
    pool->arena->mirror = &process->page.counters[memory];
    pool->arena->mirror->memory = memory + 1;
}

static void drop_mapping(struct pool *pool, struct mapping *mapping) {
    if (mapping->segment)
        arena_remove_segment(pool->arena, mapping->segment);
    chunk_drop(mapping->chunk);
    list_remove(&mapping->link);
    free(mapping);
}

/* Its page keeps the last figures, and its kernels run on. */
void pool_abandon(struct pool *pool) {
    pool->arena->mirror = &pool->arena->unseen;
    LIST_FOR_EACH (struct mapping, mapping, &pool->mappings, link)
        drop_mapping(pool, mapping);
    arena_free(pool->arena);
    pool->arena = NULL;
    for (unsigned i = 0; i < STREAMS; i++)
        EXPECT(pool->streams[i].references == 0);
}

/* ---- Blocks ---- */

static void wait_for(struct fence_set *set) {
    for (const struct fence *fence = set->fences; fence && fence < set->fences + set->count;
         fence++) {
        fence->timeline->epoch = max_u64(fence->timeline->epoch, fence->number + 1);
        fence->timeline->completed = max_u64(fence->timeline->completed, fence->number);
    }
    fence_set_clear(set);
}

static struct request request_for(struct pool *pool, struct wish wish) {
    const struct shape *shape = &pool->arena->shape;
    EXPECT(arena_prepare(pool->arena));
    return (struct request){.size = shape_round(shape, wish.size),
                            .requested = wish.size,
                            .timeline = shape->same_stream ? &pool->streams[wish.stream] : NULL};
}

static void use_block(struct pool *pool, const struct block *block, struct wish wish) {
    EXPECT(block && block->size >= wish.size);
    pool->blocks[pool->block_count++] =
        range_take(block->segment->mapping->chunk, block, &pool->streams[wish.stream],
                   pool->arena->shape.same_stream);
    arena_check(pool->arena);
}

static void add_segment(struct pool *pool, struct wish wish, struct mapping *mapping) {
    const struct request request = request_for(pool, wish);
    const struct block *block = arena_add_segment(
        pool->arena, mapping, chunk_address(mapping->chunk), mapping->chunk->size, true, &request);
    use_block(pool, block, wish);
    mapping->segment = block->segment;
}

static struct mapping *map_chunk(struct pool *pool, struct chunk *chunk, uint64_t instance,
                                 uint64_t id) {
    struct mapping *mapping = world_new(sizeof *mapping);
    *mapping = (struct mapping){
        .chunk = chunk, .instance = instance, .id = id, .transport = pool->transport};
    chunk->references++;
    list_append(&pool->mappings, &mapping->link);
    return mapping;
}

static struct block *take_a_run(struct pool *pool, const struct request *request) {
    struct run_search search = {.request = request, .last_resort = below(4) == 0};
    struct block *run = arena_find_run(pool->arena, &search);
    if (!run)
        return NULL;
    struct fence_set fences = {0};
    EXPECT(run_collect_fences(run, request, &fences));
    seen.block_after_waiting += fences.count > 0;
    wait_for(&fences);
    return arena_take_run(pool->arena, run, request);
}

static void lease(struct pool *pool, struct wish wish, bool has_driver_refused) {
    const struct lease_sizes sizes =
        shape_lease_sizes(&pool->arena->shape, request_for(pool, wish).size);
    if (!pool->process->believes_connected) {
        struct chunk *chunk = below(4) ? NULL : chunk_new(pool->memory, sizes.least);
        if (chunk) {
            add_segment(pool, wish, map_chunk(pool, chunk, 0, chunk->number.key));
            LIST_LAST(&pool->mappings, struct mapping, link)->is_old = true;
            seen.block_without_daemon++;
        }
        return;
    }
    Wire__Lease body = WIRE__LEASE__INIT;
    body.memory = pool->memory;
    body.size = sizes.preferred;
    body.min_size = sizes.least;
    body.wait_ms = any_wait_ms();
    body.only_if_spare = below(12) == 0;
    body.transport = pool->transport;
    body.driver_refused = has_driver_refused;
    struct wish *sent =
        process_ask(pool->process, &WIRE_MESSAGE(LEASE, lease, 0, &body), pool->memory);
    if (sent) {
        sent->size = wish.size;
        sent->stream = wish.stream;
    }
}

void pool_allocate(struct pool *pool) {
    static const uint64_t limits[] = {KIB,     MIB,      MIB,      4 * MIB,
                                      4 * MIB, 12 * MIB, 30 * MIB, 80 * MIB};
    if (pool->block_count + LENGTH(pool->process->wishes) >= BLOCKS_MAX)
        return;
    struct wish wish = {.stream = (unsigned)below(STREAMS)};
    wish.size = 1 + below(ANY_OF(limits));
    const struct request request = request_for(pool, wish);
    struct block *block = arena_take(pool->arena, &request);
    if (!block && below(2))
        block = take_a_run(pool, &request);
    seen.block_reused += block != NULL;
    if (block)
        use_block(pool, block, wish);
    else
        lease(pool, wish, false);
}

void pool_free(struct pool *pool) {
    if (pool->block_count == 0)
        return;
    struct range **place = &pool->blocks[below(pool->block_count)], *range = *place;
    *place = pool->blocks[--pool->block_count];
    struct fence fence = {range->stream, range->fence = range->stream->epoch};
    if (below(8) == 0) {
        stream_finish(range->stream);
        fence = NO_FENCE;
    }
    struct block *block = arena_claim(pool->arena, (const void *)range->address);
    EXPECT(block && block->size == range->size && arena_put(pool->arena, block, fence));
    arena_check(pool->arena);
}

void pool_run_kernels(struct pool *pool) {
    struct timeline *stream = &ANY_OF(pool->streams);
    stream->epoch++;
    stream->completed += below(stream->epoch - stream->completed);
    if (below(2))
        arena_settle(pool->arena, NULL);
}

/* ---- Segments ---- */

static void say_unmapped(struct pool *pool, uint64_t instance, uint64_t id) {
    Wire__Unmapped body = WIRE__UNMAPPED__INIT;
    body.instance = instance;
    body.segment = id;
    process_send(pool->process, &WIRE_MESSAGE(UNMAPPED, unmapped, 0, &body));
}

static void close_mapping(struct pool *pool, struct mapping *mapping) {
    say_unmapped(pool, mapping->instance, mapping->id);
    drop_mapping(pool, mapping);
}

static struct mapping *find_mapping(struct pool *pool, uint64_t id) {
    LIST_FOR_EACH (struct mapping, mapping, &pool->mappings, link)
        if (mapping->id == id && mapping->instance == world.instance)
            return mapping;
    return NULL;
}

void pool_take_grant(struct pool *pool, struct wish wish, const Wire__Grant *grant,
                     struct chunk *chunk) {
    struct mapping *mapping = find_mapping(pool, grant->segment);
    EXPECT(!mapping || (!mapping->is_old && !mapping->segment && mapping->chunk == chunk));
    EXPECT(!chunk == (pool->transport == WIRE__TRANSPORT__TRANSPORT_LOCAL));
    if (chunk || (chunk = chunk_new(pool->memory, grant->size))) {
        add_segment(pool, wish,
                    mapping ? mapping : map_chunk(pool, chunk, world.instance, grant->segment));
    } else {
        say_unmapped(pool, world.instance, grant->segment);
        if (below(2))
            lease(pool, wish, true);
    }
}

/* Returns the slot's number, or 0 if none is free. */
static unsigned record_event(struct pool *pool, const struct fence_set *fences) {
    for (unsigned i = 0; i < SLOTS && fences->count > 0; i++) {
        struct event *event = pool->slots[i].event;
        if (!event || pool->slots[i].is_busy)
            continue;
        for (unsigned f = 0; f < STREAMS; f++)
            event->fences[f] = f < fences->count ? fences->fences[f] : NO_FENCE;
        pool->slots[i].is_busy = true;
        seen.release_behind_event++;
        return i + 1;
    }
    return 0;
}

static void give_back(struct pool *pool, struct mapping *mapping) {
    struct fence_set fences = {0};
    EXPECT(segment_collect_fences(mapping->segment, &fences));
    if (mapping->is_old || mapping->transport == WIRE__TRANSPORT__TRANSPORT_LOCAL ||
        below(30) == 0) {
        wait_for(&fences);
        close_mapping(pool, mapping);
        return;
    }
    Wire__Release body = WIRE__RELEASE__INIT;
    body.memory = pool->memory;
    body.n_segments = 1;
    body.segments = &mapping->id;
    body.slot = record_event(pool, &fences);
    (body.slot ? fence_set_clear : wait_for)(&fences);
    arena_remove_segment(pool->arena, mapping->segment);
    mapping->segment = NULL;
    process_send(pool->process, &WIRE_MESSAGE(RELEASE, release, 0, &body));
}

void pool_give_back(struct pool *pool, uint64_t bytes) {
    LIST_FOR_EACH (struct segment, segment, &pool->arena->idle, idle_link) {
        if (bytes == 0)
            break;
        bytes = excess(bytes, segment->size);
        give_back(pool, segment->mapping);
    }
    arena_check(pool->arena);
}

void pool_unmap(struct pool *pool, uint64_t id) {
    struct mapping *mapping = find_mapping(pool, id);
    if (mapping) {
        EXPECT(!mapping->segment);
        close_mapping(pool, mapping);
    }
}

void pool_close_old(struct pool *pool) {
    LIST_FOR_EACH (struct mapping, mapping, &pool->mappings, link) {
        if (mapping->is_old && !mapping->segment) {
            for (unsigned i = 0; i < STREAMS; i++)
                stream_finish(&pool->streams[i]);
            close_mapping(pool, mapping);
        }
    }
}
