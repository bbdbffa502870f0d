/* Stands in for libFuzzer: gives the target each file of a folder once. */
#include <glob.h>
#include <limits.h>

#include "tests/fuzz/fuzz.h"

static void replay(const char *path) {
    static uint8_t data[1 << 16];
    FILE *file = fopen(path, "rbe");
    EXPECT(file);
    const size_t size = fread(data, 1, sizeof data, file);
    EXPECT(feof(file));
    fclose(file);
    fprintf(stderr, "Replaying %s\n", path);
    LLVMFuzzerTestOneInput(data, size);
}

int main(int argc, char **argv) {
    char pattern[PATH_MAX];
    glob_t found;
    if (argc != 2 || snprintf(pattern, sizeof pattern, "%s/*", argv[1]) < 0 ||
        glob(pattern, 0, NULL, &found) != 0) {
        fprintf(stderr, "Usage: %s FOLDER, where the folder has at least one input\n", argv[0]);
        return EXIT_FAILURE;
    }
    for (size_t i = 0; i < found.gl_pathc; i++)
        replay(found.gl_pathv[i]);
    globfree(&found);
    return EXIT_SUCCESS;
}
