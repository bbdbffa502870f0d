#include "client/shim/context.h"

#include <stdlib.h>

#include "client/shim/books.h"
#include "client/shim/start.h"

struct known {
    struct list link;
    struct context context;
};

static struct list known = LIST_INIT(known);

/* With the books' lock held: the one with the lowest id from `id` on, or NULL. */
static struct known *find_from(unsigned long long id) {
    struct known *first = NULL;
    LIST_FOR_EACH (struct known, each, &known, link)
        if (each->context.id >= id && (!first || each->context.id < first->context.id))
            first = each;
    return first;
}

bool context_from(unsigned long long id, struct context *context) {
    books_lock();
    const struct known *found = find_from(id);
    if (found)
        *context = found->context;
    books_unlock();
    return found;
}

static bool describe(struct context *context) {
    if ((!context->handle && cuda.context_current(&context->handle) != CUDA_SUCCESS) ||
        cuda.context_push(context->handle) != CUDA_SUCCESS)
        return false;
    const CUresult result = cuda.context_device(&context->device);
    cuda.context_pop(&(CUcontext){NULL});
    return result == CUDA_SUCCESS && device_exists(context->device);
}

bool context_find(CUcontext handle, struct context *context) {
    unsigned long long id;
    if (cuda.context_id(handle, &id) != CUDA_SUCCESS)
        return false;
    if (context_from(id, context) && context->id == id)
        return true;
    *context = (struct context){.handle = handle, .id = id};
    if (!describe(context))
        return false;
    books_lock();
    const struct known *first = find_from(id);
    struct known *added = first && first->context.id == id ? NULL : malloc(sizeof *added);
    if (added) {
        added->context = *context;
        list_append(&known, &added->link);
    }
    books_unlock();
    return true;
}

/* Any other failure says nothing of the context. */
bool context_has_ended(const struct context *context) {
    unsigned long long id;
    const CUresult result = cuda.context_id(context->handle, &id);
    return result == CUDA_SUCCESS
               ? id != context->id
               : result == CUDA_ERROR_CONTEXT_IS_DESTROYED || result == CUDA_ERROR_INVALID_CONTEXT;
}

bool contexts_take_ended(struct context *context) {
    for (unsigned long long id = 0; context_from(id, context); id = context->id + 1) {
        if (!context_has_ended(context))
            continue;
        books_lock();
        struct known *found = find_from(context->id);
        if (found && found->context.id == context->id) {
            list_remove(&found->link);
            free(found);
        }
        books_unlock();
        return true;
    }
    return false;
}

bool context_on(int device, struct context *context) {
    for (unsigned long long id = 0; context_from(id, context); id = context->id + 1)
        if (context->device == device && !context_has_ended(context))
            return true;
    return false;
}
