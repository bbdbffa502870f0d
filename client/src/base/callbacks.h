/* The program's pressure callbacks, and what they must not overlap: captures, the end of a context,
 * the exit, and threads that ask for memory under a lock that a callback needs. */
#pragma once

#include <stdbool.h>

#include "client/include/gpucache.h"
#include "common/list.h"

/* Also for a forked child, which has none. */
void callbacks_init(void);
/* Returns 0 or -ENOMEM. */
int callbacks_add(gpucache_pressure_callback run, void *context);
/* Returns 0, -ENOENT or -EBUSY. */
int callbacks_remove(gpucache_pressure_callback run, void *context, uint64_t wait_ms);
bool callbacks_exist(void);
/* At exit: none begins any more, and one that runs is waited for as by a pause. */
void callbacks_finish(void);

/* ---- For their thread ---- */

struct handler {
    gpucache_pressure_callback run;
    void *context;
    uint64_t number; /* higher for newer ones */
};

/* Marks the newest callback that is older than `*callback` as running, and copies it there. Returns
 * false if there is none, or none may run. */
bool callbacks_enter_next(struct handler *callback);
/* Whether the one that runs may be called once more. */
bool callbacks_may_go_on(void);
void callbacks_leave(void);

/* ---- Keeping apart ---- */

/* None begins until the resume. It waits for any drain; and for a callback that runs, but not for
 * long, since that may need a lock of the caller's, such as the GIL. */
void callbacks_pause(bool is_for_capture);
void callbacks_resume(void);
bool callbacks_have_seen_capture(void);
/* Around calls that wait for a whole context. It begins only outside any pause; without `may_wait`
 * it returns false instead of waiting for that. */
bool callbacks_begin_drain(bool may_wait);
void callbacks_end_drain(void);

/* A thread that asks for memory, and where it has come from. */
struct asker {
    struct list link;
    bool is_listed;
    int depth;
    void *frames[48];
};

/* Returns whether a callback is running. */
bool asker_enter(struct asker *asker);
void asker_leave(struct asker *asker);
/* As gpucache_pressure_may_lock(). */
bool callbacks_may_lock(const char *library);
