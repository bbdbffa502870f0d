/* How much more host memory the process can touch before the kernel would kill for it. */
#pragma once

#include <stdint.h>

/* By the machine and by each cgroup that the process is in. `root` comes before /proc and /sys. */
uint64_t host_room(const char *root);
