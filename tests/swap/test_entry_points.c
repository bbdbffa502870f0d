/* Calls every entry point of the toolkit on a process that sleeps. It runs under gpucachectl run
 * --swap with a sleep after each call, on the stand-in driver with the simulator behind it. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "client/shim/entry.h"
#include "common/bytes.h"
#include "common/macros.h"
#include "common/shim.h"
#include "tests/cudasim/cudasim.h"
#include "tests/shim/standin/driver.h"
#include "tests/support/runner.h"

#define AS_SYMBOL(number, symbol) #symbol,
static const char *const symbols[] = {SHIM_SYMBOLS(AS_SYMBOL)};

#define AS_NAME(name, class) {#name, class},
static const struct name {
    const char *text;
    enum call_class class;
} names[] = {SHIM_NAMES(AS_NAME)};

static void *shim;
static struct standin *standin;
static const struct cudasim *simulator;
static uint64_t bytes_during_call;
static word block;

static void on_call(void) {
    bytes_during_call = simulator->bytes_in_use(0);
}

static CUresult call(void *address, word first, word second, word third, word fourth) {
    driver_function function;
    REQUIRE(address);
    memcpy((void *)&function, (const void *)&address, sizeof function);
    return function(first, second, third, fourth, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
                    0);
}

/* What is looked up reaches the simulator, and what is linked only the stand-in. */
static void simulate(const char *name, word first, word second, word third) {
    void *function = NULL;
    call(dlsym(shim, "cuGetProcAddress_v2"), (word)name, (word)&function, 12000, 0);
    REQUIRE(call(function, first, second, third, 0) == CUDA_SUCCESS);
}

static void fall_asleep(void) {
    const union {
        void *data;
        void *(*function)(void);
    } real = {dlsym(shim = dlopen("libcuda.so.1", RTLD_NOW), SHIM_DRIVER_SYMBOL)};
    REQUIRE(real.data && (standin = dlsym(real.function(), "standin")));
    word context;
    simulate("cuInit", 0, 0, 0);
    simulate("cuDevicePrimaryCtxRetain", (word)&context, 0, 0);
    simulate("cuCtxSetCurrent", context, 0, 0);
    simulate("cuMemAlloc", (word)&block, 1, 0);
    simulate("cuMemsetD8", block, 77, 1);
    REQUIRE((simulator = dlsym(standin->behind, "cudasim_extras")));
    standin->on_call = on_call;
}

static bool may_pass(const char *symbol) {
    for (size_t i = 0; i < LENGTH(names); i++)
        if (strlen(names[i].text) == strcspn(symbol, "_") &&
            strncmp(names[i].text, symbol, strlen(names[i].text)) == 0)
            return names[i].class == CLASS_HARMLESS || names[i].class == CLASS_ENDING;
    return false;
}

static void each_wakes_the_process_or_is_listed_as_harmless(void) {
    static const CUipcMemHandle no_handle; /* which some architectures pass by its address */
    int version;
    fall_asleep();
    for (size_t i = 0; i < LENGTH(symbols); i++) {
        if (strncmp(symbols[i], "cuGetProcAddress", strlen("cuGetProcAddress")) == 0)
            continue;
        REQUIRE(simulator->bytes_in_use(0) == 0);
        bytes_during_call = UINT64_MAX;
        call(dlsym(shim, symbols[i]), strstr(symbols[i], "DriverGetVersion") ? (word)&version : 0,
             strstr(symbols[i], "IpcOpen") ? (word)&no_handle : 0, 0, 0);
        if (bytes_during_call != (may_pass(symbols[i]) ? 0 : SEGMENT_UNIT))
            fprintf(stderr, "%s found %lld bytes awake\n", symbols[i],
                    (long long)bytes_during_call);
        CHECK_EQ(bytes_during_call, may_pass(symbols[i]) ? 0 : SEGMENT_UNIT);
    }
    unsigned char byte = 0;
    simulate("cuMemcpyDtoH", (word)&byte, block, 1);
    CHECK_EQ(byte, 77);
    CHECK_EQ(simulator->violations(), 0);
}

static void nothing_that_starts_work_is_listed(void) {
    static const char *const verbs[] = {"Launch", "Memcpy", "Memset", "Record", "Wait",
                                        "Write",  "Async",  "Upload", "Load",   "Pointer"};
    for (size_t i = 0; i < LENGTH(names); i++)
        for (size_t k = 0; k < LENGTH(verbs); k++)
            CU_ASSERT(!may_pass(names[i].text) || !strstr(names[i].text, verbs[k]) ||
                      strstr(names[i].text, "GetLoadingMode"));
}

static void graphics_keep_it_awake(void) {
    if (!standin)
        fall_asleep();
    standin->succeeds = true;
    call(dlsym(shim, "cuGraphicsMapResources"), 0, 0, 0, 0);
    simulate("cuMemsetD8", block, 78, 1);
    CHECK_EQ(simulator->bytes_in_use(0), SEGMENT_UNIT);
}

static const struct test tests[] = {
    TEST(each_wakes_the_process_or_is_listed_as_harmless),
    TEST(nothing_that_starts_work_is_listed),
    TEST(graphics_keep_it_awake),
};

TESTS_MAIN("entry-points", tests)
