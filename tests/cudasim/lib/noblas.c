/* libnoblas.so: preloaded, it stands in for cuBLAS, which needs NVIDIA's driver. The calls behind
 * PyTorch's matrix and vector products succeed and compute nothing. */
#include <cuda_runtime_api.h>

enum { STATUS_NOT_INITIALIZED = 1 };

/* Each ignores its arguments, which the C calling conventions allow. */
#define SUCCEED(name)                                                                              \
    int cublas##name(void);                                                                        \
    int cublas##name(void) {                                                                       \
        return 0;                                                                                  \
    }
#define SUCCEED_FOR_EACH_TYPE(name)                                                                \
    SUCCEED(S##name) SUCCEED(D##name) SUCCEED(C##name) SUCCEED(Z##name)
#define SUCCEED_FOR_DESCRIPTOR(name)                                                               \
    SUCCEED(name##Create) SUCCEED(name##Destroy) SUCCEED(name##SetAttribute)

// clang-format off
SUCCEED(Destroy_v2) SUCCEED(SetMathMode) SUCCEED(SetPointerMode_v2) SUCCEED(SetStream_v2)
SUCCEED(SetWorkspace_v2) SUCCEED(GemmEx) SUCCEED(GemmStridedBatchedEx) SUCCEED(SgemmEx)
SUCCEED(DotEx) SUCCEED(Sdot_v2) SUCCEED(Ddot_v2) SUCCEED(Cdotc_v2) SUCCEED(Cdotu_v2)
SUCCEED(Zdotc_v2) SUCCEED(Zdotu_v2) SUCCEED(LtMatmul)
SUCCEED_FOR_EACH_TYPE(gemm_v2) SUCCEED_FOR_EACH_TYPE(gemmBatched)
SUCCEED_FOR_EACH_TYPE(gemmStridedBatched) SUCCEED_FOR_EACH_TYPE(gemv_v2)
SUCCEED_FOR_EACH_TYPE(trsm_v2) SUCCEED_FOR_EACH_TYPE(trsmBatched)
SUCCEED_FOR_EACH_TYPE(gelsBatched) SUCCEED_FOR_EACH_TYPE(geqrfBatched)
SUCCEED_FOR_EACH_TYPE(getrfBatched) SUCCEED_FOR_EACH_TYPE(getrsBatched)
SUCCEED_FOR_DESCRIPTOR(LtMatmulDesc) SUCCEED_FOR_DESCRIPTOR(LtMatmulPreference)
SUCCEED_FOR_DESCRIPTOR(LtMatrixLayout)

int cublasCreate_v2(void **handle);
int cublasGetMathMode(void *handle, int *mode);
int cublasGetPointerMode_v2(void *handle, int *mode);
int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c, void *d,
                                   void *preference, int wanted, void *results, int *found);
// clang-format on

/* PyTorch keeps a workspace for each handle, so no two are equal. */
int cublasCreate_v2(void **handle) {
    static _Atomic size_t made;
    int device;
    if (cudaGetDevice(&device) != cudaSuccess)
        return STATUS_NOT_INITIALIZED;
    *handle = (void *)++made;
    return 0;
}

int cublasGetMathMode(void *handle, int *mode) {
    (void)handle;
    *mode = 0;
    return 0;
}

int cublasGetPointerMode_v2(void *handle, int *mode) {
    return cublasGetMathMode(handle, mode);
}

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c,
                                   void *d, void *preference, int wanted, void *results,
                                   int *found) {
    (void)handle, (void)operation, (void)a, (void)b, (void)c, (void)d;
    (void)preference, (void)wanted, (void)results;
    *found = 1;
    return 0;
}
