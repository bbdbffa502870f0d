#include "tests/cudasim/errors.h"

#include <cuda.h>

CUresult cuGetErrorString(CUresult error, const char **pStr) {
    const struct error *found = find_error((cudaError_t)error);
    *pStr = found->code == (cudaError_t)error ? found->text : NULL;
    return *pStr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* It gives the runtime's names. */
CUresult cuGetErrorName(CUresult error, const char **pStr) {
    const CUresult result = cuGetErrorString(error, pStr);
    if (result == CUDA_SUCCESS)
        *pStr = find_error((cudaError_t)error)->name;
    return result;
}
