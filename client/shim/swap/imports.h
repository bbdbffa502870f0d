/* Other processes' blocks that were opened by ticket. They are not this process's to move. */
#pragma once

#include "client/shim/context.h"
#include "client/shim/swap/spans.h"

/* With served_lock() held. */
bool import_describe(CUdeviceptr address, struct span *span, CUcontext *context);
void imports_end_with(const struct context *context);
