#include "client/shim/meter.h"

#include "client/shim/books.h"
#include "common/bytes.h"

void meter_init(struct meter *meter, int device) {
    *meter = (struct meter){.device = device, .grants = LIST_INIT(meter->grants)};
}

static void add_grant(struct meter *meter, struct grant *grant, uint64_t used) {
    books_lock();
    list_append(&meter->grants, &grant->link);
    meter->granted += grant->size;
    meter->used += used;
    books_unlock();
}

CUresult meter_add(struct meter *meter, uint64_t bytes, const struct call *call) {
    books_lock();
    const uint64_t covered = min_u64(bytes, excess(meter->granted, meter->used));
    const uint64_t lacking = bytes - covered + excess(meter->used, meter->granted);
    meter->used += covered;
    books_unlock();

    struct grant *grant = NULL;
    CUresult result =
        lacking ? grant_take(meter->device, lacking, NEEDED, call, &grant) : call_driver(call);
    if (grant)
        add_grant(meter, grant, bytes - covered);
    else if (!lacking && result == CUDA_ERROR_OUT_OF_MEMORY)
        result = call_again_with_room(call, meter->device);
    if (result != CUDA_SUCCESS)
        meter_subtract(meter, covered);
    return result;
}

void meter_subtract(struct meter *meter, uint64_t bytes) {
    books_lock();
    meter->used -= bytes;
    books_unlock();
}

bool meter_cover(struct meter *meter, uint64_t bytes, enum urgency urgency) {
    books_lock();
    const uint64_t lacking = excess(max_u64(bytes, meter->used), meter->granted);
    books_unlock();
    struct grant *grant = NULL;
    if (lacking && grant_take(meter->device, lacking, urgency, NULL, &grant) == CUDA_SUCCESS)
        add_grant(meter, grant, 0);
    return !lacking || grant;
}

/* Takes those that fit into the surplus, and if some is left, the smallest of the others. */
static uint64_t take_surplus(struct meter *meter, uint64_t kept, struct list *taken) {
    const uint64_t surplus = excess(meter->granted, kept);
    struct grant *smallest = NULL;
    if (surplus == 0)
        return 0;
    LIST_FOR_EACH (struct grant, grant, &meter->grants, link) {
        if (grant->size <= meter->granted - kept) {
            list_move(taken, &grant->link);
            meter->granted -= grant->size;
        } else if (!smallest || grant->size < smallest->size) {
            smallest = grant;
        }
    }
    if (smallest && meter->granted > kept) {
        list_move(taken, &smallest->link);
        meter->granted -= smallest->size;
    }
    return surplus;
}

/* A grant ends only whole, so one that is partly needed is replaced: if there is room, before it
 * ends, and otherwise just after. */
uint64_t meter_shrink(struct meter *meter, uint64_t kept) {
    struct list taken = LIST_INIT(taken);
    books_lock();
    const uint64_t surplus =
        take_surplus(meter, align_up(max_u64(kept, meter->used), SEGMENT_UNIT), &taken);
    books_unlock();
    const bool is_covered = meter_cover(meter, kept, IF_SPARE);
    for (struct grant *grant; (grant = LIST_POP(&taken, struct grant, link));)
        grant_end(grant);
    if (!is_covered && surplus)
        meter_cover(meter, kept, IF_SPARE);
    return surplus;
}
