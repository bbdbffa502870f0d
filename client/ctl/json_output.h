/* Builds and prints the object of a --json command. As in jansson, NULL means no memory. */
#pragma once

#include <jansson.h>
#include <protobuf-c/protobuf-c.h>

#include "common/error.h"

/* Any bytes as a string: see text_clean(). */
json_t *json_from_text(const char *text);

/* Every field under its name in gpucache.proto, so that a new one shows without a change here. */
json_t *json_from_message(const ProtobufCMessage *message);

/* These take over `value`, and return `object` or `array`; or they drop both and return NULL. */
json_t *json_with(json_t *object, const char *key, json_t *value);
json_t *json_with_count(json_t *object, const char *key, uint64_t count);
json_t *json_with_item(json_t *array, json_t *value);

/* Prints and drops `object`. Returns an exit_status. */
int json_print(json_t *object, struct error *error);
/* The same, on one line. */
int json_print_line(json_t *object, struct error *error);
