/* What the fuzz targets share. Each defines LLVMFuzzerTestOneInput(), and aborts on a finding. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define EXPECT(condition)                                                                          \
    ((condition) ? (void)0                                                                         \
                 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))

/* The part of an input that is still to be read. Past its end it reads as zeros. */
struct input {
    const uint8_t *next, *end;
};

static inline unsigned input_byte(struct input *input) {
    return input->next < input->end ? *input->next++ : 0;
}
