#include "client/src/swap/views.h"

int view_open(const struct piece *piece, struct view *view) {
    int status = view->is_mapped ? 0 : gpu_handle_map(view->address, view->size, piece->handle);
    view->is_mapped = status == 0;
    if (status == 0 && !view->has_access)
        status = gpu_set_access(view->address, view->size, view->access.readers, view->access);
    view->has_access = status == 0;
    return status;
}

int view_close(struct view *view) {
    const int status = view->is_mapped ? gpu_unmap_page(view->address, view->size) : 0;
    if (status == 0)
        view->is_mapped = view->has_access = false;
    return status;
}

int views_open(const struct piece *piece) {
    int status = 0;
    LIST_FOR_EACH (struct view, view, &piece->views, link)
        status = status ? status : view_open(piece, view);
    return status;
}

int views_close_scratch(struct piece *piece) {
    const int status = view_close(&piece->scratch);
    if (status == 0 && piece->scratch.address) {
        gpu_free_addresses(piece->scratch.address, piece->size);
        piece->scratch.address = NULL;
    }
    return status;
}

int views_close(struct piece *piece) {
    int status = views_close_scratch(piece);
    LIST_FOR_EACH (struct view, view, &piece->views, link)
        status = status ? status : view_close(view);
    return status;
}

int views_reach(struct piece *piece, bool writes, char **address) {
    const int device = piece->memory->device;
    const uint64_t own = (uint64_t)1 << device;
    LIST_FOR_EACH (struct view, view, &piece->views, link) {
        if (view->size == piece->size &&
            (writes ? view->access.writers : view->access.readers) & own) {
            *address = view->address;
            return view_open(piece, view);
        }
    }
    void *reserved = piece->scratch.address;
    const int status = reserved ? 0 : gpu_reserve(&reserved, piece->size, device);
    if (status != 0)
        return status;
    piece->scratch.address = *address = reserved;
    piece->scratch.size = piece->size;
    piece->scratch.access = (struct gpu_access){own, own};
    return view_open(piece, &piece->scratch);
}
