#include "tests/cudasim/errors.h"

const char *cudaGetErrorName(cudaError_t error) {
    return find_error(error)->name;
}

const char *cudaGetErrorString(cudaError_t error) {
    return find_error(error)->text;
}
