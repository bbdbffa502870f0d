/* Keeping descriptors above 2.
 *
 * A program may run with its standard descriptors closed, and still print. A descriptor of ours
 * with such a number would get the text. */
#pragma once

/* Returns it as it is, or moved and close-on-exec, or closed as -1. It may be given -1. */
int descriptor_lift(int descriptor);

/* Fills the closed ones among 0 to 2, so that not even a descriptor that is about to be lifted gets
 * such a number. Reading and writing them fails as before. Returns what the second call takes. */
unsigned descriptors_fill_standard(void);
void descriptors_clear_standard(unsigned filled);

/* The descriptor that a call makes, above 2, or -1 with errno set. */
#define DESCRIPTOR_OF(call)                                                                        \
    __extension__({                                                                                \
        const unsigned filled_ = descriptors_fill_standard();                                      \
        const int descriptor_ = descriptor_lift(call);                                             \
        descriptors_clear_standard(filled_);                                                       \
        descriptor_;                                                                               \
    })
