/* The notice: a daemon's list of whom its limits cover, for processes that start while it is down.
 *
 * Each line is "MEMORY all", "MEMORY user UID", "MEMORY group GID" or "MEMORY cgroup PATH". MEMORY
 * is a GPU's UUID, "gpus", "pinned" or "host". A daemon that is ended by a signal may not come
 * back, so it puts "until UNIX_MS" first. */
#pragma once

/* After the socket's path. */
#define NOTICE_ENDING ".limited"
/* The service for all users cannot write beside its socket. systemd removes this at a stop. */
#define NODE_NOTICE "/run/gpucached-roster/limited"
#define NOTICE_UNTIL "until "
