/* A process's memory in one device: a real heap, and the library's rules for its segments. */
#include <stdlib.h>

#include "tests/simulation/world.h"
#include "tests/support/hits.h"

static Wire__Transport any_transport(const struct person *person, unsigned memory, bool is_paged) {
    if (below(6) == 0)
        return WIRE__TRANSPORT__TRANSPORT_LOCAL;
    if (memory == HOST)
        return WIRE__TRANSPORT__TRANSPORT_MEMFD;
    return !is_paged && person->uid == 0 && person->pid_namespace == 0 && below(6)
               ? WIRE__TRANSPORT__TRANSPORT_IPC
               : WIRE__TRANSPORT__TRANSPORT_VMM;
}

void pool_open(struct pool *pool, struct process *process, unsigned memory) {
    static const char *const policies[] = {
        "", "", "", "policy=exact", "policy=bins", "split_ratio=8"};
    static const char *const paged[] = {"policy=paged,page_size=2MiB", "policy=paged",
                                        "policy=paged", "policy=paged,page_size=16MiB"};
    const bool is_paged = world.has_pages && below(3);
    struct options options;
    struct error error;
    struct sizing sizing;
    options_init(&options);
    EXPECT(options_parse(&options, SCOPE_POOL, is_paged ? ANY_OF(paged) : ANY_OF(policies),
                         &error) == 0);
    sizing_init(&sizing, &options);
    sizing.same_stream = memory != HOST;
    *pool = (struct pool){.process = process,
                          .memory = memory,
                          .transport = any_transport(process->person, memory, is_paged),
                          .arena = arena_new(&sizing)};
    EXPECT(pool->arena);
    list_init(&pool->mappings);
    for (unsigned i = 0; i < STREAMS; i++)
        pool->streams[i].epoch = 1;
    pool->arena->mirror = &process->page.counters[memory];
    pool->arena->mirror->memory = memory + 1;
}

/* Not each time, since it frees the binned blocks. */
void pool_check(struct pool *pool) {
    if (below(6))
        return;
    if (pool->arena->sizing.page_size)
        pages_check(pool);
    if (pool->growth_count == 0)
        arena_check(pool->arena);
}

static void take_out(struct pool *pool, struct mapping *mapping) {
    if (mapping->page)
        pages_vacate(mapping);
    else if (mapping->segment)
        arena_remove_segment(pool->arena, mapping->segment);
    mapping->segment = NULL;
}

static void drop_mapping(struct pool *pool, struct mapping *mapping) {
    take_out(pool, mapping);
    chunk_drop(mapping->chunk);
    list_remove(&mapping->link);
    free(mapping);
}

/* Its page keeps the last figures, and its kernels run on. */
void pool_abandon(struct pool *pool) {
    pool->arena->mirror = &pool->arena->unseen;
    arena_publish(pool->arena);
    pages_abandon_all(pool);
    LIST_FOR_EACH (struct mapping, mapping, &pool->mappings, link)
        drop_mapping(pool, mapping);
    pages_remove_ranges(pool);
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

struct request pool_request(struct pool *pool, struct wish wish) {
    const struct sizing *sizing = &pool->arena->sizing;
    EXPECT(arena_prepare(pool->arena));
    return (struct request){.size = sizing_round(sizing, wish.size),
                            .requested = wish.size,
                            .timeline = sizing->same_stream ? &pool->streams[wish.stream] : NULL};
}

void pool_use_block(struct pool *pool, const struct block *block, struct wish wish) {
    EXPECT(block && block->size >= wish.size);
    const struct segment *segment = block->segment;
    const bool is_ordered = pool->arena->sizing.same_stream;
    struct held *held = &pool->blocks[pool->block_count++];
    *held = (struct held){block->address, block->size, &pool->streams[wish.stream], NULL};
    const uint64_t offset = block->address - segment->first->address;
    if (segment->range)
        pages_use(held, block, is_ordered);
    else
        use_begin(held, segment->mapping->chunk, offset, offset + block->size, is_ordered);
    pool_check(pool);
}

static void use_mapping(struct pool *pool, struct wish wish, struct mapping *mapping) {
    if (wish.growth) {
        pages_take(pool, wish.growth, mapping);
        return;
    }
    const struct request request = pool_request(pool, wish);
    const struct block *block =
        arena_add_segment(pool->arena, mapping, mapping->chunk->number.key * GIB,
                          mapping->chunk->size, true, &request);
    EXPECT(block);
    mapping->segment = block->segment;
    pool_use_block(pool, block, wish);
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

static bool allocate_alone(struct pool *pool, struct wish wish, uint64_t size) {
    struct chunk *chunk = below(4) ? NULL : chunk_new(pool->memory, size);
    if (chunk) {
        struct mapping *mapping = map_chunk(pool, chunk, 0, chunk->number.key);
        mapping->is_old = true;
        use_mapping(pool, wish, mapping);
        seen.block_without_daemon++;
    }
    return chunk;
}

bool pool_lease(struct pool *pool, struct wish wish, Wire__Lease *body) {
    if (!pool->process->believes_connected)
        return allocate_alone(pool, wish, body->min_size);
    body->memory = pool->memory;
    body->transport = pool->transport;
    struct wish *sent =
        process_ask(pool->process, &WIRE_MESSAGE(LEASE, lease, 0, body), pool->memory);
    if (sent) {
        sent->size = wish.size;
        sent->stream = wish.stream;
        sent->growth = wish.growth;
    }
    return sent;
}

static void lease(struct pool *pool, struct wish wish, bool has_driver_refused) {
    const struct lease_sizes sizes =
        sizing_lease_sizes(&pool->arena->sizing, pool_request(pool, wish).size);
    Wire__Lease body = WIRE__LEASE__INIT;
    body.size = sizes.preferred;
    body.min_size = sizes.least;
    body.wait_ms = any_wait_ms();
    body.only_if_spare = below(12) == 0;
    body.driver_refused = has_driver_refused;
    pool_lease(pool, wish, &body);
}

/* Only sizes that repeat are binned. */
static uint64_t any_size(struct pool *pool) {
    static const uint64_t limits[] = {KIB,     MIB,      MIB,      4 * MIB,
                                      4 * MIB, 12 * MIB, 30 * MIB, 80 * MIB};
    const uint64_t size = 1 + below(ANY_OF(limits));
    if (!pool->usual_size || below(16) == 0)
        pool->usual_size = size;
    return below(2) ? size : pool->usual_size;
}

void pool_allocate(struct pool *pool) {
    if (pages_resume(pool) ||
        pool->block_count + LENGTH(pool->process->wishes) + GROWTHS_MAX >= BLOCKS_MAX)
        return;
    struct wish wish = {.stream = (unsigned)below(STREAMS)};
    wish.size = any_size(pool);
    const struct request request = pool_request(pool, wish);
    struct block *block = hit_unpark(pool->arena, &request);
    seen.block_unparked += block != NULL;
    if (!block)
        block = arena_take(pool->arena, &request);
    if (!block && below(2))
        block = take_a_run(pool, &request);
    seen.block_reused += block != NULL;
    if (block)
        pool_use_block(pool, block, wish);
    else if (pool->arena->sizing.page_size && request.size >= pool->arena->sizing.small_below)
        pages_grow(pool, wish);
    else
        lease(pool, wish, false);
}

void pool_free(struct pool *pool) {
    if (pool->block_count == 0)
        return;
    struct held *place = &pool->blocks[below(pool->block_count)], held = *place;
    *place = pool->blocks[--pool->block_count];
    struct fence fence = {held.stream, held.stream->epoch};
    for (struct use *use = held.uses; use; use = use->next)
        use->fence = fence.number;
    if (below(8) == 0) {
        stream_finish(held.stream);
        fence = NO_FENCE;
    }
    if ((!fence.timeline || pool->arena->sizing.same_stream) && below(6)) {
        EXPECT(hit_free(pool->arena, held.address, held.size, fence));
    } else {
        struct block *block = arena_claim(pool->arena, (const void *)held.address);
        EXPECT(block && block->size == held.size && arena_put(pool->arena, block, fence));
    }
    pool_check(pool);
}

void pool_run_kernels(struct pool *pool) {
    struct timeline *stream = &ANY_OF(pool->streams);
    stream->epoch++;
    stream->completed += below(stream->epoch - stream->completed);
    if (below(2))
        arena_settle(pool->arena, NULL);
    pool_release_pages(pool, false);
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
        use_mapping(pool, wish,
                    mapping ? mapping : map_chunk(pool, chunk, world.instance, grant->segment));
    } else {
        say_unmapped(pool, world.instance, grant->segment);
        if (wish.growth)
            pages_retry(pool, wish.growth);
        else if (below(2))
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
    EXPECT(mapping->page || segment_collect_fences(mapping->segment, &fences));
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
    take_out(pool, mapping);
    process_send(pool->process, &WIRE_MESSAGE(RELEASE, release, 0, &body));
}

/* A page has no slot: it stays where it is until the GPU is done with it. */
void pool_release_pages(struct pool *pool, bool waits) {
    LIST_FOR_EACH (struct mapping, mapping, &pool->mappings, link) {
        if (!mapping->is_leaving)
            continue;
        bool is_settled = true;
        for (const struct fence *fence = mapping->fences; fence < mapping->fences + STREAMS;
             fence++) {
            if (waits && !fence_is_complete(*fence))
                stream_finish(fence->timeline);
            is_settled &= fence_is_complete(*fence);
        }
        if (is_settled)
            give_back(pool, mapping);
        seen.page_left_behind_kernel += !is_settled;
    }
}

void pool_give_back(struct pool *pool, uint64_t bytes) {
    arena_flush(pool->arena);
    LIST_FOR_EACH (struct segment, segment, &pool->arena->idle, idle_link) {
        if (bytes == 0)
            break;
        bytes = excess(bytes, segment->size);
        give_back(pool, segment->mapping);
    }
    if (pool->arena->sizing.page_size) {
        pages_give_up(pool, bytes);
        pool_release_pages(pool, pool->process->is_answering);
    }
    pool_check(pool);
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
