/* The memories of the targets that have a broker. */
#pragma once

#include "common/bytes.h"
#include "daemon/backend/backend.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): a string that fills an array takes none */
#define FUZZ_DEVICE(KIND, name_, product_, transports_)                                            \
    {                                                                                              \
        .kind = WIRE__KIND__KIND_##KIND, .name = name_, .product = product_,                       \
        .uuid = {sizeof(product_)}, .total_bytes = 128 * MIB, .transport_note = "",                \
        .node_count = 1, .nodes = {{"/dev/nvidia0", {.device = 1}}},                               \
        .transports = (transports_) | WIRE__TRANSPORT__TRANSPORT_LOCAL                             \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

enum { MEMORIES = 4 };

static const struct device devices[MEMORIES] = {
    FUZZ_DEVICE(CUDA, "cuda:0", "Paper GPU",
                WIRE__TRANSPORT__TRANSPORT_IPC | WIRE__TRANSPORT__TRANSPORT_VMM),
    FUZZ_DEVICE(CUDA, "cuda:1", "Exclusive paper GPU", 0),
    FUZZ_DEVICE(HOST, "host", "", WIRE__TRANSPORT__TRANSPORT_MEMFD),
    FUZZ_DEVICE(PINNED, "pinned", "", WIRE__TRANSPORT__TRANSPORT_MEMFD),
};
