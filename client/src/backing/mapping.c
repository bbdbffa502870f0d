#include "client/src/backing/mapping.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/src/backing/descriptor.h"
#include "client/src/base/background.h"
#include "client/src/base/state.h"

/* The segments of this process's ancestors. Only a fork handler changes the list. */
static struct list inherited = LIST_INIT(inherited);

struct mapping_table mappings;

void mappings_init(void) {
    mappings = (struct mapping_table){.flush_lock = PTHREAD_MUTEX_INITIALIZER,
                                      .close_lock = PTHREAD_MUTEX_INITIALIZER,
                                      .peer_lock = PTHREAD_MUTEX_INITIALIZER,
                                      .all = LIST_INIT(mappings.all),
                                      .closing = LIST_INIT(mappings.closing)};
}

struct mapping *mapping_new(struct memory *memory, uint64_t size) {
    DEBUG_ASSERT(state_is_locked());
    struct mapping *mapping = malloc(sizeof *mapping);
    if (!mapping)
        return NULL;
    *mapping = (struct mapping){.memory = memory,
                                .size = size,
                                .is_counted = true,
                                .descriptor = -1,
                                .context = GPU_NO_CONTEXT};
    list_init(&mapping->queue_link);
    list_append(&mappings.all, &mapping->link);
    return mapping;
}

void mapping_forget_id(struct mapping *mapping) {
    DEBUG_ASSERT(state_is_locked());
    if (MAP_FIND(&mappings.current, mapping->id, struct mapping, entry) == mapping)
        map_remove(&mappings.current, &mapping->entry);
}

void mapping_delete(struct mapping *mapping) {
    mapping_forget_id(mapping);
    if (mapping->is_asleep && mapping->is_counted)
        mapping->memory->asleep -= mapping->size;
    if (mapping->is_handback && --mapping->memory->handbacks == 0 && mapping->memory->reclaim.id)
        sweeper_wake();
    if (mapping->custom)
        mapping->custom->segments--;
    mapping->memory->returns += mapping->state != MAPPING_HELD;
    descriptor_close(&mapping->descriptor);
    fence_set_clear(&mapping->fences);
    list_remove(&mapping->link);
    free(mapping);
}

static bool may_become(enum mapping_state from, enum mapping_state to) {
    if (to == MAPPING_SPARE)
        return from == MAPPING_OUTGOING;
    return to != MAPPING_OUTGOING || from == MAPPING_HELD || from == MAPPING_SPARE;
}

void mapping_set_state(struct mapping *mapping, enum mapping_state next) {
    DEBUG_ASSERT(state_is_locked() && may_become(mapping->state, next));
    mapping->state = next;
}

void mapping_queue_outgoing(struct mapping *mapping) {
    mapping->memory->handbacks += !mapping->is_handback;
    mapping->is_handback = true;
    mapping_set_state(mapping, MAPPING_OUTGOING);
    list_move(&mapping->memory->outgoing, &mapping->queue_link);
}

void mapping_queue_closing(struct mapping *mapping) {
    mapping_set_state(mapping, MAPPING_CLOSING);
    list_move(&mappings.closing, &mapping->queue_link);
    state_wake(WAKE_CLOSER);
}

void mapping_set_address(struct mapping *mapping, void *address) {
    state_lock();
    mapping->address = address;
    descriptor_close(&mapping->descriptor);
    state_unlock();
}

/* ---- Addresses and forks ---- */

static struct mapping *find_in(const struct list *list, const void *address) {
    LIST_FOR_EACH (struct mapping, mapping, list, link)
        if (mapping->address && (uintptr_t)address - (uintptr_t)mapping->address < mapping->size &&
            !(mapping->ends_with_context && gpu_context_has_ended(mapping->context)))
            return mapping;
    return NULL;
}

struct mapping *mapping_at(const void *address) {
    DEBUG_ASSERT(state_is_locked());
    return find_in(&mappings.all, address);
}

bool mappings_have(const void *address) {
    state_lock();
    const bool found = mapping_at(address);
    state_unlock();
    return found;
}

bool mappings_inherited(const void *address) {
    return find_in(&inherited, address);
}

void mappings_after_fork(void) {
    LIST_FOR_EACH (struct mapping, mapping, &mappings.all, link) {
        descriptor_close(&mapping->descriptor);
        /* Keep the hole, or a block of the child's could get an inherited pointer's address. */
        if (mapping->address && mapping->memory->device < 0 && !mapping->custom)
            (void)mmap(mapping->address, mapping->size, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);
        list_move(&inherited, &mapping->link);
    }
    mappings_init();
}
