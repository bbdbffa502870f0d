/* The forwarder for NVML. It has only the memory queries; the loader finds every other name in the
 * real library, on which it depends. It makes no CUDA call, so a program may still fork. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

#include "client/shim/library.h"
#include "client/shim/real.h"
#include "client/shim/room.h"
#include "common/shim.h"

#pragma GCC visibility push(default)
#include "common/nvml.h"
#pragma GCC visibility pop

void *gpucache_real_library(void) {
    static void *_Atomic nvml;
    if (!nvml)
        nvml = dlopen(SHIM_NVML_ALIAS, RTLD_LAZY | RTLD_NOLOAD);
    return nvml;
}

static bool find(const char *name, void *function) {
    void *nvml = gpucache_real_library(), *address = nvml ? dlsym(nvml, name) : NULL;
    memcpy(function, (const void *)&address, sizeof address);
    return address;
}

#define CALL_REAL(name, ...)                                                                       \
    __extension__({                                                                                \
        __typeof__(name) *real;                                                                    \
        find(#name, (void *)&real) ? real(__VA_ARGS__) : NVML_ERROR_LIBRARY_NOT_FOUND;             \
    })

/* `reserved` is the part of the total that the driver keeps for itself. Under a limit the program
 * is shown none. Returns false if there is no daemon to ask. */
static bool limit(nvml_device device, struct nvml_memory_v2 *memory) {
    const struct shim_interface *library = library_load();
    char uuid[NVML_TEXT_BYTES];
    struct shim_room room;
    if (!library || CALL_REAL(nvmlDeviceGetUUID, device, uuid, sizeof uuid) != NVML_SUCCESS ||
        !library->room(uuid, shim_mode() == SHIM_SWAP, &room))
        return false;
    const uint64_t usable = excess(memory->total, memory->reserved);
    const struct sizes sizes = sizes_within((struct sizes){usable, memory->free}, &room);
    if (sizes.total < usable) {
        memory->total = sizes.total;
        memory->reserved = 0;
    }
    memory->free = sizes.unused;
    memory->used = sizes.total - sizes.unused;
    return true;
}

int nvmlDeviceGetMemoryInfo_v2(nvml_device device, struct nvml_memory_v2 *memory) {
    const int result = CALL_REAL(nvmlDeviceGetMemoryInfo_v2, device, memory);
    if (result == NVML_SUCCESS && memory->version == NVML_MEMORY_V2)
        limit(device, memory);
    return result;
}

int nvmlDeviceGetMemoryInfo(nvml_device device, struct nvml_memory *memory) {
    const int result = CALL_REAL(nvmlDeviceGetMemoryInfo, device, memory);
    if (result != NVML_SUCCESS)
        return result;
    struct nvml_memory_v2 full = {.version = NVML_MEMORY_V2};
    if (CALL_REAL(nvmlDeviceGetMemoryInfo_v2, device, &full) != NVML_SUCCESS)
        full = (struct nvml_memory_v2){.total = memory->total, .free = memory->free};
    if (limit(device, &full))
        *memory = (struct nvml_memory){full.total, full.free, full.total - full.free};
    return NVML_SUCCESS;
}
