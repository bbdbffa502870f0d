#include "client/src/backing/descriptor.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/src/gpu/failure.h"
#include "client/src/gpu/gpu.h"
#include "common/bytes.h"

void descriptor_close(int *descriptor) {
    if (*descriptor >= 0)
        close(*descriptor);
    *descriptor = -1;
}

int descriptor_cannot_be_mapped(uint64_t size, int cause, struct error *error) {
    return error_set(error, -ENOMEM, "a segment of %s cannot be mapped: %s", BYTES(size),
                     cause == EBADF
                         ? "this process has no file descriptor to spare; raise ulimit -n"
                         : strerror(cause));
}

int descriptor_map_on_device(void **address, int descriptor, uint64_t size, int device,
                             struct error *error) {
    if (descriptor < 0)
        return descriptor_cannot_be_mapped(size, EBADF, error);
    struct gpu_scope scope;
    gpu_enter(&scope, gpu_need_context(device));
    const int status = gpu_map(address, descriptor, size, device);
    gpu_leave(&scope);
    return status ? gpu_call_failed("the vmm import", size, status, error) : 0;
}

void *map_unforked(void *address, uint64_t size, int flags, int descriptor) {
    address = mmap(address, size, PROT_READ | PROT_WRITE, flags, descriptor, 0);
    if (address == MAP_FAILED)
        return NULL;
    madvise(address, size, MADV_DONTFORK);
    return address;
}
