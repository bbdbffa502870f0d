/* Bringing a program to rest, so that its memory may sleep. */
#pragma once

/* Once the library is loaded, and before any hook. */
void pause_start(void);
/* After a call, outside the gate. With GPUCACHE_TORTURE=N, every Nth time all memory goes to sleep,
 * so that work which slips past the gate faults. */
void pause_for_torture(void);
