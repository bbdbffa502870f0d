/* Waiting, on a thread of the library's, for the work that the program has submitted so far. */
#pragma once

#include <stdbool.h>

/* That of the device, or with -1 of all. Unless it `is_patient` it gives up during a capture, and
 * if it can after a while. Returns whether the work is over. No lock may be held. */
bool work_await(int device, bool is_patient);
