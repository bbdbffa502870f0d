#include "vram.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum { STATE_WANTED, STATE_OWNED, STATE_FREED, STATE_DISOWNED };
enum { RESERVE_TRIES = 8, RESERVE_BACKOFF_US = 100, THOROUGH_EVERY = 32 };

static bool has_live_importer(struct ref allocation) {
    struct snapshot import;
    for (uint32_t i = 0; record_next(TABLE_IMPORTS, &i, &import);) {
        if (import.fields[IMPORT_ALLOCATION] != allocation.tag)
            continue;
        if (node_is_alive(ref_owner(import.ref)))
            return true;
        record_drop(TABLE_IMPORTS, import.ref);
    }
    return false;
}

/* Any process may do this, several at once. The record goes last, so that if one dies on the way
 * the next finishes the job. */
static bool release_unless_imported(struct ref allocation) {
    if (has_live_importer(allocation))
        return false;
    struct snapshot access;
    for (uint32_t i = 0; record_next(TABLE_ACCESSES, &i, &access);)
        if (access.fields[ACCESS_ALLOCATION] == allocation.tag)
            record_drop(TABLE_ACCESSES, access.ref);
    node_file_remove(allocation);
    record_drop(TABLE_ALLOCATIONS, allocation);
    return true;
}

/* The lock belongs to the open file, so Linux itself follows it through sockets, forks and execs.
 */
bool vram_hold(int fd) {
    return fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK}) == 0;
}

static bool is_held(struct ref allocation) {
    const int fd = node_file_open(allocation, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return errno != ENOENT;
    struct flock lock = {.l_type = F_WRLCK};
    fcntl(fd, F_OFD_GETLK, &lock);
    close(fd);
    return lock.l_type != F_UNLCK;
}

void vram_disown(struct ref allocation) {
    record_find(TABLE_ALLOCATIONS, allocation)->fields[ALLOCATION_STATE] = STATE_DISOWNED;
}

void vram_let_go(struct ref allocation) {
    struct record *record = record_find(TABLE_ALLOCATIONS, allocation);
    if (record && ref_owner(allocation) == node_self())
        record->fields[ALLOCATION_IS_LET_GO] = true;
}

bool vram_is_makers(const struct snapshot *allocation) {
    const uint64_t state = allocation->fields[ALLOCATION_STATE];
    return state == STATE_OWNED ||
           (state == STATE_DISOWNED && !allocation->fields[ALLOCATION_IS_LET_GO]);
}

/* Its owner may have disowned it since the snapshot, and then died. */
static bool is_abandoned(struct ref allocation) {
    const struct record *record = record_find(TABLE_ALLOCATIONS, allocation);
    return !record || record->fields[ALLOCATION_STATE] != STATE_DISOWNED || !is_held(allocation);
}

/* Returns the bytes taken; *wanted gets the part of them that is not yet granted. Unless it is
 * thorough, which opens a file for each, it counts all disowned memory as taken. */
static uint64_t sweep(int physical, bool is_thorough, uint64_t *wanted) {
    uint64_t used = 0;
    uint32_t owner = 0;
    bool alive = false;
    struct snapshot allocation;
    *wanted = 0;
    for (uint32_t i = 0; record_next(TABLE_ALLOCATIONS, &i, &allocation);) {
        if (allocation.fields[ALLOCATION_DEVICE] != (uint64_t)physical)
            continue;
        if (ref_owner(allocation.ref) != owner) {
            owner = ref_owner(allocation.ref);
            alive = node_is_alive(owner);
        }
        const uint64_t state = allocation.fields[ALLOCATION_STATE];
        const bool is_suspect =
            state == STATE_DISOWNED ? is_thorough : !alive || state == STATE_FREED;
        if (is_suspect && is_abandoned(allocation.ref) && release_unless_imported(allocation.ref))
            continue;
        used += allocation.fields[ALLOCATION_BYTES];
        if (state == STATE_WANTED)
            *wanted += allocation.fields[ALLOCATION_BYTES];
    }
    return used;
}

uint64_t vram_used(int physical) {
    uint64_t wanted;
    const uint64_t used = sweep(physical, true, &wanted);
    return used - wanted;
}

/* Announce, then count: of two racing processes at least one sees the other, so the capacity is
 * never passed. Both may back off, hence the retries. */
bool vram_reserve(int physical, uint64_t bytes, uint64_t capacity, struct ref *allocation) {
    const uint64_t fields[RECORD_FIELDS] = {(uint64_t)physical, bytes, STATE_WANTED};
    for (unsigned attempt = 0; attempt < RESERVE_TRIES; attempt++) {
        *allocation = record_add(TABLE_ALLOCATIONS, fields);
        uint64_t wanted;
        const bool is_thorough = attempt > 0 || allocation->tag % THOROUGH_EVERY == 0;
        const uint64_t used = sweep(physical, is_thorough, &wanted);
        if (used <= capacity) {
            record_find(TABLE_ALLOCATIONS, *allocation)->fields[ALLOCATION_STATE] = STATE_OWNED;
            return true;
        }
        record_drop(TABLE_ALLOCATIONS, *allocation);
        if (!is_thorough)
            continue;
        if (used - wanted + bytes > capacity)
            break;
        usleep((useconds_t)(RESERVE_BACKOFF_US * (1 + node_serial() % 8)));
    }
    return false;
}

bool vram_free(struct ref allocation) {
    record_find(TABLE_ALLOCATIONS, allocation)->fields[ALLOCATION_STATE] = STATE_FREED;
    return !release_unless_imported(allocation);
}

static bool is_owned(struct ref allocation) {
    struct record *record = record_find(TABLE_ALLOCATIONS, allocation);
    return record && record->fields[ALLOCATION_STATE] == STATE_OWNED &&
           record->tag == allocation.tag && node_is_alive(ref_owner(allocation));
}

/* Announce, then check, against vram_free()'s mark, then look: one sees the other. */
bool vram_import(struct ref allocation, struct ref *import) {
    *import = record_add(TABLE_IMPORTS, (uint64_t[RECORD_FIELDS]){allocation.tag});
    if (is_owned(allocation))
        return true;
    record_drop(TABLE_IMPORTS, *import);
    return false;
}

void vram_close(struct ref allocation, struct ref import) {
    record_drop(TABLE_IMPORTS, import);
    if (!is_owned(allocation))
        release_unless_imported(allocation);
}
