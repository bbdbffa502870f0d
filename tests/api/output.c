#include "tests/api/output.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static FILE *file;
static int real_stderr;

FILE *capture_file(void) {
    file = tmpfile();
    MUST(file);
    return file;
}

const char *captured_file(void) {
    static char text[1 << 20];
    OK(fseek(file, 0, SEEK_SET));
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    OK(fclose(file));
    if (getenv("TEST_SHOW_OUTPUT"))
        fputs(text, stdout);
    return text;
}

void capture_stderr(void) {
    real_stderr = dup(STDERR_FILENO);
    MUST(real_stderr >= 0 && dup2(fileno(capture_file()), STDERR_FILENO) >= 0);
}

const char *captured_stderr(void) {
    MUST(dup2(real_stderr, STDERR_FILENO) >= 0);
    close(real_stderr);
    return captured_file();
}

size_t count_in(const char *text, const char *part) {
    size_t count = 0;
    for (; (text = strstr(text, part)); text += strlen(part))
        count++;
    return count;
}

const char *formatted(const char *format, ...) {
    static char texts[8][1024];
    static unsigned next;
    char *text = texts[next++ % LENGTH(texts)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof texts[0], format, arguments);
    va_end(arguments);
    return text;
}

const char *scratch_folder(void) {
    static char path[128];
    MUST(getcwd(path, sizeof path));
    return path;
}

char *labelled_block(gpucache_pool *pool, size_t size, const char *label) {
    void *block;
    OK(gpucache_pool_alloc_ex(pool, &block, size, NULL, 0, label));
    return block;
}
