/* The messages about the program's own caches. */
#pragma once

#include "client/src/backing/memory.h"
#include "client/src/base/background.h"

/* Also for a forked child. `thread` is started by the first message, and serves them all. */
void shrink_init(thread_body thread);

/* Tells the daemon whether there are callbacks: after a change; and with send_lock held, when a
 * session begins. */
void shrink_announce(void);
void shrink_greet(void);

/* For the reader, with the lock held. Returns false if the session must end. */
bool shrink_take(struct memory *memory, uint64_t id, const Wire__Shrink *asked);

/* For the thread. The first waits for a message. */
struct memory *shrink_await(struct shrink *shrink);
void shrink_answer(const struct shrink *shrink, uint64_t cached, uint64_t doubtful);
