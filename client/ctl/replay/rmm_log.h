/* Reads the CSV log of RMM's logging_resource_adaptor. */
#pragma once

#include <stdio.h>

#include "client/ctl/replay/trace.h"

/* Reads `file`, plain or xz, to its end. It prints nothing and opens nothing, so with fmemopen() it
 * runs on a buffer. Returns 0 and a trace with at least one operation, for trace_clear(); or
 * -EINVAL, -E2BIG, -EIO or -ENOMEM, with the line, the cause and the fix in `error`. */
int rmm_log_read(struct trace *trace, FILE *file, struct error *error);
