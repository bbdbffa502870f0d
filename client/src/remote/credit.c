#include "client/src/remote/credit.h"

#include <errno.h>
#include <string.h>

#include "client/src/base/state.h"
#include "client/src/remote/notice.h"
#include "common/bytes.h"

void credits_take(const Wire__Credits *given) {
    struct credits *credits = &connection.credits;
    credits->are_known = given != NULL;
    credits->count = given ? (unsigned)min_u64(given->n_credits, LENGTH(credits->entries)) : 0;
    for (unsigned i = 0; i < credits->count; i++) {
        const Wire__Credits__Credit *credit = given->credits[i];
        credits->entries[i] = (struct credit){.kind = credit->kind, .bytes = credit->bytes};
        if (credit->uuid.len == WIRE_UUID_BYTES)
            memcpy(credits->entries[i].uuid, credit->uuid.data, WIRE_UUID_BYTES);
    }
}

void credits_note_loss(void) {
    for (unsigned i = 0; i < connection.memory_count; i++)
        connection.memories[i]->held_at_loss = 0;
    LIST_FOR_EACH (struct mapping, mapping, &mappings.all, link)
        if (mapping->is_counted && mapping->state == MAPPING_HELD)
            mapping->memory->held_at_loss += mapping->size;
}

/* UINT64_MAX if no limit covers it. Before any daemon has said, the amounts are not known. */
static uint64_t credit_in(const struct memory *memory) {
    const struct credits *credits = &connection.credits;
    const Wire__Kind kind = memory_wire_kind(memory);
    if (!credits->are_known)
        return connection.jobs.limited_kinds & 1U << kind ||
                       notice_covers(&connection.paths, memory)
                   ? 0
                   : UINT64_MAX;
    for (const struct credit *credit = credits->entries; credit < credits->entries + credits->count;
         credit++)
        if (memory_is(memory, credit->kind, credit->uuid))
            return credit->bytes;
    return UINT64_MAX;
}

int credit_check(const struct memory *memory, uint64_t bytes, struct error *error) {
    DEBUG_ASSERT(state_is_locked());
    const uint64_t credit = connection.connected ? UINT64_MAX : credit_in(memory);
    if (credit == UINT64_MAX)
        return 0;
    const uint64_t own = max_u64(credit, memory->held_at_loss);
    uint64_t held = 0;
    LIST_FOR_EACH (struct mapping, mapping, &mappings.all, link)
        held += mapping->is_counted && mapping->memory == memory ? mapping->size : 0;
    if (held + bytes <= own)
        return 0;
    return error_set(error, -EDQUOT,
                     "%s more is needed in %s, where this process is under a limit and holds %s. "
                     "Only the daemon can allow more than %s, and %s",
                     BYTES(bytes), memory->name, BYTES(held), BYTES(own), connection.why_not.text);
}
