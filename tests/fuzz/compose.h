/* Turns a few bytes of input into a well-formed frame with likely values, so that the fuzzer spends
 * its time behind the decoder. It follows the descriptors, and so knows every field there is. */
#pragma once

#include "proto/wire.h"
#include "tests/fuzz/fuzz.h"

enum { RECENT_MAX = 4 };

/* The last few numbers of one kind that the daemon has sent. */
struct recent {
    uint64_t numbers[RECENT_MAX];
    unsigned count;
};

struct hints {
    uint64_t instance;
    struct recent segments, buffers, reclaims, surveys, shrinks;
};

struct frame {
    uint8_t bytes[2048];
    size_t size;
};

void recent_add(struct recent *recent, uint64_t number);
void compose_frame(struct frame *frame, struct input *input, const struct hints *hints);
