#include "tests/support/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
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

char *text_of_file_in(const char *variable) {
    static char text[1 << 16];
    const char *path = getenv(variable);
    FILE *file = path ? fopen(path, "r") : NULL;
    REQUIRE(file);
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    return text;
}

size_t count_in(const char *text, const char *part) {
    size_t count = 0;
    for (; (text = strstr(text, part)); text += strlen(part))
        count++;
    return count;
}
