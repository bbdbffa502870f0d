/* Opening another of gpucache's libraries by where this one is. */
#pragma once

#include <stddef.h>

/* Tries each path from this library's real folder, and gives the first handle or NULL. */
void *open_near(const char *const *places, size_t count, int flags);
