/* What a process has in the kernel and the driver, and loses at its death: its addresses and its
 * descriptors. Only the shared page is real memory. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/list.h"
#include "proto/page.h"

enum { FILES_MAX = 32 };

enum view_kind { VIEW_IMPORT, VIEW_OWN, VIEW_MAPPED, VIEW_HANDLE };

/* A chunk at an address. */
struct view {
    struct list link;
    uintptr_t address;
    struct chunk *chunk;
    enum view_kind kind;
    unsigned openings; /* an import has one for each device */
};

struct file {
    enum { FILE_CLOSED, FILE_SOCKET, FILE_NODE, FILE_PAGE, FILE_CHUNK } kind;
    struct chunk *chunk;
};

struct space {
    struct list reservations, views;
    struct page *page;
    struct file files[FILES_MAX];
};

void space_init(struct space *space);
void space_clear(struct space *space);

/* The lowest addresses that are free, so that old ones soon come back. */
uintptr_t space_reserve(struct space *space, uint64_t size);
void space_unreserve(struct space *space, uintptr_t address, uint64_t size);
void space_map(struct space *space, uintptr_t address, struct chunk *chunk, enum view_kind kind);
/* The whole views in the range, which nothing may be using. Returns how many. */
unsigned space_unmap(struct space *space, uintptr_t address, uint64_t size);
/* As when a context ends, whatever uses them. */
void space_drop_views(struct space *space, enum view_kind kind);
struct view *space_view_at(const struct space *space, uintptr_t address); /* or NULL */

/* The library is about to touch these bytes, and no others from now on. */
void space_make_real(uintptr_t address, uint64_t size);
/* Puts that file, or with -1 zeroes, where the process has its page. */
struct page *space_map_page(struct space *space, int real_descriptor);

int space_open(struct space *space, struct file file);
struct file *space_file(struct space *space, int descriptor);
void space_close(struct space *space, int descriptor);
