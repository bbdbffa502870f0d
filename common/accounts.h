/* Users and groups, by name or by number. Each returns 0, or -EINVAL and how to mend it. */
#pragma once

#include <sys/types.h>

#include "common/error.h"

int user_find(const char *text, uid_t *uid, struct error *error);
int group_find(const char *text, gid_t *gid, struct error *error);
