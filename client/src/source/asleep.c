#include "client/src/source/asleep.h"

#include "client/src/base/state.h"
#include "client/src/remote/connection.h"

void lease_fall_asleep(struct mapping *lease) {
    Wire__Unmapped unmapped = WIRE__UNMAPPED__INIT;
    unmapped.is_asleep = true;
    /* With send_lock held, a new session hears of the segment and then this, or that it sleeps. */
    pthread_mutex_lock(&connection.send_lock);
    state_lock();
    unmapped.instance = lease->instance;
    unmapped.segment = lease->id;
    const uint64_t session = connection.session;
    const bool must_tell = lease->is_counted && lease->memory->index >= 0;
    mapping_forget_id(lease);
    lease->is_asleep = true;
    lease->memory->asleep += lease->is_counted ? lease->size : 0;
    state_unlock();
    if (must_tell)
        session_send_locked(session, &WIRE_MESSAGE(UNMAPPED, unmapped, 0, &unmapped));
    pthread_mutex_unlock(&connection.send_lock);
}

void lease_wake(struct mapping *lease, struct mapping *granted) {
    pthread_mutex_lock(&connection.send_lock); /* a new session may be listing them */
    state_lock();
    lease->memory->asleep -= lease->is_counted ? lease->size : 0;
    lease->is_asleep = false;
    lease->is_local = granted->is_local;
    lease->instance = granted->instance;
    lease->session = granted->session;
    lease->id = granted->id;
    mapping_delete(granted);
    if (mapping_is_current(lease))
        map_insert(&mappings.current, &lease->entry, lease->id);
    state_unlock();
    pthread_mutex_unlock(&connection.send_lock);
}
