/* What a terminal sends for its keys. */
#pragma once

#include <stddef.h>

/* Any other key is its character. */
enum key {
    KEY_NONE = 256,
    KEY_UP,
    KEY_DOWN,
    KEY_LEFT,
    KEY_RIGHT,
    KEY_PAGE_UP,
    KEY_PAGE_DOWN,
    KEY_HOME,
    KEY_END,
};

/* Zeroed at first. A sequence may come in pieces, and this keeps its beginning. */
struct key_reader {
    char sequence[16];
    size_t length;
};

/* Returns the key that this byte completes, or KEY_NONE. */
int key_reader_add(struct key_reader *reader, char byte);
