/* Each entry point of the toolkit's headers, and NVIDIA's own libraries, over the shim. It runs
 * under gpucachectl run, with standin/driver.c for a driver. */
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/macros.h"
#include "common/shim.h"
#include "tests/shim/standin/driver.h"
#include "tests/support/runner.h"

typedef CUresult (*any_function)(PARAMETERS);
typedef CUresult (*finder)(const char *name, void **function, int version, cuuint64_t flags,
                           CUdriverProcAddressQueryResult *status);

static void *shim, *driver;
static struct standin *standin;

#define AS_FUNCTION(type, address)                                                                 \
    (((union {                                                                                     \
         void *data;                                                                               \
         type code;                                                                                \
     }){address})                                                                                  \
         .code)

static bool is_shims(const void *address) {
    Dl_info info;
    return dladdr(address, &info) && strstr(info.dli_fname, SHIM_PRELOAD_NAME);
}

static void *look_up(void *library, const char *name, int version, cuuint64_t flags) {
    void *function = &function;
    CHECK_EQ(AS_FUNCTION(finder, dlsym(library, "cuGetProcAddress_v2"))(name, &function, version,
                                                                        flags, NULL),
             CUDA_SUCCESS);
    return function;
}

/* Whether `ours` is the shim's, and brings each argument to `real` and its result back. The words
 * point to zeros, since a hook may follow one. */
static bool leads_to(void *ours, void *real) {
    static word zeros[256];
    struct standin_call sent = {.reals = {0.5, 1.5, 2.5, 3.5}};
    memset(zeros, 0, sizeof zeros);
    for (size_t i = 0; i < WORD_COUNT; i++)
        sent.words[i] = (word)&zeros[i];
    if (!ours || !real || !is_shims(ours))
        return !ours && !real;
    const word *w = sent.words;
    const double *r = sent.reals;
    struct standin_call *seen = &standin->last[((char *)real - *standin->functions) / STUB_BYTES];
    const CUresult expected = AS_FUNCTION(any_function, real)(w[0], w[1], 0, 0, 0, 0, 0, 0, 0, 0, 0,
                                                              0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
    memset(zeros, 0, sizeof zeros);
    const CUresult result = AS_FUNCTION(any_function, ours)(
        w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11], w[12], w[13],
        w[14], w[15], w[16], w[17], r[0], r[1], r[2], r[3]);
    bool is_same = result == expected && memcmp(seen->words, w, sizeof sent.words) == 0;
    for (size_t i = 0; i < REAL_COUNT; i++)
        is_same = is_same && seen->reals[i] == r[i];
    return is_same;
}

static void check_lookup(const char *name, int version, cuuint64_t flags) {
    void *ours = look_up(shim, name, version, flags), *real = look_up(driver, name, version, flags);
    const bool is_right = leads_to(ours, real) && look_up(shim, name, version, flags) == ours;
    if (!is_right)
        fprintf(stderr, "%s at %d with flags %d\n", name, version, (int)flags);
    CU_ASSERT(is_right);
}

static void a_process_that_has_not_used_cuda_has_made_no_call(void) {
    CHECK_EQ(standin->calls, 0);
    CU_ASSERT(!dlopen("libgpucache.so.0", RTLD_LAZY | RTLD_NOLOAD));
}

static void each_symbol_leads_to_the_drivers(void) {
#define AS_SYMBOL(number, symbol) #symbol,
    static const char *const symbols[] = {SHIM_SYMBOLS(AS_SYMBOL)};
    for (size_t i = 0; i < LENGTH(symbols); i++) {
        void *real = dlsym(driver, symbols[i]);
        if (!real || !leads_to(dlsym(shim, symbols[i]), real))
            CHECK_HAS(symbols[i], "a symbol that is forwarded");
    }
    CU_ASSERT(LENGTH(symbols) > 500);
}

/* One version below a form's own gives the form before, or none. */
static void each_name_version_and_flag_leads_to_the_drivers(void) {
#define AS_FORM(name, version, is_per_thread) {#name, version},
    static const struct {
        const char *name;
        int version;
    } forms[] = {SHIM_FORMS(AS_FORM)};
    for (size_t i = 0; i < LENGTH(forms); i++) {
        for (cuuint64_t flags = 0; flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
             flags++) {
            check_lookup(forms[i].name, forms[i].version, flags);
            check_lookup(forms[i].name, forms[i].version - 1, flags);
        }
    }
    CU_ASSERT(LENGTH(forms) > 500);
}

static void a_later_drivers_call_is_passed_on(void) {
    CU_ASSERT(look_up(shim, STANDIN_NEW_NAME, CUDA_VERSION, 0) != NULL);
    check_lookup(STANDIN_NEW_NAME, CUDA_VERSION, 0);
    CU_ASSERT(dlsym(shim, STANDIN_NEW_NAME) && dlsym(RTLD_DEFAULT, STANDIN_NEW_NAME));
    CU_ASSERT(!look_up(shim, "cuNobodyHasThis", CUDA_VERSION, 0));
}

/* ---- NVIDIA's libraries. Each fails in the end, for want of the driver's private tables. ---- */

/* As cufftPlan1d(); the others take only the first. */
typedef int (*user)(void **handle, int length, int type, int batches);
enum { COMPLEX_TO_COMPLEX = 0x29 };

/* What it takes by dlsym() is among the symbols above. */
static void check_use(user use) {
    static struct standin_lookup lookups[STANDIN_LOOKUPS_MAX];
    void *handle = NULL;
    standin->lookup_count = standin->calls = standin->calls_past_shim = 0;
    CU_ASSERT(use(&handle, 64, COMPLEX_TO_COMPLEX, 1) != 0);
    const unsigned count = standin->lookup_count;
    CU_ASSERT(standin->calls > 0 && count < STANDIN_LOOKUPS_MAX);
    CHECK_EQ(standin->calls_past_shim, 0);
    memcpy(lookups, standin->lookups, sizeof lookups);
    for (unsigned i = 0; i < count; i++)
        check_lookup(lookups[i].name, lookups[i].version, lookups[i].flags);
}

static void check_library(const char *file, const char *function) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("TOOLKIT_LIBRARIES"), file);
    void *library = dlopen(path, RTLD_LAZY);
    if (library)
        check_use(AS_FUNCTION(user, dlsym(library, function)));
    else
        test_skip(dlerror());
}

static int use_static_runtime(void **handle, int length, int type, int batches) {
    (void)type, (void)batches;
    return (int)cudaMalloc(handle, (size_t)length);
}

static void the_static_runtime_sees_only_the_shim(void) {
    check_use(use_static_runtime);
}

static void the_shared_runtime_sees_only_the_shim(void) {
    check_library("libcudart.so", "cudaStreamCreate");
}

static void cublas_sees_only_the_shim(void) {
    check_library("libcublas.so", "cublasCreate_v2");
}

static void cufft_sees_only_the_shim(void) {
    check_library("libcufft.so", "cufftPlan1d");
}

static const struct test tests[] = {
    TEST(a_process_that_has_not_used_cuda_has_made_no_call),
    TEST(each_symbol_leads_to_the_drivers),
    TEST(each_name_version_and_flag_leads_to_the_drivers),
    TEST(a_later_drivers_call_is_passed_on),
    TEST(the_static_runtime_sees_only_the_shim),
    TEST(the_shared_runtime_sees_only_the_shim),
    TEST(cublas_sees_only_the_shim),
    TEST(cufft_sees_only_the_shim),
};

int main(int argc, char **argv) {
    shim = dlopen("libcuda.so.1", RTLD_NOW);
    driver = dlopen(SHIM_DRIVER_ALIAS, RTLD_NOW | RTLD_NOLOAD);
    standin = driver ? dlsym(driver, "standin") : NULL;
    if (!standin) {
        fprintf(stderr, "run this as meson test does: under the shim, and over the stand-in\n");
        return EXIT_FAILURE;
    }
    return tests_run("forwarding", tests, LENGTH(tests), argc, argv);
}
