/* Showing the daemon, once in a session, that this process may open a GPU that it uses. */
#include <errno.h>
#include <sys/socket.h>

#include "client/src/source/state.h"
#include "proto/nodes.h"

bool admission_is_needed(const struct memory *memory) {
    return memory->index >= 0 && memory->device >= 0 &&
           source.admitted_in[memory->device] != source.session;
}

/* If a node does not open, the daemon's refusal of the next request says why. */
void admission_seek_locked(uint64_t session, const struct memory *memory) {
    source_lock();
    const int index = memory->index;
    const bool is_needed = source.session == session && admission_is_needed(memory);
    source_unlock();
    if (!is_needed)
        return;
    const int r = nodes_show(source.dial.socket, source.dial.welcome->welcome, (uint32_t)index);
    if (r == -ECONNRESET)
        shutdown(source.dial.socket, SHUT_RDWR);
    source_lock();
    source.admitted_in[memory->device] = r == 0 ? session : 0;
    source_unlock();
}

void admission_seek(uint64_t session, const struct memory *memory) {
    pthread_mutex_lock(&source.send_lock);
    admission_seek_locked(session, memory);
    pthread_mutex_unlock(&source.send_lock);
}
