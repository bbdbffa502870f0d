/* A process: its birth, its sessions, the letters that it reads, and its death. */
#include <stdlib.h>
#include <string.h>

#include "tests/simulation/world.h"

#define IN_INNER_CGROUP (BIT(CGROUP_INNER) | BIT(CGROUP_OUTER))
#define FIRST_USER(jobs)                                                                           \
    { 1, 0, "/a/b/c", IN_INNER_CGROUP | BIT(GROUP_0) | (jobs) }

/* The second job runs inside the first, and the third is root's. */
static const struct person operators[] = {
    FIRST_USER(0), FIRST_USER(BIT(0)), {0, 0, "/", 0}, {0, 0, "/", 0}};
static const struct person workers[] = {
    {0, 0, "/", 0},
    {0, 0, "/a", BIT(CGROUP_OUTER) | BIT(GROUP_0 + 1)},
    {0, 0, "/", BIT(2)},
    {0, 7, "/ab", 0},
    FIRST_USER(0),
    FIRST_USER(BIT(0)),
    FIRST_USER(BIT(0) | BIT(1)),
    {1, 8, "/a/b", IN_INNER_CGROUP},
    {2, 0, "", BIT(GROUP_0) | BIT(GROUP_0 + 1)},
};

void process_start(unsigned place) {
    struct process *process = aligned_alloc(alignof(struct process), sizeof *process);
    EXPECT(process);
    memset(process, 0, sizeof *process);
    process->place = place;
    process->pid = (uint32_t)++world.serial + 1;
    process->person = is_worker(process) ? &ANY_OF(workers) : &operators[place - WORKERS];
    process->subjects = process->person->subjects | BIT(USER_0 + process->person->uid) |
                        (is_worker(process) ? BIT(CLIENT_0 + place) : 0);
    process->is_alive = true;
    process->page.life.__data.__lock = (int)process->pid;
    process->page.counters_used = MEMORIES;
    list_init(&process->inbox);
    list_init(&process->outbox);
    list_init(&process->asks);
    list_init(&process->charges);
    list_append(&world.processes, &process->link);
    for (unsigned memory = 0; memory < MEMORIES && is_worker(process); memory++)
        pool_open(&process->pools[memory], process, memory);
    world.places[place] = process;
}

void process_kill(struct process *process) {
    process->is_alive = process->believes_connected = false;
    process->page.life.__data.__lock = FUTEX_OWNER_DIED;
    socket_break(process, false);
    LIST_FOR_EACH (struct letter, letter, &process->inbox, link)
        letter_free(letter);
    for (unsigned memory = 0; memory < MEMORIES && is_worker(process); memory++)
        pool_abandon(&process->pools[memory]);
    for (unsigned i = 0; i < OPENED_MAX; i++)
        chunk_drop(process->opened[i].chunk);
    world.has_news = true;
}

/* ---- Speaking ---- */

void process_send(struct process *process, const Wire__Message *message) {
    if (process->is_socket_whole)
        letter_post(&process->outbox, message, NULL);
}

static struct wish *find_wish(struct process *process, uint64_t id) {
    for (struct wish *wish = process->wishes; wish < process->wishes + LENGTH(process->wishes);
         wish++)
        if (wish->id == id)
            return wish;
    return NULL;
}

struct wish *process_ask(struct process *process, Wire__Message *message, unsigned memory) {
    struct wish *wish = process->believes_connected ? find_wish(process, 0) : NULL;
    if (wish) {
        message->id = ++world.serial;
        *wish = (struct wish){.id = message->id, .kind = message->body_case, .memory = memory};
        process_send(process, message);
    }
    return wish;
}

bool process_wishes(const struct process *process, Wire__Message__BodyCase kind) {
    for (size_t i = 0; i < LENGTH(process->wishes); i++)
        if (process->wishes[i].kind == kind)
            return true;
    return false;
}

uint64_t any_wait_ms(void) {
    static const uint64_t waits_ms[] = {0, 0, 0, 0, 0, 30, 30, 400, 3000, TIME_NEVER, TIME_NEVER};
    return ANY_OF(waits_ms);
}

/* ---- Sessions ---- */

static void list_kept(struct process *process) {
    Wire__Kept kept = WIRE__KEPT__INIT;
    kept.more = true;
    for (struct pool *pool = process->pools; pool < process->pools + MEMORIES; pool++) {
        Wire__Kept__Segment segments[512], *list[LENGTH(segments)];
        kept.segments = list;
        kept.n_segments = 0;
        LIST_FOR_EACH (struct mapping, mapping, &pool->mappings, link) {
            EXPECT(kept.n_segments < LENGTH(segments));
            Wire__Kept__Segment *segment = list[kept.n_segments] = &segments[kept.n_segments];
            kept.n_segments++;
            wire__kept__segment__init(segment);
            segment->instance = mapping->instance;
            segment->segment = mapping->id;
            segment->memory = pool->memory;
            segment->size = mapping->chunk->size;
        }
        if (kept.n_segments)
            process_send(process, &WIRE_MESSAGE(KEPT, kept, 0, &kept));
    }
    Wire__Kept__Buffer buffers[OPENED_MAX], *list[OPENED_MAX];
    wire__kept__init(&kept);
    kept.buffers = list;
    for (const struct opened *opened = process->opened; opened < process->opened + OPENED_MAX;
         opened++) {
        if (!opened->chunk)
            continue;
        Wire__Kept__Buffer *buffer = list[kept.n_buffers] = &buffers[kept.n_buffers];
        kept.n_buffers++;
        wire__kept__buffer__init(buffer);
        buffer->id = opened->id;
        buffer->memory = opened->memory;
        buffer->segment_size = opened->chunk->size;
    }
    process_send(process, &WIRE_MESSAGE(KEPT, kept, 0, &kept));
}

void process_connect(struct process *process) {
    if (!world.broker || process->believes_connected || process->has_session)
        return;
    process->believes_connected = true;
    process->next_job_memory = 0;
    daemon_accept(process);
    if (is_worker(process))
        list_kept(process);
}

static void lose_session(struct process *process) {
    process->believes_connected = false;
    memset(process->wishes, 0, sizeof process->wishes);
    for (struct pool *pool = process->pools; is_worker(process) && pool < process->pools + MEMORIES;
         pool++) {
        memset(pool->slots, 0, sizeof pool->slots);
        pages_lose_session(pool);
        LIST_FOR_EACH (struct mapping, mapping, &pool->mappings, link)
            mapping->is_old = true;
    }
}

/* ---- Listening ---- */

static void ask_for_slots(struct process *process, struct pool *pool) {
    Wire__Slot body = WIRE__SLOT__INIT;
    body.memory = pool->memory;
    body.slot = 1 + (uint32_t)below(SLOTS);
    if (pool->transport == WIRE__TRANSPORT__TRANSPORT_IPC && !pool->slots[body.slot - 1].event &&
        !process_wishes(process, WIRE__MESSAGE__BODY_OPEN_SLOT))
        process_ask(process, &WIRE_MESSAGE(OPEN_SLOT, open_slot, 0, &body), pool->memory);
}

static void read_answer(struct process *process, const Wire__Message *message,
                        struct chunk *chunk) {
    struct wish *place = find_wish(process, message->id);
    EXPECT(place && message->id);
    const struct wish wish = *place;
    *place = (struct wish){0};
    struct pool *pool = &process->pools[wish.memory];
    if (message->body_case == WIRE__MESSAGE__BODY_GRANT) {
        pool_take_grant(pool, wish, message->grant, chunk);
        ask_for_slots(process, pool);
    } else if (wish.growth) {
        pages_take_refusal(pool, wish.growth, message->refuse->error);
    } else if (message->body_case == WIRE__MESSAGE__BODY_SLOT) {
        pool->slots[message->slot->slot - 1].event = event_in(message->slot);
    } else if (message->body_case == WIRE__MESSAGE__BODY_BUFFER) {
        task_take_buffer(process, message->buffer, chunk);
    }
}

static void read_message(struct process *process, const Wire__Message *message,
                         struct chunk *chunk) {
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_WELCOME:
        break;
    case WIRE__MESSAGE__BODY_RECLAIM:
        seen.reclaim++;
        process->is_answering = true;
        pool_give_back(&process->pools[message->reclaim->memory],
                       process->is_stingy ? 0 : message->reclaim->bytes);
        process->is_answering = false;
        process_send(process, &WIRE_MESSAGE(RECLAIMED, reclaimed, message->id,
                                            &(Wire__Reclaimed)WIRE__RECLAIMED__INIT));
        break;
    case WIRE__MESSAGE__BODY_UNMAP:
        seen.unmap++;
        for (size_t i = 0; i < message->unmap->n_segments; i++)
            for (unsigned memory = 0; memory < MEMORIES; memory++)
                pool_unmap(&process->pools[memory], message->unmap->segments[i]);
        break;
    case WIRE__MESSAGE__BODY_RELEASED:
        EXPECT(
            process->pools[message->released->memory].slots[message->released->slot - 1].is_busy);
        process->pools[message->released->memory].slots[message->released->slot - 1].is_busy =
            false;
        break;
    default:
        read_answer(process, message, chunk);
    }
}

bool process_read(struct process *process) {
    struct letter *letter = LIST_FIRST(&process->inbox, struct letter, link);
    if (!letter || process->is_stopped)
        return false;
    if (letter->message)
        read_message(process, letter->message, letter->chunk);
    else
        lose_session(process);
    letter_free(letter);
    world.has_news = true;
    return true;
}
