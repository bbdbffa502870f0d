#include "client/preload/libraries.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/log.h"
#include "common/macros.h"

static _Atomic(struct libraries *) loaded;
static pid_t own_pid;

/* ---- Loading ---- */

static bool find(void *handle, const char *name, void *function) {
    void *address = dlsym(handle, name);
    memcpy(function, &address, sizeof address);
    return address;
}
#define FIND(name) is_complete = is_complete && find(handle, #name, &found->name);

/* Beside this library when installed, and a folder up in a build. */
static void *open_library(void) {
    static const char *const near[] = {"", "../"};
    Dl_info self;
    const char *slash = dladdr(near, &self) ? strrchr(self.dli_fname, '/') : NULL;
    for (size_t i = 0; slash && i < LENGTH(near); i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%.*s/%s" LIBRARY_SONAME, (int)(slash - self.dli_fname),
                 self.dli_fname, near[i]);
        if (access(path, F_OK) == 0)
            return dlopen(path, RTLD_NOW);
    }
    return dlopen(LIBRARY_SONAME, RTLD_NOW);
}

static void load_library(struct libraries *found) {
    /* A program that uses gpucache itself has its own defaults. A library that another thread has
     * just loaded here is not the program's. */
    static atomic_bool is_ours;
    void *handle = dlopen(LIBRARY_SONAME, RTLD_NOW | RTLD_NOLOAD);
    if (!handle) {
        is_ours = true;
        handle = open_library();
    }
    /* One that lacks this calls the runtime, and so would come back here without end. */
    bool is_complete = handle && dlsym(handle, "gpucache_expect_ranks");
    LIBRARY_FUNCTIONS(FIND)
    if (!is_complete) {
        log_warning("the preload library leaves all calls to CUDA: %s", dlerror());
        return;
    }
    if (is_ours)
        found->gpucache_set_default_options("daemon=spawn");
    found->has_library = true;
}

/* By its name, as RTLD_NEXT would miss a runtime that came with a plug-in. */
static bool load_runtime(struct libraries *found) {
    void *const handle = dlopen(RUNTIME_SONAME, RTLD_NOW);
    bool is_complete = handle;
    RUNTIME_FUNCTIONS(FIND)
    if (is_complete)
        find(handle, "cudaStreamGetDevice", &found->cudaStreamGetDevice);
    else
        log_error("the preload library needs " RUNTIME_SONAME ": %s", dlerror());
    return is_complete;
}

/* Several threads may load at once, and one's result is kept. A lock would deadlock with a
 * constructor that allocates, which runs under the loader's own lock. */
static struct libraries *load(void) {
    struct libraries *found = calloc(1, sizeof *found), *first = NULL;
    if (!found)
        return NULL;
    load_library(found);
    if (load_runtime(found) && atomic_compare_exchange_strong(&loaded, &first, found))
        return found;
    free(found);
    return first;
}

const struct libraries *libraries_get(void) {
    const struct libraries *libraries = loaded;
    return libraries ? libraries : load();
}

/* ---- Errors ---- */

/* A cudaMalloc() that can only fail, and does so without spoiling a capture. */
static cudaError_t provoke(const struct libraries *real, void **pointer, size_t size) {
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    const cudaError_t status = real->cudaThreadExchangeStreamCaptureMode(&mode);
    if (status != cudaSuccess)
        return status;
    const cudaError_t provoked = real->cudaMalloc(pointer, size);
    real->cudaThreadExchangeStreamCaptureMode(&mode);
    return provoked;
}

cudaError_t fail_as_invalid(const struct libraries *real) {
    return provoke(real, NULL, 1);
}

/* Where CUDA itself is missing or has failed, the provoked call gives that error instead. */
cudaError_t fail_as_library(const struct libraries *real, int code) {
    static atomic_bool has_told[2];
    void *never;
    const cudaError_t status = provoke(real, &never, (size_t)1 << 60);
    /* Some programs probe for memory, so a shortage is explained only once, as is anything else. */
    if (status == cudaErrorMemoryAllocation && !atomic_exchange(&has_told[code == -ENOMEM], true))
        log_warning("%s", real->gpucache_last_error());
    return status;
}

/* ---- A process that was never served ---- */

struct sighting {
    bool has_cuda, has_library;
};

static bool has_name(const char *path, const char *start) {
    const char *slash = strrchr(path, '/');
    return strncmp(slash ? slash + 1 : path, start, strlen(start)) == 0;
}

static int look_at(struct dl_phdr_info *object, size_t size, void *context) {
    (void)size;
    struct sighting *seen = context;
    const char *path = object->dlpi_name;
    seen->has_cuda |= has_name(path, "libcuda.so") ||
                      (has_name(path, "libcudart.so.") && !has_name(path, RUNTIME_SONAME));
    seen->has_library |= has_name(path, LIBRARY_SONAME);
    return 0;
}

__attribute__((constructor)) static void note_pid(void) {
    own_pid = getpid();
}

__attribute__((destructor)) static void tell_if_bypassed(void) {
    if (loaded || getpid() != own_pid)
        return;
    struct sighting seen = {0};
    dl_iterate_phdr(look_at, &seen);
    if (seen.has_cuda && !seen.has_library)
        log_warning("%s loaded CUDA, but allocated nothing through gpucache; --preload serves only "
                    "programs that link " RUNTIME_SONAME " (nvcc -cudart shared)",
                    program_invocation_short_name);
}
