/* Device memory that comes by a cudaIpc handle. Unlike the process's own memory, an import is
 * mapped only for the device that opened it. So each other device in use opens it too. */
#include "client/src/backing/ipc.h"

#include <pthread.h>

#include "client/src/backing/backing.h"
#include "client/src/base/state.h"
#include "client/src/gpu/failure.h"
#include "common/log.h"

static bool is_import(const struct mapping *mapping) {
    return mapping->transport == WIRE__TRANSPORT__TRANSPORT_IPC && mapping->address;
}

static bool open_on(const struct mapping *mapping, int peer) {
    struct gpu_scope scope;
    void *address = NULL;
    gpu_enter(&scope, peer);
    const bool is_open = gpu_import_on_peer(&address, mapping->handle, mapping->device) == 0;
    if (is_open && address != mapping->address)
        gpu_close_import(address);
    gpu_leave(&scope);
    return is_open && address == mapping->address;
}

static void open_on_each(struct mapping *mapping, uint64_t devices) {
    static bool has_warned;
    devices &= ~mapping->peers_tried & ~((uint64_t)1 << mapping->device);
    mapping->peers_tried |= devices;
    for (; devices; devices &= devices - 1) {
        const int peer = __builtin_ctzll(devices);
        if (!gpu_can_reach(peer, mapping->device))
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

/* While peer_lock is held no import can be closed, so the walk keeps its place in the list. */
void mappings_open_on_peers(uint64_t devices) {
    pthread_mutex_lock(&mappings.peer_lock);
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

static int close_on_peers(struct mapping *mapping) {
    pthread_mutex_lock(&mappings.peer_lock); /* after which the walk passes this mapping by */
    pthread_mutex_unlock(&mappings.peer_lock);
    for (; mapping->peers; mapping->peers &= mapping->peers - 1) {
        struct gpu_scope scope;
        gpu_enter(&scope, __builtin_ctzll(mapping->peers));
        const int status = gpu_close_import(mapping->address);
        gpu_leave(&scope);
        if (status != 0)
            return status;
    }
    return 0;
}

static int map(struct mapping *mapping, struct error *error) {
    struct gpu_scope scope;
    void *address = NULL;
    gpu_enter(&scope, mapping->device);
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

const struct backing backing_ipc = {.map = map, .unmap = unmap, .has_slots = true};
