/* bench-shim: times the driver's calls as a runtime makes them, alone or under gpucachectl run.
 *
 * Each line of input has a step, a count and a size. The answer is nanoseconds and operations. */
#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/macros.h"

// clang-format off
#define CALLS(X)                                                                                   \
    X(cuInit, 2000) X(cuStreamQuery, 2000) X(cuLaunchKernel, 4000) X(cuMemAlloc, 3020)             \
    X(cuMemFree, 3020) X(cuMemAllocAsync, 11020) X(cuMemFreeAsync, 11020)
// clang-format on
#define DECLARE(name, version) static PFN_##name##_v##version name##_;
CALLS(DECLARE)

static void check(CUresult result) {
    if (result == CUDA_SUCCESS)
        return;
    printf("error CUDA's %d\n", result);
    exit(EXIT_FAILURE);
}

static void find_calls(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    void *symbol = driver ? dlsym(driver, "cuGetProcAddress_v2") : NULL;
    PFN_cuGetProcAddress_v12000 look_up;
    memcpy((void *)&look_up, (const void *)&symbol, sizeof look_up);
    check(symbol ? CUDA_SUCCESS : CUDA_ERROR_STUB_LIBRARY);
#define FIND(name, version) check(look_up(#name, (void **)&name##_, version, 0, NULL));
    CALLS(FIND)
    check(cuInit_(0));
}

static void query(size_t size) {
    (void)size;
    check(cuStreamQuery_(NULL));
}

static void launch(size_t size) {
    (void)size;
    check(cuLaunchKernel_(NULL, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
}

static void plain(size_t size) {
    CUdeviceptr block;
    check(cuMemAlloc_(&block, size));
    check(cuMemFree_(block));
}

static void ordered(size_t size) {
    CUdeviceptr block;
    check(cuMemAllocAsync_(&block, size, NULL));
    check(cuMemFreeAsync_(block, NULL));
}

static const struct step {
    const char *name;
    void (*run)(size_t size);
} steps[] = {{"query", query}, {"launch", launch}, {"plain", plain}, {"ordered", ordered}};

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    find_calls();
    for (char line[256]; fgets(line, sizeof line, stdin);) {
        char *rest = line;
        const char *name = strsep(&rest, "\t");
        const struct step *step = steps;
        while (step < steps + LENGTH(steps) && strcmp(step->name, name) != 0)
            step++;
        if (!rest || step == steps + LENGTH(steps))
            return EXIT_FAILURE;
        const uint64_t count = strtoull(rest, &rest, 10), size = strtoull(rest, NULL, 10);
        const uint64_t start_ns = clock_ns();
        for (uint64_t i = 0; i < count; i++)
            step->run(size);
        printf("%" PRIu64 " %" PRIu64 "\n", clock_ns() - start_ns, count);
    }
    return EXIT_SUCCESS;
}
