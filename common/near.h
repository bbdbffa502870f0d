/* Finding one of gpucache's files by where another is, so that an installation, a wheel and a build
 * folder each use their own. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

/* The real folder of the library that has `address`, or with NULL of the program. It is empty if
 * that is not known. */
void folder_of(char folder[PATH_MAX], const void *address);

/* The first of `places` that is a file which access() allows with `mode`. They are relative to
 * `folder`, and none is found unless that is absolute. */
bool find_near(char path[PATH_MAX], const char *folder, const char *const *places, size_t count,
               int mode);
