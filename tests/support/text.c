#include "tests/support/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/macros.h"

const char *text_of(const char *format, ...) {
    static char texts[16][1024];
    static unsigned turn;
    char *text = texts[turn++ % LENGTH(texts)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof *texts, format, arguments);
    va_end(arguments);
    return text;
}

size_t count_in(const char *text, const char *part) {
    size_t count = 0;
    for (; (text = strstr(text, part)); text += strlen(part))
        count++;
    return count;
}
