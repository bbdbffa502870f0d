/* When the program last used gpucache, from which the daemon tells how long it has been idle. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The program uses it now. For any thread that does not hold the lock; all but one call in a tick
 * of the page only read the clock. Hits do not call it: the sweeper finds their traces. */
void activity_note(void);
/* `watcher` is called at each of the sweeper's looks, of which one follows each note by a tick. */
void activity_set_watcher(void (*watcher)(void));
/* With the lock held, once a new session's page is in place. */
void activity_begin_session(uint64_t hello_ms);
/* At a look. When the sweeper should next look for hits: soon after a use, and then ever more
 * rarely. */
uint64_t activity_next_look_ms(bool has_segments);
