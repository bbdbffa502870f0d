#include "tests/api/output.h"

#include <stdlib.h>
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
