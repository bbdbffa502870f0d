#include "client/src/remote/admission.h"

#include <errno.h>
#include <pthread.h>
#include <sys/socket.h>

#include "client/src/base/state.h"
#include "client/src/remote/connection.h"
#include "proto/nodes.h"

bool admission_is_needed(const struct memory *memory) {
    DEBUG_ASSERT(state_is_locked());
    return memory->index >= 0 && memory->device >= 0 &&
           connection.admitted_in[memory->device] != connection.session;
}

/* If a node does not open, the daemon's refusal of the next request says why. */
void admission_seek_locked(uint64_t session, const struct memory *memory) {
    DEBUG_ASSERT(mutex_is_held(&connection.send_lock));
    state_lock();
    const int index = memory->index;
    const bool is_needed = connection.session == session && admission_is_needed(memory);
    state_unlock();
    if (!is_needed)
        return;
    const int r =
        nodes_show(connection.dial.socket, connection.dial.welcome->welcome, (uint32_t)index);
    if (r == -ECONNRESET)
        shutdown(connection.dial.socket, SHUT_RDWR);
    state_lock();
    connection.admitted_in[memory->device] = r == 0 ? session : 0;
    state_unlock();
}

void admission_seek(uint64_t session, const struct memory *memory) {
    pthread_mutex_lock(&connection.send_lock);
    admission_seek_locked(session, memory);
    pthread_mutex_unlock(&connection.send_lock);
}
