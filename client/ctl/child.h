/* Child processes that never outlive their parent. */
#pragma once

#include <sys/types.h>

#include "common/error.h"

/* Like fork(), but the child is killed when the calling thread ends. `error` explains a -1. */
pid_t child_fork(struct error *error);
