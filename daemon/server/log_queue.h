/* Keeps a log that nobody reads from stopping the daemon: a terminal after Ctrl-S, a full pipe or a
 * stuck journal. A thread writes the lines; those that it has no room for are dropped and counted.
 */
#pragma once

/* Before any other thread. It leaves a plain file to be written directly. */
void log_queue_start(void);
/* Before an exit or an exec. It waits at most a second. */
void log_queue_flush(void);
