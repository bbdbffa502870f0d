/* What gpucachectl has printed in a scenario. */
#pragma once

#include "tests/support/members.h"
#include "tests/system/scenario.h"

/* The last run's JSON, which must be there. Valid until the next call. */
const json_t *ctl_json(void);
/* Runs gpucachectl with --json, and ends the test unless it succeeds. */
#define CTL_JSON(role, ...) (REQUIRE(CTL(role, __VA_ARGS__, "--json") == 0), ctl_json())

size_t count_of(const json_t *object, const char *array);
/* The first object of the array that has this text under `key`; it must be there. */
const json_t *row_with(const json_t *object, const char *array, const char *key, const char *text);
