#include "client/src/base/callbacks.h"

#include <errno.h>
#include <execinfo.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/src/base/state.h"
#include "common/clock.h"

enum { PATIENCE_MS = 1000 }; /* with a callback that is not in a drain */

struct entry {
    struct list link;
    struct handler callback;
};

/* Under the lock. */
static struct callbacks {
    struct list all; /* oldest first */
    atomic_uint count;
    uint64_t last_number;
    bool is_finished;
    atomic_bool has_captured;
    pthread_cond_t changed;

    struct handler running; /* its number is 0 if there is none */
    pid_t thread;
    bool is_overtaken;    /* by a pause that has tired of waiting for it */
    uint64_t progress_ms; /* when it began, or last came out of a drain */

    unsigned pausing, pauses, drains; /* the first have yet to begin */
    struct list askers;
} callbacks;

void callbacks_init(void) {
    callbacks = (struct callbacks){.all = LIST_INIT(callbacks.all),
                                   .changed = PTHREAD_COND_INITIALIZER,
                                   .askers = LIST_INIT(callbacks.askers)};
}

static void unlock_after_change(void) {
    pthread_cond_broadcast(&callbacks.changed);
    state_unlock();
}

static bool runs_elsewhere(void) {
    return callbacks.running.number && callbacks.thread != gettid();
}

int callbacks_add(gpucache_pressure_callback run, void *context) {
    struct entry *entry = malloc(sizeof *entry);
    if (!entry)
        return -ENOMEM;
    backtrace(&(void *){NULL}, 1); /* its first call loads the unwinder */
    state_lock();
    entry->callback = (struct handler){run, context, ++callbacks.last_number};
    list_append(&callbacks.all, &entry->link);
    callbacks.count++;
    state_unlock();
    return 0;
}

static bool matches(const struct handler *callback, gpucache_pressure_callback run,
                    const void *context) {
    return callback->run == run && callback->context == context;
}

int callbacks_remove(gpucache_pressure_callback run, void *context, uint64_t wait_ms) {
    const uint64_t deadline_ms = time_after(clock_ms(), wait_ms);
    int r = -ENOENT;
    state_lock();
    LIST_FOR_EACH (struct entry, entry, &callbacks.all, link) {
        if (matches(&entry->callback, run, context)) {
            list_remove(&entry->link);
            free(entry);
            callbacks.count--;
            r = 0;
        }
    }
    while (r != -EBUSY && runs_elsewhere() && matches(&callbacks.running, run, context)) {
        r = clock_ms() < deadline_ms ? 0 : -EBUSY;
        state_wait(&callbacks.changed, deadline_ms);
    }
    state_unlock();
    return r;
}

bool callbacks_exist(void) {
    return callbacks.count > 0;
}

void callbacks_finish(void) {
    const uint64_t deadline_ms = clock_ms() + PATIENCE_MS;
    state_lock();
    const bool is_first = !callbacks.is_finished;
    callbacks.is_finished = true;
    while (is_first && runs_elsewhere() && state_wait(&callbacks.changed, deadline_ms))
        continue;
    state_unlock();
}

/* ---- For their thread ---- */

static bool is_held_off(void) {
    return callbacks.is_finished || callbacks.pausing + callbacks.pauses > 0;
}

static const struct handler *find_before(uint64_t number) {
    const struct handler *found = NULL;
    LIST_FOR_EACH (struct entry, entry, &callbacks.all, link)
        if (entry->callback.number < number)
            found = &entry->callback;
    return found;
}

bool callbacks_enter_next(struct handler *callback) {
    state_lock();
    const struct handler *next = is_held_off() ? NULL : find_before(callback->number);
    if (next) {
        *callback = callbacks.running = *next;
        callbacks.thread = gettid();
        callbacks.is_overtaken = false;
        callbacks.progress_ms = clock_ms();
    }
    state_unlock();
    return next;
}

bool callbacks_may_go_on(void) {
    state_lock();
    const struct handler *found = find_before(callbacks.running.number + 1);
    const bool may = !is_held_off() && !callbacks.is_overtaken && found &&
                     found->number == callbacks.running.number;
    state_unlock();
    return may;
}

void callbacks_leave(void) {
    state_lock();
    callbacks.running.number = 0;
    unlock_after_change();
}

/* ---- Captures and drains ---- */

void callbacks_pause(bool is_for_capture) {
    state_lock();
    if (is_for_capture)
        callbacks.has_captured = true;
    callbacks.pausing++;
    while (callbacks.drains > 0 ||
           (runs_elsewhere() && clock_ms() < callbacks.progress_ms + PATIENCE_MS))
        state_wait(&callbacks.changed,
                   callbacks.drains > 0 ? TIME_NEVER : callbacks.progress_ms + PATIENCE_MS);
    callbacks.pausing--;
    callbacks.pauses++;
    callbacks.is_overtaken = true;
    state_unlock();
}

void callbacks_resume(void) {
    state_lock();
    callbacks.pauses -= callbacks.pauses > 0; /* a child may end what its parent began */
    unlock_after_change();
}

bool callbacks_have_seen_capture(void) {
    return callbacks.has_captured;
}

bool callbacks_begin_drain(bool may_wait) {
    state_lock();
    while (may_wait && callbacks.pauses > 0)
        state_wait(&callbacks.changed, TIME_NEVER);
    const bool may = may_wait || !is_held_off();
    callbacks.drains += may;
    state_unlock();
    return may;
}

void callbacks_end_drain(void) {
    state_lock();
    callbacks.drains--;
    if (!runs_elsewhere())
        callbacks.progress_ms = clock_ms();
    unlock_after_change();
}

/* ---- Threads that ask for memory ---- */

bool asker_enter(struct asker *asker) {
    if (!(asker->is_listed = callbacks_exist()))
        return false;
    asker->depth = backtrace(asker->frames, LENGTH(asker->frames));
    state_lock();
    list_append(&callbacks.askers, &asker->link);
    const bool is_running = runs_elsewhere();
    state_unlock();
    return is_running;
}

void asker_leave(struct asker *asker) {
    if (!asker->is_listed)
        return;
    state_lock();
    list_remove(&asker->link);
    state_unlock();
}

static bool has_asker_from(uintptr_t start, uintptr_t size) {
    bool found = false;
    state_lock();
    LIST_FOR_EACH (struct asker, asker, &callbacks.askers, link)
        for (int i = 0; i < asker->depth; i++)
            found |= (uintptr_t)asker->frames[i] - start < size;
    state_unlock();
    return found;
}

static int has_asker_in(struct dl_phdr_info *object, size_t size, void *library) {
    (void)size;
    const char *slash = strrchr(object->dlpi_name, '/');
    if (strncmp(slash ? slash + 1 : object->dlpi_name, library, strlen(library)) != 0)
        return false;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum;
         part++)
        if (part->p_type == PT_LOAD &&
            has_asker_from(object->dlpi_addr + part->p_vaddr, part->p_memsz))
            return true;
    return false;
}

bool callbacks_may_lock(const char *library) {
    state_lock();
    const bool is_off = is_held_off() || (callbacks.running.number && callbacks.is_overtaken),
               has_asker = !list_is_empty(&callbacks.askers);
    state_unlock();
    return !is_off && (!has_asker || (library && !dl_iterate_phdr(has_asker_in, (void *)library)));
}
