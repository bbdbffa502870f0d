/* The JSON that gpucachectl has printed. Each of these ends the test if it finds nothing. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "tests/support/ctl.h"
#include "tests/support/runner.h"

/* The last run's. Valid until the next call. */
const json_t *ctl_json(void);
/* Runs gpucachectl with --json, which must succeed. */
#define CTL_JSON(role, ...) (REQUIRE(CTL_AS(role, __VA_ARGS__, "--json") == 0), ctl_json())

uint64_t count_at(const json_t *object, const char *key);
json_t *item_at(const json_t *object, const char *key, size_t index);
const char *text_at(const json_t *object, const char *key);
size_t count_of(const json_t *object, const char *array);
/* The first object of the array that has this text under `key`. */
const json_t *row_with(const json_t *object, const char *array, const char *key, const char *text);
