#include "client/shim/stubs.h"

#define TEXT(value) #value
#define NUMBER(value) TEXT(value)

/* The first instruction of each marks it as the target of an indirect branch. */
#if defined(__x86_64__)
#define STUB_CODE "endbr64\n movl $shim_number, %r11d\n jmp shim_enter\n"
#define ENTER_CODE "movq %r11, %xmm4\n jmp shim_forward\n"
#elif defined(__aarch64__)
#define STUB_CODE "hint 34\n mov w9, shim_number\n b shim_enter\n"
#define ENTER_CODE "fmov d4, x9\n b shim_forward\n"
#endif

// clang-format off
#define NAME_STUB(number, symbol)                                                                  \
    __asm__(".globl " #symbol "\n"                                                                 \
            ".type " #symbol ", %function\n"                                                       \
            ".set " #symbol ", shim_stubs + " #number " * " NUMBER(STUB_BYTES) "\n"                \
            ".size " #symbol ", " NUMBER(STUB_BYTES) "\n");

__asm__(".pushsection .text\n"
        ".globl shim_stubs\n"
        ".hidden shim_stubs\n"
        ".balign " NUMBER(STUB_BYTES) "\n"
        "shim_stubs:\n"
        ".cfi_startproc\n"
        ".set shim_number, 0\n"
        ".rept " NUMBER(SHIM_SYMBOL_COUNT) " + " NUMBER(SPARE_STUB_COUNT) "\n"
        STUB_CODE
        ".balign " NUMBER(STUB_BYTES) "\n"
        ".set shim_number, shim_number + 1\n"
        ".endr\n"
        "shim_enter:\n"
        ENTER_CODE
        ".cfi_endproc\n"
        ".popsection\n");

SHIM_SYMBOLS(NAME_STUB)
// clang-format on
