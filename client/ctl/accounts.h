/* Users and groups, by name and by number. */
#pragma once

#include <stdint.h>

#include "common/error.h"
#include "common/text.h"

/* `text` is a name or a number. Each returns an exit_status. */
int user_find(const char *text, uint32_t *uid, struct error *error);
int group_find(const char *text, uint32_t *gid, struct error *error);

/* The number, where there is no name. */
struct clean_text user_name(uint32_t uid);
struct clean_text group_name(uint32_t gid);
