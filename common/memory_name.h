/* Memories as users name them. Letter case does not matter. */
#pragma once

#include <stdbool.h>

enum named_kind {
    NAMED_NOTHING,
    NAMED_HOST,    /* "host" */
    NAMED_PINNED,  /* "pinned" */
    NAMED_CUDA,    /* "cuda" or "cuda:N" */
    NAMED_MANAGED, /* "managed" or "managed:N" */
    NAMED_GPUS,    /* "gpus": their sum, for limits */
    NAMED_UUID,    /* "GPU-..." */
};

struct memory_name {
    enum named_kind kind;
    int device; /* N, or -1 */
};

struct memory_name memory_name_parse(const char *text);

/* Whether `typed` means the daemon's memory that has this name and UUID; "cuda" means every GPU.
 * `uuid` may be empty. */
bool memory_name_covers(const char *typed, const char *name, const char *uuid);
