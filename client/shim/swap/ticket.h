/* cuIpcGetMemHandle knows only cuMemAlloc's memory. So the handle of a served block is a ticket,
 * for which the exporter hands over descriptors of the block's pieces, on a socket of its own. */
#pragma once

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/un.h>

#define TICKET_MAGIC 0x3170617773637067ULL

struct ticket {
    uint64_t magic;
    uint64_t door;      /* names the socket, which anybody can see */
    uint64_t secret[2]; /* which only those know who were given a handle */
    uint64_t address, serial;
    uint64_t unused[2];
};
_Static_assert(sizeof(struct ticket) == sizeof(CUipcMemHandle), "it stands for one");

/* The answer is one of these for each piece, with its descriptor. */
struct ticket_piece {
    uint64_t offset, size; /* within the extent */
    uint64_t extent_size;
    uint64_t block_offset, block_size; /* within it too */
};

socklen_t ticket_address(uint64_t door, struct sockaddr_un *address);
/* A peer that is stopped holds nobody up for long. */
void ticket_set_timeouts(int socket, int seconds);
bool ticket_send_piece(int socket, const struct ticket_piece *piece, int descriptor);
/* Returns the descriptor, or -1. */
int ticket_receive_piece(int socket, struct ticket_piece *piece);
/* Whether this process has issued it. */
bool ticket_is_own(const struct ticket *ticket);
