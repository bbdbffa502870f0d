#include "daemon/broker/memory/budget.h"

void budget_find(struct broker *broker) {
    bool has_budget = false;
    /* GPUs come first. */
    FOR_EACH_MEMORY (memory, broker) {
        memory->shares_budget = memory_is_gpu(memory)
                                    ? memory->device->is_integrated || memory->device->is_host_node
                                    : has_budget;
        has_budget |= memory->shares_budget;
    }
}

static uint64_t beside(const struct memory *memory, uint64_t (*taken)(const struct memory *)) {
    uint64_t budget = UINT64_MAX, others = 0;
    if (!memory->shares_budget)
        return budget;
    FOR_EACH_MEMORY (each, memory->broker) {
        if (each->device->is_integrated)
            budget = min_u64(budget, each->capacity);
        else if (each->device->kind == WIRE__KIND__KIND_HOST)
            budget = min_u64(budget, max_u64(each->device->total_bytes, each->capacity));
        others += each->shares_budget && each != memory ? taken(each) : 0;
    }
    return excess(budget, others);
}

static uint64_t allocated(const struct memory *memory) {
    return memory->reserved + memory->orphaned;
}

static uint64_t forecast(const struct memory *memory) {
    return memory->forecast.held + memory->forecast.withheld;
}

uint64_t budget_beside_allocated(const struct memory *memory) {
    return beside(memory, allocated);
}

uint64_t budget_beside_committed(const struct memory *memory) {
    return beside(memory, memory_committed);
}

uint64_t budget_beside_forecast(const struct memory *memory) {
    return beside(memory, forecast);
}

uint64_t budget_allocated(const struct memory *memory) {
    uint64_t bytes = 0;
    FOR_EACH_MEMORY (each, memory->broker)
        if (each == memory || (each->shares_budget && memory->device->is_integrated))
            bytes += allocated(each);
    return bytes;
}
