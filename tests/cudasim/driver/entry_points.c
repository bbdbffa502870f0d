/* cuGetProcAddress: the newest form of a call that is not above the version asked for. */
#include "api.h"
#include "settings.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#define AS_ENTRY(name, version, suffix, counter) {#name, suffix, version},
static const struct entry {
    const char *name, *suffix;
    int version;
} entries[] = {DRIVER_CALLS(AS_ENTRY)};

/* In this library, whatever else has been given its name. */
static void *find_symbol(const struct entry *entry, const char *ending) {
    static _Atomic(void *) library; /* under TSan a dlopen() takes dozens of system calls */
    char symbol[96];
    Dl_info self;
    snprintf(symbol, sizeof symbol, "%s%s%s", entry->name, entry->suffix, ending);
    if (!library && dladdr(entries, &self))
        library = dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    if (!library)
        fatal("the driver cannot find its own library");
    return dlsym(library, symbol);
}

static bool is_offered(const char *name) {
    pthread_mutex_lock(&sim_lock);
    sim_start();
    const bool is_missing = !settings.has_context_events && strcmp(name, "cuCtxRecordEvent") == 0;
    pthread_mutex_unlock(&sim_lock);
    return !is_missing;
}

/* A missing call is no error. It needs no cuInit, and is not counted. */
static CUresult find(const char *name, void **function, int version, cuuint64_t flags,
                     CUdriverProcAddressQueryResult *status) {
    if (!name || !function || version > CUDA_VERSION ||
        flags > CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
        return CUDA_ERROR_INVALID_VALUE;
    const struct entry *best = NULL;
    bool is_known = false;
    for (const struct entry *e = entries; e < entries + sizeof entries / sizeof *entries; e++) {
        if (strcmp(e->name, name) != 0 || !is_offered(name))
            continue;
        is_known = true;
        if (e->version <= version && (!best || e->version > best->version))
            best = e;
    }
    *function = NULL;
    if (best && flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM &&
        !(*function = find_symbol(best, "_ptsz")))
        *function = find_symbol(best, "_ptds");
    if (best && !*function && !(*function = find_symbol(best, "")))
        fatal("%s%s is listed, but not defined", name, best->suffix);
    if (status)
        *status = best       ? CU_GET_PROC_ADDRESS_SUCCESS
                  : is_known ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                             : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

FORM(cuGetProcAddress_v2, (const char *name, void **function, int version, cuuint64_t flags,
                           CUdriverProcAddressQueryResult *status)) {
    return find(name, function, version, flags, status);
}

FORM(cuGetProcAddress, (const char *name, void **function, int version, cuuint64_t flags)) {
    const CUresult result = find(name, function, version, flags, NULL);
    return result || *function ? result : CUDA_ERROR_NOT_FOUND;
}
