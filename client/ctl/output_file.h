/* Writes a file whole or not at all. Those that return an int give an exit_status. */
#pragma once

#include "common/error.h"

/* Writes the contents to `descriptor`; `name` is for messages. */
typedef int output_writer(void *context, int descriptor, const char *name, struct error *error);

/* NULL and "-" are standard output. A regular file is replaced only by a complete one. */
int output_file_write(const char *path, output_writer *write, void *context, struct error *error);
/* Finds out early, and without touching the file, that it cannot be written. */
int output_file_check(const char *path, struct error *error);
int output_file_failed(const char *name, int cause, struct error *error);
