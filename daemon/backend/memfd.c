/* Host memory: a sealed memfd per segment. Pages are taken when first touched. */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/backend/backend.h"
#include "daemon/backend/descriptors.h"

int memfd_create_sized(const char *name, uint64_t size, bool is_final) {
    const int descriptor = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (descriptor < 0)
        return -errno;
    /* Unsealed, one holder could shrink it and so crash the next with SIGBUS. */
    if (ftruncate(descriptor, (off_t)size) < 0 ||
        fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | (is_final ? F_SEAL_SEAL : 0)) <
            0) {
        const int r = -errno;
        close(descriptor);
        return r;
    }
    return descriptor;
}

int memfd_seal_contents(int descriptor) {
    const int seals = fcntl(descriptor, F_GET_SEALS);
    if (seals >= 0 && seals & F_SEAL_FUTURE_WRITE)
        return 0;
    return fcntl(descriptor, F_ADD_SEALS, F_SEAL_FUTURE_WRITE | F_SEAL_SEAL) < 0 ? -errno : 0;
}

static void allocate(struct work_item *work) {
    const bool is_buffer = work->resource->is_for_buffer;
    const char *name = is_buffer ? "gpucache-buffer" : "gpucache-segment";
    const int r = descriptors_are_left(FOR_MEMORY)
                      ? memfd_create_sized(name, work->size, !is_buffer)
                      : -EMFILE;
    if (r >= 0) {
        work->resource->descriptor = r;
        return;
    }
    work->result = -ENOMEM;
    work->reason =
        r == -EMFILE || r == -ENFILE ? NO_DESCRIPTORS : "the kernel could not make a memfd";
}

static void run(const struct device *device, struct work_item *work) {
    (void)device;
    if (work->kind == WORK_ALLOCATE)
        allocate(work);
    else if (work->kind == WORK_FREE)
        close(work->resource->descriptor);
}

/* Pinned memory differs only in what clients do with it, and in having its own capacity. */
void memfd_find_device(struct device *device, bool is_pinned) {
    *device = is_pinned ? (struct device){.kind = WIRE__KIND__KIND_PINNED, .name = "pinned"}
                        : (struct device){.kind = WIRE__KIND__KIND_HOST, .name = "host"};
    device->run = run;
    device->transports = WIRE__TRANSPORT__TRANSPORT_MEMFD | WIRE__TRANSPORT__TRANSPORT_LOCAL;
    device->transport_note = "";
    device->total_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
}
