#include "tests/shim/standin/driver.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/macros.h"
#include "common/shim.h"

#define AS_SYMBOL(number, symbol) #symbol,
static const char *const symbols[] = {SHIM_SYMBOLS(AS_SYMBOL)};

/* The function of each follows those of the symbols. */
#define AS_FORM(name, version, is_per_thread) {#name, version, is_per_thread},
static const struct form {
    const char *name;
    int version;
    bool is_per_thread;
} forms[] = {SHIM_FORMS(AS_FORM){STANDIN_NEW_NAME, 2000, false}};

struct standin standin = {.functions = shim_stubs};

CUresult cuNotYetInvented(void);
CUresult cuNotYetInvented(void) {
    return STANDIN_RESULT;
}

static bool is_better(const struct form *form, const struct form *best) {
    return !best || (form->is_per_thread != best->is_per_thread ? form->is_per_thread
                                                                : form->version > best->version);
}

static CUresult look_up(const char *name, void **function, int version, cuuint64_t flags) {
    if (standin.lookup_count < STANDIN_LOOKUPS_MAX) {
        struct standin_lookup *noted = &standin.lookups[standin.lookup_count++];
        *noted = (struct standin_lookup){.version = version, .flags = flags};
        snprintf(noted->name, sizeof noted->name, "%s", name);
    }
    const struct form *best = NULL;
    for (const struct form *form = forms; form < forms + LENGTH(forms); form++)
        if (form->version <= version && strcmp(form->name, name) == 0 &&
            (!form->is_per_thread || flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) &&
            is_better(form, best))
            best = form;
    *function = best ? shim_stubs[LENGTH(symbols) + (size_t)(best - forms)] : NULL;
    return CUDA_SUCCESS;
}

static CUresult look_behind(const char *name, void **function, int version, cuuint64_t flags) {
    standin.behind = dlopen(getenv("STANDIN_BEHIND"), RTLD_NOW);
    const union {
        void *data;
        __typeof__(cuGetProcAddress) *function;
    } found = {dlsym(standin.behind, "cuGetProcAddress_v2")};
    return found.function(name, function, version, flags, NULL);
}

static bool is_in_shim(const void *address) {
    Dl_info info;
    return dladdr(address, &info) && strstr(info.dli_fname, SHIM_PRELOAD_NAME);
}

CUresult shim_forward(PARAMETERS, double number_bits) {
    uint64_t number;
    memcpy(&number, &number_bits, sizeof number);
    standin.last[number] = (struct standin_call){{WORDS}, {REALS}};
    standin.calls++;
    standin.calls_past_shim += !is_in_shim(__builtin_return_address(0));
    const char *name =
        number < LENGTH(symbols) ? symbols[number] : forms[number - LENGTH(symbols)].name;
    if (strncmp(name, "cuGetProcAddress", strlen("cuGetProcAddress")) == 0)
        return (getenv("STANDIN_BEHIND") ? look_behind : look_up)((const char *)w0, (void **)w1,
                                                                  (int)w2, w3);
    if (standin.on_call)
        standin.on_call();
    if (strcmp(name, "cuDriverGetVersion") == 0) {
        *(int *)w0 = CUDA_VERSION;
        return CUDA_SUCCESS;
    }
    return strcmp(name, "cuInit") == 0 || standin.succeeds ? CUDA_SUCCESS : STANDIN_RESULT;
}
