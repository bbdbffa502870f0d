#include "tests/simulation/space.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "tests/simulation/world.h"

#define FIRST_ADDRESS ((uintptr_t)1 << 45)
enum { FIRST_DESCRIPTOR = 3 };

struct reservation {
    struct list link;
    uintptr_t address;
    uint64_t size;
};

/* ---- Addresses ---- */

uintptr_t space_reserve(struct space *space, uint64_t size) {
    uintptr_t address = FIRST_ADDRESS;
    struct list *before = &space->reservations;
    LIST_FOR_EACH (struct reservation, other, &space->reservations, link) {
        if (address + size <= other->address) {
            before = &other->link;
            break;
        }
        address = align_up(other->address + other->size, SEGMENT_UNIT);
    }
    struct reservation *reservation = world_new(sizeof *reservation);
    *reservation = (struct reservation){.address = address, .size = size};
    list_append(before, &reservation->link);
    return address;
}

static struct reservation *reservation_of(struct space *space, uintptr_t address, uint64_t size) {
    LIST_FOR_EACH (struct reservation, reservation, &space->reservations, link)
        if (address >= reservation->address &&
            address + size <= reservation->address + reservation->size)
            return reservation;
    world_fail("the addresses are not reserved", __FILE__, __LINE__);
}

static bool lies_across(const struct view *view, uintptr_t address, uint64_t size) {
    return view->address < address + size && address < view->address + view->chunk->size;
}

static void expect_vacant(const struct space *space, uintptr_t address, uint64_t size) {
    LIST_FOR_EACH (struct view, view, &space->views, link)
        EXPECT(!lies_across(view, address, size));
}

void space_unreserve(struct space *space, uintptr_t address, uint64_t size) {
    struct reservation *reservation = reservation_of(space, address, size);
    EXPECT(reservation->size == size);
    expect_vacant(space, address, size);
    list_remove(&reservation->link);
    free(reservation);
}

void space_map(struct space *space, uintptr_t address, struct chunk *chunk, enum view_kind kind) {
    reservation_of(space, address, chunk->size);
    expect_vacant(space, address, chunk->size);
    struct view *view = world_new(sizeof *view);
    *view = (struct view){.address = address, .chunk = chunk, .kind = kind, .openings = 1};
    chunk->references++;
    list_append(&space->views, &view->link);
}

static void drop_view(struct view *view) {
    chunk_drop(view->chunk);
    list_remove(&view->link);
    free(view);
}

unsigned space_unmap(struct space *space, uintptr_t address, uint64_t size) {
    unsigned count = 0;
    LIST_FOR_EACH (struct view, view, &space->views, link) {
        if (!lies_across(view, address, size))
            continue;
        EXPECT(view->address >= address && view->address + view->chunk->size <= address + size);
        uses_expect_none(view);
        drop_view(view);
        count++;
    }
    return count;
}

void space_drop_views(struct space *space, enum view_kind kind) {
    LIST_FOR_EACH (struct view, view, &space->views, link) {
        if (view->kind != kind)
            continue;
        const struct range_of_bytes bytes = {view->address, view->chunk->size};
        drop_view(view);
        space_unreserve(space, bytes.address, bytes.size);
    }
}

struct view *space_view_at(const struct space *space, uintptr_t address) {
    LIST_FOR_EACH (struct view, view, &space->views, link)
        if (lies_across(view, address, 1))
            return view;
    return NULL;
}

void space_make_real(uintptr_t address, uint64_t size) {
    static struct range_of_bytes real;
    if (real.size)
        munmap((void *)real.address, real.size);
    real = (struct range_of_bytes){address, size};
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    EXPECT(mmap((void *)address, size, PROT_WRITE, flags, -1, 0) == (void *)address);
    madvise((void *)address, size, MADV_HUGEPAGE);
}

struct page *space_map_page(struct space *space, int real_descriptor) {
    const int flags = real_descriptor < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    space->page = mmap(space->page, sizeof *space->page, PROT_READ | PROT_WRITE,
                       flags | (space->page ? MAP_FIXED : 0), real_descriptor, 0);
    EXPECT(space->page != MAP_FAILED);
    return space->page;
}

/* ---- Descriptors ---- */

int space_open(struct space *space, struct file file) {
    int descriptor = FIRST_DESCRIPTOR;
    while (space->files[descriptor].kind != FILE_CLOSED)
        EXPECT(++descriptor < FILES_MAX);
    space->files[descriptor] = file;
    if (file.chunk)
        file.chunk->references++;
    return descriptor;
}

struct file *space_file(struct space *space, int descriptor) {
    EXPECT(descriptor >= 0 && descriptor < FILES_MAX);
    EXPECT(space->files[descriptor].kind != FILE_CLOSED);
    return &space->files[descriptor];
}

void space_close(struct space *space, int descriptor) {
    chunk_drop(space_file(space, descriptor)->chunk);
    space->files[descriptor] = (struct file){0};
}

/* ---- Its life ---- */

void space_init(struct space *space) {
    *space = (struct space){0};
    list_init(&space->reservations);
    list_init(&space->views);
}

void space_clear(struct space *space) {
    LIST_FOR_EACH (struct view, view, &space->views, link)
        drop_view(view);
    LIST_FOR_EACH (struct reservation, reservation, &space->reservations, link)
        free(reservation);
    for (unsigned i = 0; i < FILES_MAX; i++)
        chunk_drop(space->files[i].chunk);
    if (space->page)
        munmap(space->page, sizeof *space->page);
    space_init(space);
}
