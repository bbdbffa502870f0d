/* Traces in RMM's log format. Pools of one memory that name one path share a file. */
#pragma once

#include "client/src/diagnostics/observation.h"

struct trace;

int trace_open(struct trace **trace, const char *path, const char *memory, struct error *error);
void trace_write(struct trace *trace, const struct observation *observation);
void traces_flush(void);
void traces_before_fork(void);
void traces_after_fork(bool is_child);
