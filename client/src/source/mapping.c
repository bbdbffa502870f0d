/* Opening and closing segments in this process, and what a forked child must know of them. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/src/buffer/table.h"
#include "client/src/fence/context.h"
#include "client/src/fence/gate.h"
#include "client/src/source/state.h"
#include "common/clock.h"
#include "common/log.h"

enum { CLOSE_RETRY_MS = 10, CLOSE_TRIES_MAX = 50 };

/* The segments of this process's ancestors. Only a fork handler changes the list. */
static struct list inherited = LIST_INIT(inherited);

void descriptor_close(int *descriptor) {
    if (*descriptor >= 0)
        close(*descriptor);
    *descriptor = -1;
}

int descriptor_cannot_be_mapped(uint64_t size, int cause, struct error *error) {
    return error_set(error, -ENOMEM, "a segment of %s cannot be mapped: %s", BYTES(size),
                     cause == EBADF
                         ? "this process has no file descriptor to spare; raise ulimit -n"
                         : strerror(cause));
}

int gpu_call_failed(const char *call, uint64_t size, int status, struct error *error) {
    return error_set(error, status == GPU_OUT_OF_MEMORY ? -ENOMEM : -EIO,
                     "%s of a segment of %s failed: %s", call, BYTES(size), gpu_error_text(status));
}

int descriptor_map_on_device(void **address, int descriptor, uint64_t size, int device,
                             struct error *error) {
    if (descriptor < 0)
        return descriptor_cannot_be_mapped(size, EBADF, error);
    struct gpu_scope scope;
    gpu_enter(&scope, device);
    const int status = gpu_map(address, descriptor, size, device);
    gpu_leave(&scope);
    return status ? gpu_call_failed("the vmm import", size, status, error) : 0;
}

struct mapping *mapping_new(struct memory *memory, uint64_t size) {
    struct mapping *mapping = malloc(sizeof *mapping);
    if (!mapping)
        return NULL;
    *mapping =
        (struct mapping){.memory = memory, .size = size, .is_counted = true, .descriptor = -1};
    list_init(&mapping->queue_link);
    list_append(&source.mappings, &mapping->link);
    return mapping;
}

void mapping_delete(struct mapping *mapping) {
    if (mapping_is_current(mapping))
        map_remove(&source.current, &mapping->entry);
    if (mapping->is_handback && --mapping->memory->handbacks == 0 && mapping->memory->reclaim.id)
        keeper_wake();
    if (mapping->custom)
        mapping->custom->segments--;
    mapping->memory->returns += mapping->state == MAPPING_CLOSING;
    descriptor_close(&mapping->descriptor);
    fence_set_clear(&mapping->fences);
    list_remove(&mapping->link);
    free(mapping);
}

void mapping_queue_outgoing(struct mapping *mapping) {
    mapping->memory->handbacks += !mapping->is_handback;
    mapping->is_handback = true;
    mapping->state = MAPPING_OUTGOING;
    list_move(&mapping->memory->outgoing, &mapping->queue_link);
}

void mapping_queue_closing(struct mapping *mapping) {
    mapping->state = MAPPING_CLOSING;
    list_move(&source.closing, &mapping->queue_link);
    source_wake(WAKE_CLOSER);
}

/* Each process registers its own mapping. */
static int pin(struct mapping *mapping, struct error *error) {
    struct gpu_scope scope;
    streams_note_device(mapping->device);
    gpu_enter(&scope, mapping->device);
    const int status = gpu_register(mapping->address, mapping->size);
    gpu_leave(&scope);
    if (status == 0)
        return 0;
    source_lock();
    munmap(mapping->address, mapping->size);
    mapping->address = NULL;
    source_unlock();
    return gpu_call_failed("cudaHostRegister", mapping->size, status, error);
}

void mapping_set_address(struct mapping *mapping, void *address) {
    source_lock();
    mapping->address = address;
    descriptor_close(&mapping->descriptor);
    source_unlock();
}

static int map_custom(struct mapping *mapping, struct error *error) {
    const struct gpucache_source *functions = &mapping->custom->functions;
    struct gpu_scope scope;
    if (mapping->device >= 0)
        gpu_enter(&scope, mapping->device);
    void *address = functions->allocate(mapping->size, functions->context);
    if (address && functions->zero)
        functions->zero(address, mapping->size, functions->context);
    if (mapping->device >= 0)
        gpu_leave(&scope);
    mapping_set_address(mapping, address);
    return address ? 0
                   : error_set(error, -ENOMEM, "its allocate function gave no segment of %s",
                               BYTES(mapping->size));
}

void *map_unforked(void *address, uint64_t size, int flags, int descriptor) {
    address = mmap(address, size, PROT_READ | PROT_WRITE, flags, descriptor, 0);
    if (address == MAP_FAILED)
        return NULL;
    madvise(address, size, MADV_DONTFORK);
    return address;
}

static int map_host(struct mapping *mapping, int flags, struct error *error) {
    source_lock();
    mapping->address = map_unforked(NULL, mapping->size, flags, mapping->descriptor);
    const int cause = errno;
    descriptor_close(&mapping->descriptor);
    source_unlock();
    if (mapping->address)
        return mapping->memory->kind == MEMORY_PINNED ? pin(mapping, error) : 0;
    return descriptor_cannot_be_mapped(mapping->size, cause, error);
}

static int map_device(struct mapping *mapping, const uint8_t *handle, struct error *error) {
    struct gpu_scope scope;
    void *address = NULL;
    gpu_enter(&scope, mapping->memory->device);
    const bool is_managed = mapping->memory->kind == MEMORY_MANAGED;
    const int status = handle       ? gpu_import(&address, handle)
                       : is_managed ? gpu_malloc_managed(&address, mapping->size)
                                    : gpu_malloc(&address, mapping->size);
    gpu_leave(&scope);
    if (status != 0)
        return gpu_call_failed(handle       ? "cudaIpcOpenMemHandle"
                               : is_managed ? "cudaMallocManaged"
                                            : "cudaMalloc",
                               mapping->size, status, error);
    mapping_set_address(mapping, address);
    return 0;
}

static int map_vmm(struct mapping *mapping, struct error *error) {
    void *address = NULL;
    const int r = descriptor_map_on_device(&address, mapping->descriptor, mapping->size,
                                           mapping->device, error);
    mapping_set_address(mapping, address);
    return r;
}

static int unmap(struct mapping *mapping) {
    if (mapping->range)
        return range_vacate(mapping);
    if (mapping->custom) {
        const struct gpucache_source *functions = &mapping->custom->functions;
        if (!mapping->custom->is_closed)
            functions->free(mapping->address, mapping->size, functions->context);
        return 0;
    }
    if (mapping->transport == WIRE__TRANSPORT__TRANSPORT_IPC) {
        const int status = mapping_close_on_peers(mapping);
        return status ? status : gpu_close_import(mapping->address);
    }
    if (mapping->transport == WIRE__TRANSPORT__TRANSPORT_VMM)
        return gpu_unmap(mapping->address, mapping->size);
    if (mapping->memory->device >= 0)
        return gpu_free(mapping->address);
    const int status =
        mapping->memory->kind == MEMORY_PINNED ? gpu_unregister(mapping->address) : 0;
    return status ? status : munmap(mapping->address, mapping->size);
}

/* Returns false if the daemon must not be told that it is closed. */
static bool close_segment(struct mapping *mapping) {
    if (!mapping->address)
        return true;
    if (mapping->memory->kind == MEMORY_HOST)
        return unmap(mapping) == 0;
    struct gpu_scope scope;
    gpu_enter(&scope, mapping->device);
    const bool is_closed =
        (!mapping->needs_synchronize || streams_synchronize(mapping->device) == 0) &&
        unmap(mapping) == 0;
    gpu_leave(&scope);
    return is_closed;
}

/* A spare one that another pool has left open has an address of its own, which it must leave. */
static int open_page(struct mapping *mapping, const struct page_order *page, struct error *error) {
    if (!close_segment(mapping)) {
        mapping_set_address(mapping, mapping->address);
        return error_set(error, -EIO, "a segment cannot be unmapped, to become a page");
    }
    return range_place(mapping, page->range, page->address, error);
}

int mapping_open(struct mapping *mapping, const Wire__Grant *grant, const struct page_order *page,
                 struct error *error) {
    if (page)
        return open_page(mapping, page, error);
    if (mapping->address)
        return 0;
    mapping->device = memory_stream_device(mapping->memory);
    switch (mapping->transport) {
    case WIRE__TRANSPORT__TRANSPORT_IPC:
        if (grant->handle.len != WIRE_HANDLE_BYTES)
            return error_set(error, -EIO, "the daemon's grant has no cudaIpc handle");
        memcpy(mapping->handle, grant->handle.data, WIRE_HANDLE_BYTES);
        return map_device(mapping, mapping->handle, error);
    case WIRE__TRANSPORT__TRANSPORT_VMM:
        return map_vmm(mapping, error);
    case WIRE__TRANSPORT__TRANSPORT_MEMFD:
        return map_host(mapping, MAP_SHARED, error);
    default:
        if (mapping->custom)
            return map_custom(mapping, error);
        return mapping->memory->device < 0 ? map_host(mapping, MAP_PRIVATE | MAP_ANONYMOUS, error)
                                           : map_device(mapping, NULL, error);
    }
}

static void finish_closing(struct mapping *mapping, bool is_closed) {
    Wire__Unmapped unmapped = WIRE__UNMAPPED__INIT;
    unmapped.instance = mapping->instance;
    unmapped.segment = mapping->id;
    /* With send_lock held, a new session either lists the segment and then hears this, or neither.
     */
    pthread_mutex_lock(&source.send_lock);
    source_lock();
    const uint64_t session = source.session;
    const bool must_tell =
        is_closed && mapping->is_counted && (!mapping->is_local || mapping->memory->index >= 0);
    if (is_closed) {
        mapping_delete(mapping);
    } else {
        mapping->memory->handbacks -= mapping->is_handback;
        mapping->is_handback = false;
        mapping->state = MAPPING_HELD; /* for good */
        keeper_wake();
    }
    source_unlock();
    if (must_tell)
        session_send_locked(session, &WIRE_MESSAGE(UNMAPPED, unmapped, 0, &unmapped));
    pthread_mutex_unlock(&source.send_lock);
}

void mapping_discard(struct mapping *mapping) {
    finish_closing(mapping, true);
}

bool close_may_be_retried(unsigned *failures, uint64_t size) {
    if (++*failures < CLOSE_TRIES_MAX)
        return true;
    log_warning("%s cannot be unmapped, and stays with this process until it ends", BYTES(size));
    return false;
}

bool mappings_close_queued(void) {
    struct list held_back = LIST_INIT(held_back);
    bool is_forbidden = false;
    pthread_mutex_lock(&source.close_lock);
    source_lock();
    for (struct mapping *mapping;
         !source.exiting && (mapping = LIST_POP(&source.closing, struct mapping, queue_link));) {
        const bool is_gated = mapping->memory->kind != MEMORY_HOST;
        source_unlock();
        is_forbidden = is_forbidden || (is_gated && !contexts_enter_gate());
        if (is_gated && is_forbidden) {
            source_lock();
            list_append(&held_back, &mapping->queue_link);
            continue;
        }
        const bool is_closed = close_segment(mapping);
        if (is_gated)
            gate_leave();
        if (!is_closed && close_may_be_retried(&mapping->failed_closes, mapping->size))
            list_append(&held_back, &mapping->queue_link);
        else
            finish_closing(mapping, is_closed);
        source_lock();
    }
    const bool is_done = list_is_empty(&held_back);
    LIST_FOR_EACH (struct mapping, mapping, &held_back, queue_link)
        mapping_queue_closing(mapping);
    source_unlock();
    pthread_mutex_unlock(&source.close_lock);
    return is_done;
}

/* Closing may wait for a kernel, which may wait for the very process that needs the memory. So it
 * has a thread to itself, and holds nothing that the others need. */
void *closer_run(void *unused) {
    (void)unused;
    gpu_never_restore_device();
    while (!source.exiting) {
        const bool has_closed_mappings = mappings_close_queued();
        if (!buffers_close_queued() || !has_closed_mappings)
            sleep_us(1000L * CLOSE_RETRY_MS);
        source_lock();
        while (list_is_empty(&source.closing) && list_is_empty(&source.closing_buffers))
            source_wait(&source.closer_wanted, TIME_NEVER);
        source_unlock();
    }
    park_thread();
}

/* ---- Addresses and forks ---- */

struct mapping *mapping_at(const struct list *mappings, const void *address) {
    LIST_FOR_EACH (struct mapping, mapping, mappings, link)
        if (mapping->address && (uintptr_t)address - (uintptr_t)mapping->address < mapping->size)
            return mapping;
    return NULL;
}

bool source_has_address(const void *address) {
    source_lock();
    const bool found = mapping_at(&source.mappings, address);
    source_unlock();
    return found;
}

bool source_inherited(const void *address) {
    return mapping_at(&inherited, address);
}

void source_before_fork(void) {
    source_lock();
}

void source_after_fork(bool is_child) {
    if (!is_child) {
        source_unlock();
        return;
    }
    LIST_FOR_EACH (struct mapping, mapping, &source.mappings, link) {
        descriptor_close(&mapping->descriptor);
        /* Keep the hole, or a block of the child's could get an inherited pointer's address. */
        if (mapping->address && mapping->memory->device < 0 && !mapping->custom)
            (void)mmap(mapping->address, mapping->size, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);
        list_move(&inherited, &mapping->link);
    }
    buffers_after_fork();
    dial_close(&source.dial);

    /* The pools that the child inherits still point to their memories. */
    const struct source parent = source;
    source_init();
    for (; source.memory_count < parent.memory_count; source.memory_count++) {
        struct memory *memory = source.memories[source.memory_count] =
            parent.memories[source.memory_count];
        struct memory fresh = {.kind = memory->kind,
                               .device = memory->device,
                               .gpu = memory->gpu,
                               .total_bytes = memory->total_bytes,
                               .index = -1,
                               .told_local = memory->told_local};
        memcpy(fresh.name, memory->name, sizeof fresh.name);
        *memory = fresh;
        list_init(&memory->outgoing);
    }
}
