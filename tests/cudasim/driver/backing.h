/* The host memory that stands in for a device's. Each call that maps returns NULL on failure. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Poisoning all of an allocation would make large replays touch every page. */
enum { POISON_BYTES = 4096, POISON = 0xdb };

/* Gives a new file its size, and poisons both its ends. */
bool backing_prepare(int fd, size_t size);
char *backing_map(int fd, size_t size);
char *backing_map_anonymous(size_t size, int protection);
/* Zeroes part of a mapped file, and leaves it sparse. */
void backing_zero(char *bytes, size_t size);
