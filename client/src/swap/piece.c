/* What a front does with pieces. */
#include <stdlib.h>

#include "client/src/source/closing.h"
#include "client/src/swap/claim.h"
#include "client/src/swap/mover.h"
#include "client/src/swap/views.h"

enum { INVALID_VALUE = 1, PIECES_PER_GPU = 8 };
#define PIECE_BYTES_MAX (256 * MIB)

uint64_t piece_size_for(uint64_t left, uint64_t total_bytes) {
    uint64_t size = SEGMENT_UNIT;
    while (size < PIECE_BYTES_MAX && 4 * size <= left && 2 * size * PIECES_PER_GPU <= total_bytes)
        size *= 2;
    return size;
}

/* ---- Making and freeing ---- */

static void add(struct swap_set *set, struct piece *piece, const struct allocation *allocation) {
    struct memory *memory = allocation->lease->memory;
    piece->set = set;
    piece->memory = memory;
    piece->size = allocation->lease->size;
    piece->properties = allocation->properties;
    piece->handle = allocation->handle;
    piece->lease = allocation->lease;
    list_init(&piece->views);
    engine_lock();
    piece->serial = ++engine.last_serial;
    list_append(&engine.pieces, &piece->link);
    engine.memories[memory->device] = memory;
    const bool is_first = !(set->devices >> memory->device & 1);
    set->devices |= (uint64_t)1 << memory->device;
    set->piece_count++;
    if (is_first)
        engine_report();
    engine_note_change();
    engine_unlock();
}

int piece_create(struct swap_set *set, struct piece_request *request, struct piece **created,
                 struct error *error) {
    struct piece *piece = calloc(1, sizeof *piece);
    if (!piece)
        return out_of_host_memory(error);
    struct allocation allocation = {
        .properties = request->properties ? *request->properties
                                          : gpu_usual_properties(request->memory->device)};
    const int r = allocation_obtain(
        &allocation, request->size,
        (struct lease_request){.memory = request->memory,
                               .mode = set->mode,
                               .deadline = request->deadline,
                               .only_if_spare = request->only_if_spare,
                               .waits_for_sleep = set->front->pause && !request->only_if_spare},
        error);
    request->status = allocation.status;
    if (r < 0) {
        free(piece);
        return r;
    }
    piece->owns_lease = true;
    add(set, *created = piece, &allocation);
    return 0;
}

int piece_create_leased(struct swap_set *set, struct mapping *lease, struct piece **created) {
    struct allocation allocation = {.properties = gpu_usual_properties(lease->memory->device),
                                    .lease = lease};
    struct piece *piece = calloc(1, sizeof *piece);
    struct gpu_scope scope;
    gpu_enter(&scope, lease->memory->device);
    const int status =
        piece ? gpu_handle_create(&allocation.handle, lease->size, &allocation.properties)
              : GPU_OUT_OF_MEMORY;
    gpu_leave(&scope);
    if (status == 0)
        add(set, *created = piece, &allocation);
    else
        free(piece);
    return status;
}

static void enter(const struct piece *piece, struct gpu_scope *scope) {
    engine_lock();
    gpu_enter(scope, piece->memory->device);
}

static int leave(const struct gpu_scope *scope, int status) {
    gpu_leave(scope);
    engine_unlock();
    return status;
}

static void forget(struct piece *piece) {
    LIST_FOR_EACH (struct view, view, &piece->views, link)
        free(view);
    piece_drop_copy(piece);
    if (piece->owns_lease)
        mapping_discard(piece->lease);
    list_remove(&piece->link);
    piece->set->piece_count--;
    set_free_if_done(piece->set);
    free(piece);
    engine_note_change();
}

int piece_free(struct piece *piece) {
    struct gpu_scope scope;
    enter(piece, &scope);
    int status = mover_drain(piece->memory->device);
    if (status == 0 && (status = views_close(piece)) == 0 && piece->handle)
        status = gpu_handle_release(piece->handle);
    if (status == 0)
        forget(piece);
    return leave(&scope, status);
}

void piece_abandon(struct piece *piece) {
    if (piece_free(piece) == 0)
        return;
    engine_lock();
    forget(piece);
    engine_unlock();
}

gpu_handle piece_handle(const struct piece *piece) {
    return piece->handle;
}

/* ---- Mappings ---- */

static struct view *view_at(const struct piece *piece, const void *address) {
    LIST_FOR_EACH (struct view, view, &piece->views, link)
        if (view->address == address)
            return view;
    return NULL;
}

int piece_map(struct piece *piece, void *address, uint64_t size) {
    struct view *view = calloc(1, sizeof *view);
    if (!view)
        return GPU_OUT_OF_MEMORY;
    *view = (struct view){.address = address, .size = size};
    struct gpu_scope scope;
    enter(piece, &scope);
    const int status = piece->handle ? view_open(piece, view) : 0;
    if (status == 0)
        list_append(&piece->views, &view->link);
    else
        free(view);
    return leave(&scope, status);
}

int piece_set_access(struct piece *piece, void *address, uint64_t devices,
                     struct gpu_access access) {
    struct gpu_scope scope;
    enter(piece, &scope);
    struct view *view = view_at(piece, address);
    int status = view ? mover_drain(piece->memory->device) : INVALID_VALUE;
    if (status == 0 && view->has_access)
        status = gpu_set_access(address, view->size, devices, access);
    if (status == 0)
        view->access = (struct gpu_access){
            (view->access.readers & ~devices) | ((access.readers | access.writers) & devices),
            (view->access.writers & ~devices) | (access.writers & devices)};
    return leave(&scope, status);
}

int piece_unmap(struct piece *piece, void *address) {
    struct gpu_scope scope;
    enter(piece, &scope);
    struct view *view = view_at(piece, address);
    int status = view ? mover_drain(piece->memory->device) : INVALID_VALUE;
    if (status == 0 && (status = view_close(view)) == 0) {
        list_remove(&view->link);
        free(view);
    }
    return leave(&scope, status);
}
