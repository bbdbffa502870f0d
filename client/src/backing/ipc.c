/* Device memory that comes by a cudaIpc handle. Unlike the process's own memory, an import is
 * mapped only for the device that opened it. So each other device in use opens it too. */
#include "client/src/backing/ipc.h"

#include <pthread.h>

#include "client/src/backing/backing.h"
#include "client/src/base/state.h"
#include "client/src/gpu/failure.h"
#include "common/log.h"

static bool is_import(const struct mapping *mapping) {
    return mapping->transport == WIRE__TRANSPORT__TRANSPORT_IPC && mapping->address &&
           !gpu_context_has_ended(mapping->context);
}

static bool open_on(const struct mapping *mapping, int peer) {
    struct gpu_scope scope;
    void *address = NULL;
    gpu_enter(&scope, mappings.peer_contexts[peer]);
    const bool is_open = gpu_import_on_peer(&address, mapping->handle, mapping->context) == 0;
    if (is_open && address != mapping->address)
        gpu_close_import(address);
    gpu_leave(&scope);
    return is_open && address == mapping->address;
}

static void open_on_each(struct mapping *mapping, uint64_t devices) {
    static bool has_warned;
    devices &= ~mapping->peers_tried & ~((uint64_t)1 << mapping->memory->device);
    mapping->peers_tried |= devices;
    for (; devices; devices &= devices - 1) {
        const int peer = __builtin_ctzll(devices);
        if (!gpu_context_is_alive(mappings.peer_contexts[peer]) ||
            !gpu_can_reach(peer, mapping->memory->device))
            continue;
        if (open_on(mapping, peer)) {
            mapping->peers |= (uint64_t)1 << peer;
        } else if (!has_warned) {
            has_warned = true;
            log_warning("kernels on cuda:%d cannot reach the blocks that %s has from the daemon; "
                        "if they must, set transport=local",
                        peer, mapping->memory->name);
        }
    }
}

void mapping_open_on_peers(struct mapping *mapping) {
    if (!is_import(mapping))
        return;
    pthread_mutex_lock(&mappings.peer_lock);
    open_on_each(mapping, mappings.peers_tried);
    pthread_mutex_unlock(&mappings.peer_lock);
}

/* With peer_lock held. What a device had open has gone with its context. */
static void follow_contexts(uint64_t devices) {
    for (; devices; devices &= devices - 1) {
        const int device = __builtin_ctzll(devices);
        const uint64_t others = ~((uint64_t)1 << device);
        if (!gpu_context_has_ended(mappings.peer_contexts[device]))
            continue;
        mappings.peer_contexts[device] = gpu_find_context(device);
        mappings.peers_tried &= others;
        state_lock();
        LIST_FOR_EACH (struct mapping, mapping, &mappings.all, link) {
            mapping->peers &= others;
            mapping->peers_tried &= others;
        }
        state_unlock();
    }
}

/* While peer_lock is held no import can be closed, so the walk keeps its place in the list. */
void mappings_open_on_peers(uint64_t devices) {
    pthread_mutex_lock(&mappings.peer_lock);
    follow_contexts(devices);
    const bool has_news = devices & ~mappings.peers_tried;
    mappings.peers_tried |= devices;
    state_lock();
    for (struct list *link = mappings.all.next; has_news && link != &mappings.all;
         link = link->next) {
        struct mapping *mapping = CONTAINER_OF(link, struct mapping, link);
        if (mapping->state != MAPPING_HELD || !is_import(mapping))
            continue;
        state_unlock();
        open_on_each(mapping, devices);
        state_lock();
    }
    state_unlock();
    pthread_mutex_unlock(&mappings.peer_lock);
}

/* The lock is not held across a close, which may wait for kernels. */
static int close_on_peers(struct mapping *mapping) {
    int status = 0;
    pthread_mutex_lock(&mappings.peer_lock);
    while (status == 0 && mapping->peers) {
        const int peer = __builtin_ctzll(mapping->peers);
        const gpu_context context = mappings.peer_contexts[peer];
        pthread_mutex_unlock(&mappings.peer_lock);
        struct gpu_scope scope;
        gpu_enter(&scope, context);
        status = gpu_close_import(mapping->address);
        gpu_leave(&scope);
        status = status == GPU_CONTEXT_ENDED ? 0 : status;
        pthread_mutex_lock(&mappings.peer_lock);
        mapping->peers &= ~((uint64_t)(status == 0) << peer);
    }
    pthread_mutex_unlock(&mappings.peer_lock); /* after which the walk passes this mapping by */
    return status;
}

static int map(struct mapping *mapping, struct error *error) {
    struct gpu_scope scope;
    void *address = NULL;
    pthread_mutex_lock(&mappings.peer_lock);
    mapping->peers_tried = 0; /* it may have been open in another context */
    pthread_mutex_unlock(&mappings.peer_lock);
    gpu_enter(&scope, mapping->context);
    const int status = gpu_import(&address, mapping->handle);
    gpu_leave(&scope);
    if (status != 0)
        return gpu_call_failed("cudaIpcOpenMemHandle", mapping->size, status, error);
    mapping_set_address(mapping, address);
    return 0;
}

static int unmap(struct mapping *mapping) {
    const int status = close_on_peers(mapping);
    return status ? status : gpu_close_import(mapping->address);
}

const struct backing backing_ipc = {
    .map = map, .unmap = unmap, .has_slots = true, .ends_with_context = true};
