/* What a process that has met no daemon can learn from the notice of common/notice.h. */
#pragma once

#include "client/src/backing/memory.h"
#include "common/paths.h"

/* Whether a daemon on one of these sockets has left word that a limit covers this process there. */
bool notice_covers(const struct socket_paths *paths, const struct memory *memory);
