/* cuMemGetInfo and cuDeviceTotalMem. */
#include "client/shim/books.h"
#include "client/shim/hooks.h"
#include "client/shim/room.h"
#include "client/shim/start.h"
#include "common/text.h"

/* While there is no daemon, a job's limit is what the last one said. */
static struct sizes limit(int device, struct sizes real) {
    static _Atomic uint64_t last_totals[DEVICES_MAX];
    CUuuid uuid;
    struct shim_room room;
    if (!device_exists(device) || cuda.uuid(&uuid, device) != CUDA_SUCCESS)
        return real;
    if (library->room(uuid_format((const uint8_t *)uuid.bytes).text, shim_mode() == SHIM_SWAP,
                      &room))
        last_totals[device] = room.total;
    else if ((room.total = last_totals[device]))
        room = (struct shim_room){.available = excess(room.total, books_live(device)),
                                  .total = room.total};
    else
        return real;
    return sizes_within(real, &room);
}

CUresult on_memory_info(const struct call *call, size_t *unused, size_t *total) {
    const CUresult result = call_driver(call);
    CUdevice device;
    if (result != CUDA_SUCCESS || cuda.context_device(&device) != CUDA_SUCCESS)
        return result;
    const struct sizes sizes =
        limit(device, (struct sizes){total ? *total : BYTES_MAX, unused ? *unused : 0});
    if (total)
        *total = sizes.total;
    if (unused)
        *unused = sizes.unused;
    return CUDA_SUCCESS;
}

CUresult on_total_memory(const struct call *call, size_t *total, CUdevice device) {
    const CUresult result = call_driver(call);
    if (result == CUDA_SUCCESS && total)
        *total = limit(device, (struct sizes){.total = *total}).total;
    return result;
}
