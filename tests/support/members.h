/* The members of the JSON that gpucachectl prints. */
#pragma once

#include <jansson.h>
#include <stdint.h>

/* These end the test if there is no such member. */
uint64_t count_at(const json_t *object, const char *key);
json_t *item_at(const json_t *object, const char *key, size_t index);
const char *text_at(const json_t *object, const char *key);
