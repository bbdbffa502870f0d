/* Users and groups, by name or by number. */
#pragma once

#include <sys/types.h>

#include "common/error.h"
#include "common/text.h"

/* Each returns 0, or -EINVAL and how to mend it. */
int user_find(const char *text, uid_t *uid, struct error *error);
int group_find(const char *text, gid_t *gid, struct error *error);

/* The number, where there is no name. Not for two threads at once. */
struct clean_text user_name(uint32_t uid);
struct clean_text group_name(uint32_t gid);
