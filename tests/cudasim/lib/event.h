/* Events, within a process and between processes. */
#pragma once

void events_reset(int device);
unsigned events_alive(void);
