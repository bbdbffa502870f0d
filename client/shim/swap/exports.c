/* Issuing tickets, and honouring them on a thread that starts with the first. */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "client/shim/hooks.h"
#include "client/shim/swap/calls.h"
#include "client/shim/swap/heap.h"
#include "client/shim/swap/hooks.h"
#include "client/shim/swap/ticket.h"
#include "common/clock.h"

enum { PATIENCE_S = 5, RETRY_US = 10000 };

/* Set once, under served_lock(). */
static struct ticket blank;
static int listener = -1;

static bool has_secret(const struct ticket *ticket) {
    return listener >= 0 && ticket->door == blank.door &&
           ((ticket->secret[0] ^ blank.secret[0]) | (ticket->secret[1] ^ blank.secret[1])) == 0;
}

bool ticket_is_own(const struct ticket *ticket) {
    served_lock();
    const bool is_own = has_secret(ticket);
    served_unlock();
    return is_own;
}

/* Returns its descriptor, or -1 if the block has no such piece or has been freed. */
static int export_piece(const struct ticket *ticket, size_t index, struct ticket_piece *piece) {
    int descriptor = -1;
    served_lock();
    const struct served *block = has_secret(ticket) ? served_at(ticket->address) : NULL;
    const struct extent *extent = block ? &block->chunk->extent : NULL;
    if (block && block->is_exported && block->is_live && block->serial == ticket->serial &&
        index < extent->count) {
        const struct piece_slot *slot = &extent->slots[index];
        *piece = (struct ticket_piece){slot->offset, slot->size, extent->size,
                                       block->span.start - extent->base, block->span.size};
        if (driver.export_handle(&descriptor, library->swap->handle(slot->piece),
                                 CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0) != CUDA_SUCCESS)
            descriptor = -1;
    }
    served_unlock();
    return descriptor;
}

static void honour(int peer) {
    struct ticket ticket;
    struct ticket_piece piece;
    struct ucred who;
    ticket_set_timeouts(peer, PATIENCE_S);
    bool goes_on = getsockopt(peer, SOL_SOCKET, SO_PEERCRED, &who, &(socklen_t){sizeof who}) == 0 &&
                   (who.uid == geteuid() || who.uid == 0) &&
                   recv(peer, &ticket, sizeof ticket, 0) == sizeof ticket;
    int descriptor;
    for (size_t i = 0; goes_on && (descriptor = export_piece(&ticket, i, &piece)) >= 0; i++) {
        goes_on = ticket_send_piece(peer, &piece, descriptor);
        close(descriptor);
    }
}

static void *run(void *socket) {
    captures_relax();
    for (;;) {
        const int peer = accept4((int)(intptr_t)socket, NULL, NULL, SOCK_CLOEXEC);
        if (peer >= 0) {
            honour(peer);
            close(peer);
        } else if (errno == EBADF || errno == ENOTSOCK || errno == EINVAL) {
            return NULL; /* the program has closed it */
        } else {
            sleep_us(RETRY_US);
        }
    }
}

/* It takes none of the program's signals. */
static bool start_thread(int socket) {
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const bool has_started = pthread_create(&thread, NULL, run, (void *)(intptr_t)socket) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (has_started) {
        pthread_setname_np(thread, "gpucache-ipc");
        pthread_detach(thread);
    }
    return has_started;
}

/* A child that kept it open would leave importers waiting after the exporter's end. */
static void close_in_child(void) {
    close(listener);
    listener = -1;
}

static bool open_door(void) {
    uint64_t drawn[3];
    struct sockaddr_un address;
    if (getrandom(drawn, sizeof drawn, 0) != sizeof drawn)
        return false;
    blank = (struct ticket){TICKET_MAGIC, drawn[0], .secret = {drawn[1], drawn[2]}};
    const socklen_t length = ticket_address(blank.door, &address);
    const int opened = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (opened >= 0 && bind(opened, (const struct sockaddr *)&address, length) == 0 &&
        listen(opened, SOMAXCONN) == 0 && start_thread(opened)) {
        listener = opened;
        pthread_atfork(NULL, NULL, close_in_child);
    } else if (opened >= 0) {
        close(opened);
    }
    return listener >= 0;
}

static CUresult issue(struct served *block, CUipcMemHandle *handle) {
    if (!handle || !block->is_live || block->heap->pool)
        return CUDA_ERROR_INVALID_VALUE;
    if (listener < 0 && !open_door())
        return CUDA_ERROR_OPERATING_SYSTEM;
    block->is_exported = true;
    library->swap->pin_range(block->span.start, block->span.size,
                             "it is exported to another process");
    struct ticket ticket = blank;
    ticket.address = block->span.start;
    ticket.serial = block->serial;
    memcpy(handle, &ticket, sizeof ticket);
    return CUDA_SUCCESS;
}

CUresult swap_ipc_export(const struct call *call, CUipcMemHandle *handle, CUdeviceptr address) {
    served_lock();
    struct served *block = served_at(address);
    const CUresult result = block ? issue(block, handle) : CUDA_SUCCESS;
    served_unlock();
    return block ? result : on_ipc_export(call, handle, address);
}
