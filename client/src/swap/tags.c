/* What may happen to a piece's contents, and whether it may move at all. */
#include "client/src/swap/mover.h"
#include "client/src/swap/table.h"

static void set_tag(struct piece *piece, enum piece_tag tag) {
    piece->copy_is_constant &= tag == PIECE_CONSTANT;
    piece->tag = tag;
    if ((tag == PIECE_DISCARDABLE || piece_stays(piece)) && piece->contents == ON_DEVICE &&
        mover_drain(piece->memory->device) == 0)
        piece_drop_copy(piece);
}

void piece_tag(struct piece *piece, enum piece_tag tag) {
    engine_lock();
    set_tag(piece, tag);
    engine_note_change();
    engine_unlock();
}

/* The most that any one of its mappings has in the range. */
static uint64_t bytes_in(const struct piece *piece, const void *address, uint64_t size) {
    uint64_t most = 0;
    LIST_FOR_EACH (struct view, view, &piece->views, link)
        most = max_u64(
            most, excess(min_u64((uintptr_t)view->address + view->size, (uintptr_t)address + size),
                         max_u64((uintptr_t)view->address, (uintptr_t)address)));
    return most;
}

void swap_set_tag(struct swap_set *set, const void *address, enum piece_tag tag) {
    engine_lock();
    LIST_FOR_EACH (struct piece, piece, &engine.pieces, link)
        if (piece->set == set && piece->tag != tag && bytes_in(piece, address, 1) > 0)
            set_tag(piece, tag);
    engine_unlock();
}

void swap_tag_range(const void *address, uint64_t size, enum piece_tag tag) {
    engine_lock();
    LIST_FOR_EACH (struct piece, piece, &engine.pieces, link) {
        const uint64_t bytes = bytes_in(piece, address, size);
        piece->copy_is_constant &= bytes == 0;
        if (bytes == piece->size)
            set_tag(piece, tag);
    }
    engine_note_change();
    engine_unlock();
}

static bool pin(struct piece *piece, const char *reason) {
    if (piece->set->is_quiet)
        return false;
    if (!piece->pinned_for) {
        piece->pinned_for = reason;
        set_tag(piece, piece->tag);
        engine_note_change();
    }
    return true;
}

bool piece_pin(struct piece *piece, const char *reason) {
    engine_lock();
    const bool is_pinned = pin(piece, reason);
    engine_unlock();
    return is_pinned;
}

bool swap_pin_range(const void *address, uint64_t size, const char *reason) {
    bool are_pinned = true;
    engine_lock();
    LIST_FOR_EACH (struct piece, piece, &engine.pieces, link)
        are_pinned &= bytes_in(piece, address, size) == 0 || pin(piece, reason);
    engine_unlock();
    return are_pinned;
}
