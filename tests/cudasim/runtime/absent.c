/* Calls that PyTorch links against, for features that are not modelled. */
#include "runtime.h"

/* The label spares repeating each prototype, some of which differ between toolkits. */
#define REFUSE(name)                                                                               \
    cudaError_t refuse_##name(void) __asm__("cuda" #name);                                         \
    cudaError_t refuse_##name(void) {                                                              \
        COMPOSE(name, NEEDS_DRIVER, cudaErrorNotSupported);                                        \
    }

ABSENT_FUNCTIONS(REFUSE)

/* Their header is not in every toolkit. With no profiler attached they do nothing on a GPU too. */
cudaError_t cudaProfilerStart(void);
cudaError_t cudaProfilerStop(void);

cudaError_t cudaProfilerStart(void) {
    COMPOSE(ProfilerStart, NEEDS_CONTEXT, cudaSuccess);
}

cudaError_t cudaProfilerStop(void) {
    COMPOSE(ProfilerStop, NEEDS_CONTEXT, cudaSuccess);
}
