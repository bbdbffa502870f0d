/* Stands for a CUDA runtime of another major version. */
#include "tests/preload/other_runtime.h"

int cudaFree(void *pointer) {
    (void)pointer;
    return OTHER_RUNTIMES_ANSWER;
}
