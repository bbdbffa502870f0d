#include "client/src/backing/backing.h"

const struct backing *backing_of(const struct mapping *mapping) {
    if (mapping->backing)
        return mapping->backing;
    if (mapping->custom)
        return &backing_custom;
    if (mapping->memory->device < 0)
        return &backing_host;
    return mapping->transport == WIRE__TRANSPORT__TRANSPORT_IPC   ? &backing_ipc
           : mapping->transport == WIRE__TRANSPORT__TRANSPORT_VMM ? &backing_vmm
                                                                  : &backing_device;
}
