/* Keeps the notice of common/notice.h true. */
#pragma once

#include <limits.h>

#include "daemon/broker/broker.h"

struct limited {
    char path[PATH_MAX];
    char *text; /* as it was last written, or NULL */
    uint64_t rules_version;
};

void limited_open(struct limited *limited, const char *socket);
/* It is quick unless a limit has changed. A daemon that leaves when idle promises nothing, and so
 * has no notice. */
void limited_update(struct limited *limited, struct broker *broker, bool is_lasting);
void limited_close(struct limited *limited, bool may_return);
