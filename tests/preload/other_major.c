/* Succeeds if its call reaches the runtime that it was linked with. */
#include <stddef.h>

#include "tests/preload/other_runtime.h"

int main(void) {
    return cudaFree(NULL) != OTHER_RUNTIMES_ANSWER;
}
