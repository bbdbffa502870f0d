#include "client/shim/swap/imports.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/shim/swap/calls.h"
#include "client/shim/swap/drain.h"
#include "client/shim/swap/hooks.h"
#include "client/shim/swap/pieces.h"
#include "client/shim/swap/ticket.h"
#include "common/clock.h"

enum { PATIENCE_S = 60 };

/* Each context that opens a ticket has a mapping of its own. */
struct import {
    struct span span; /* the block's */
    struct list link;
    struct ticket ticket;
    struct context context;
    unsigned opens;
    struct span extent;
    struct span *mapped;
    size_t count;
};

/* Under served_lock(). */
static struct list imports = LIST_INIT(imports);
static struct spans by_address;

bool import_describe(CUdeviceptr address, struct span *span, CUcontext *context) {
    const struct import *import = spans_find(&by_address, address, 1);
    if (import) {
        *span = import->span;
        *context = import->context.handle;
    }
    return import;
}

static void destroy(struct import *import) {
    for (size_t i = 0; i < import->count; i++)
        driver.unmap(import->mapped[i].start, import->mapped[i].size);
    if (import->extent.start)
        driver.free_addresses(import->extent.start, import->extent.size);
    free(import->mapped);
    free(import);
}

static void forget(struct import *import) {
    spans_remove(&by_address, &import->span);
    list_remove(&import->link);
}

void imports_end_with(const struct context *context) {
    SPARE_CAPTURES;
    served_lock();
    LIST_FOR_EACH (struct import, import, &imports, link) {
        if (import->context.id == context->id) {
            forget(import);
            destroy(import);
        }
    }
    served_unlock();
}

/* ---- Opening ---- */

static CUresult map_piece(struct import *import, const struct ticket_piece *piece, int descriptor) {
    struct span *mapped = reallocarray(import->mapped, import->count + 1, sizeof *mapped);
    if (!mapped)
        return CUDA_ERROR_OUT_OF_MEMORY;
    import->mapped = mapped;
    CUdeviceptr base = import->extent.start;
    CUresult result = base ? CUDA_SUCCESS : driver.reserve(&base, piece->extent_size, 0, 0, 0);
    if (result != CUDA_SUCCESS)
        return result;
    import->extent = (struct span){base, piece->extent_size};
    import->span = (struct span){base + piece->block_offset, piece->block_size};
    vmm_handle handle;
    if ((result = driver.import_handle(&handle, (void *)(intptr_t)descriptor,
                                       CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)) != CUDA_SUCCESS)
        return result;
    if ((result = driver.map(base + piece->offset, piece->size, 0, handle, 0)) == CUDA_SUCCESS)
        mapped[import->count++] = (struct span){base + piece->offset, piece->size};
    driver.release(handle);
    return result;
}

static CUresult receive_pieces(struct import *import, int door) {
    struct ticket_piece piece;
    CUresult result;
    do {
        const int descriptor = ticket_receive_piece(door, &piece);
        if (descriptor < 0)
            return CUDA_ERROR_INVALID_HANDLE;
        result = map_piece(import, &piece, descriptor);
        close(descriptor);
    } while (result == CUDA_SUCCESS && piece.offset + piece.size < piece.extent_size);
    return result;
}

static CUresult give_access(const struct import *import, int device) {
    const CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, device},
                                    CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return driver.set_access(import->extent.start, import->extent.size, &access, 1);
}

static CUresult redeem(struct import *import) {
    struct sockaddr_un address;
    const socklen_t length = ticket_address(import->ticket.door, &address);
    const int door = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (door < 0)
        return CUDA_ERROR_OPERATING_SYSTEM;
    ticket_set_timeouts(door, PATIENCE_S);
    const bool has_asked =
        TEMP_FAILURE_RETRY(connect(door, (const struct sockaddr *)&address, length)) == 0 &&
        TEMP_FAILURE_RETRY(send(door, &import->ticket, sizeof import->ticket, MSG_NOSIGNAL)) > 0;
    const CUresult result = has_asked ? receive_pieces(import, door) : CUDA_ERROR_INVALID_HANDLE;
    close(door);
    return result ? result : give_access(import, import->context.device);
}

/* With the lock held. Returns its address, or 0. */
static CUdeviceptr open_again(const struct ticket *ticket, const struct context *context) {
    LIST_FOR_EACH (struct import, import, &imports, link) {
        if (import->context.id == context->id &&
            memcmp(&import->ticket, ticket, sizeof *ticket) == 0) {
            import->opens++;
            return import->span.start;
        }
    }
    return 0;
}

static CUresult open_ticket(const struct ticket *ticket, const struct context *context,
                            CUdeviceptr *address) {
    served_lock();
    *address = open_again(ticket, context);
    served_unlock();
    struct import *import = *address ? NULL : malloc(sizeof *import);
    if (!import)
        return *address ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
    *import = (struct import){.ticket = *ticket, .context = *context, .opens = 1};
    const CUresult result = redeem(import);
    served_lock();
    if (result == CUDA_SUCCESS && !(*address = open_again(ticket, context)) &&
        spans_add(&by_address, &import->span)) {
        list_append(&imports, &import->link);
        *address = import->span.start;
    } else {
        destroy(import);
    }
    served_unlock();
    return result ? result : *address ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

/* The handle is passed by value, which each architecture does in its own way. */
static const void *handle_in(const struct call *call) {
#if defined(__x86_64__)
    return &call->words[6];
#else
    return (const void *)call->words[1];
#endif
}

CUresult swap_ipc_open(const struct call *call, CUdeviceptr *address) {
    struct ticket ticket;
    struct context context;
    memcpy(&ticket, handle_in(call), sizeof ticket);
    if (ticket.magic != TICKET_MAGIC || !address || !context_find(NULL, &context) ||
        !swap_serves(context.device))
        return call_driver(call);
    if (ticket_is_own(&ticket))
        return CUDA_ERROR_INVALID_CONTEXT;
    SPARE_CAPTURES;
    return open_ticket(&ticket, &context, address);
}

/* ---- Closing ---- */

/* In a capture nothing can tell when it is no longer used, so it stays until its context ends. */
CUresult swap_ipc_close(const struct call *call, CUdeviceptr address) {
    served_lock();
    const bool is_ours = spans_find(&by_address, address, 1);
    served_unlock();
    if (!is_ours)
        return call_driver(call);
    SPARE_CAPTURES;
    struct drain drain = {0};
    const bool is_drained = drain_begin(&drain, NULL) == CUDA_SUCCESS;
    CUresult result = drain_wait(&drain, TIME_NEVER);
    drain_drop(&drain);
    served_lock();
    struct import *import = spans_find(&by_address, address, 1);
    if (!import || import->span.start != address || import->opens == 0) {
        result = CUDA_ERROR_INVALID_VALUE;
    } else if (--import->opens == 0 && is_drained) {
        forget(import);
        destroy(import);
    }
    served_unlock();
    return result;
}
