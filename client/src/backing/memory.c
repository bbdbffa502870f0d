#include "client/src/backing/memory.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "client/src/gpu/failure.h"
#include "client/src/stream/gate.h"
#include "client/src/stream/registry.h"

uint64_t memory_driver_free(const struct memory *memory) {
    if (memory->device < 0)
        return (uint64_t)sysconf(_SC_AVPHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    struct gpu_scope scope;
    gpu_enter(&scope, gpu_need_context(memory->device));
    const uint64_t bytes = gpu_free_bytes();
    gpu_leave(&scope);
    return bytes;
}

int memory_synchronize(const struct memory *memory, struct error *error) {
    if (memory->kind == MEMORY_HOST)
        return 0;
    if (!gate_enter(GATE_SYNCHRONIZE))
        return error_set(error, -EBUSY,
                         "the device cannot be synchronized during a graph capture; name a stream, "
                         "or wait until it ends");
    const int status = streams_synchronize();
    gate_leave();
    return status ? cuda_failure(error, "the device cannot be synchronized", status) : 0;
}

Wire__Kind memory_wire_kind(const struct memory *memory) {
    static const Wire__Kind kinds[] = {[MEMORY_HOST] = WIRE__KIND__KIND_HOST,
                                       [MEMORY_PINNED] = WIRE__KIND__KIND_PINNED,
                                       [MEMORY_CUDA] = WIRE__KIND__KIND_CUDA,
                                       [MEMORY_MANAGED] = WIRE__KIND__KIND_UNKNOWN};
    return kinds[memory->kind];
}

/* By UUID: our ordinals follow our own CUDA_VISIBLE_DEVICES, not the daemon's. */
bool memory_is(const struct memory *memory, Wire__Kind kind, const uint8_t *uuid) {
    return kind != WIRE__KIND__KIND_UNKNOWN && kind == memory_wire_kind(memory) &&
           (memory->device < 0 || memcmp(uuid, memory->gpu.uuid, WIRE_UUID_BYTES) == 0);
}
