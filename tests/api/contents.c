#include "tests/api/contents.h"

#include <stdlib.h>
#include <string.h>

static uint64_t *make_contents(size_t size, uint64_t seed) {
    uint64_t *words = calloc(size / sizeof *words + 1, sizeof *words);
    MUST(words);
    for (size_t i = 0; seed && i <= size / sizeof *words; i++)
        words[i] = (seed << 40 | i) * 0x9e3779b97f4a7c15U;
    return words;
}

void write_contents(void *block, size_t size, uint64_t seed) {
    uint64_t *words = make_contents(size, seed);
    OK(cudaMemcpy(block, words, size, cudaMemcpyHostToDevice));
    free(words);
}

bool has_contents(const void *block, size_t size, uint64_t seed) {
    uint64_t *expected = make_contents(size, seed), *found = malloc(size);
    MUST(found);
    OK(cudaMemcpy(found, block, size, cudaMemcpyDeviceToHost));
    const bool are_equal = memcmp(found, expected, size) == 0;
    free(expected);
    free(found);
    return are_equal;
}

uint64_t device_bytes(void) {
    return need_simulator()->bytes_in_use(0);
}
