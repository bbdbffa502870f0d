#include "client/src/swap/copy.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "client/src/backing/descriptor.h"
#include "client/src/base/host_room.h"
#include "client/src/base/state.h"
#include "client/src/remote/sleep.h"
#include "client/src/stream/context.h"
#include "client/src/stream/gate.h"
#include "common/bytes.h"

enum { TOUCH_STEP = 4096 };
/* The program needs host memory too. Ahead of need, copies take far less of what is left. */
enum { SPARED_PARTS = 8, EARLY_PARTS = 2 };

static struct list dropped = LIST_INIT(dropped);
static _Atomic uint64_t held;

void copies_after_fork(void) {
    list_init(&dropped);
    held = 0;
}

uint64_t copies_reserve(uint64_t bytes, bool is_early, struct error *why_less) {
    const uint64_t left = host_room(""), before = held;
    const uint64_t room =
        is_early ? excess((left + before) / EARLY_PARTS, before) : left - left / SPARED_PARTS;
    const uint64_t wanted = min_u64(bytes, room);
    const uint64_t allowed =
        wanted ? min_u64(wanted, excess(backup_ask(before + wanted, is_early), before)) : 0;
    if (allowed < wanted)
        error_set(why_less, 0,
                  "copies need %s more of host memory, and the daemon allows %s; raise "
                  "backup_capacity",
                  BYTES(bytes), BYTES(allowed));
    else if (allowed < bytes)
        error_set(why_less, 0,
                  "copies need %s more of host memory, and its cgroup or the machine has only %s "
                  "left",
                  BYTES(bytes), BYTES(left));
    return allowed;
}

void copies_report(void) {
    backup_tell(held);
}

struct copy *copy_new(uint64_t size) {
    struct copy *copy = calloc(1, sizeof *copy + size / PART_BYTES * sizeof copy->parts[0]);
    state_lock();
    char *bytes = copy ? map_unforked(NULL, size, MAP_PRIVATE | MAP_ANONYMOUS, -1) : NULL;
    state_unlock();
    if (!bytes) {
        free(copy);
        return NULL;
    }
    madvise(bytes, size, MADV_DONTDUMP);
    madvise(bytes, size, MADV_HUGEPAGE);
    for (uint64_t offset = 0; offset < size; offset += TOUCH_STEP)
        ((volatile char *)bytes)[offset] = 0;
    copy->bytes = bytes;
    copy->size = size;
    for (uint64_t i = 0; i < size / PART_BYTES; i++)
        copy->parts[i].kind = PART_ZERO;
    held += size;
    return copy;
}

void copy_pin(struct copy *copy, gpu_context context) {
    copy->was_offered = true;
    copy->context = context;
    copy->is_pinned = gpu_register(copy->bytes, copy->size) == 0;
}

void copy_drop(struct copy *copy) {
    if (copy)
        list_append(&dropped, &copy->link);
}

struct copy *copy_take_dropped(uint64_t size) {
    LIST_FOR_EACH (struct copy, copy, &dropped, link) {
        if (size == 0 || copy->size == size) {
            list_remove(&copy->link);
            return copy;
        }
    }
    return NULL;
}

static bool unpin(const struct copy *copy) {
    if (!contexts_enter_gate())
        return false;
    struct gpu_scope scope;
    gpu_enter(&scope, copy->context);
    const int status = gpu_unregister(copy->bytes);
    gpu_leave(&scope);
    gate_leave();
    return status == 0 || status == GPU_CONTEXT_ENDED;
}

bool copy_free(struct copy *copy) {
    if (copy->is_pinned && !unpin(copy))
        return false;
    munmap(copy->bytes, copy->size);
    held -= copy->size;
    free(copy);
    return true;
}
