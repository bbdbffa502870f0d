/* A stand-in for libcudart and libcuda, to be preloaded. It has one device, whose addresses must
 * never be touched and whose work is always complete, so its calls return at once.
 *
 *   STANDIN_BYTES   the device's size; each process has it to itself
 *   STANDIN_COUNTS  a file of zeros, in which all the processes count their calls */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* rig.py has the same list. */
enum call { ALLOCATE, FREE, OPEN, CLOSE, MAP, UNMAP, ZERO, RECORD, CALL_KINDS };

#pragma GCC visibility push(hidden)

void count(enum call call);

void *new_handle(void);

size_t device_bytes(void);
/* Returns false if the device has no room. */
bool device_take(size_t size);
void device_give(size_t size);
/* A range that touches no other. */
uintptr_t new_addresses(size_t size);

#pragma GCC visibility pop
