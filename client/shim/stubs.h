/* The shim's entry points. Each is a few instructions that pass its number and the caller's
 * arguments to shim_forward(). The first SHIM_SYMBOL_COUNT have the driver's names, and the rest
 * are handed out by cuGetProcAddress. */
#pragma once

#include <cuda.h>
#include <stdint.h>

#include "client/shim/symbols.h"

#define STUB_BYTES 16
#define SPARE_STUB_COUNT 2048
enum { STUB_COUNT = SHIM_SYMBOL_COUNT + SPARE_STUB_COUNT };

extern char shim_stubs[STUB_COUNT][STUB_BYTES] __attribute__((visibility("hidden")));

/* All that a call of the driver can have in registers and on the stack. Passing these on carries
 * any signature, so one function serves them all, those of later drivers too. What a caller did not
 * pass is read and ignored. The stub's number travels in the next register for floating point. */
typedef uint64_t word;
enum { WORD_COUNT = 18, REAL_COUNT = 4 };
// clang-format off
#define PARAMETERS                                                                                 \
    word w0, word w1, word w2, word w3, word w4, word w5, word w6, word w7, word w8, word w9,      \
    word w10, word w11, word w12, word w13, word w14, word w15, word w16, word w17,                \
    double r0, double r1, double r2, double r3
#define WORDS w0, w1, w2, w3, w4, w5, w6, w7, w8, w9, w10, w11, w12, w13, w14, w15, w16, w17
#define REALS r0, r1, r2, r3
// clang-format on

__attribute__((visibility("hidden"), used)) CUresult shim_forward(PARAMETERS, double number);
