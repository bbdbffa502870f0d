/* Preloaded into the process under test, it fails allocations as the plan says. It counts only the
 * calls of gpucache's own code and of protobuf-c: the simulator's are not the product's, and libuv
 * aborts by design when it cannot grow its table of descriptors. */
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/macros.h"
#include "tests/cudasim/cudasim.h"
#include "tests/sweep/plan.h"

static struct plan *plan;
static struct { uintptr_t begin, end; } ranges[16];
static size_t range_count;

static int note_ranges(struct dl_phdr_info *info, size_t size, void *context) {
    (void)size, (void)context;
    const char *name = *info->dlpi_name ? info->dlpi_name : program_invocation_short_name;
    const bool is_ours = strcmp(name, "gpucached") == 0 || strstr(name, "/libgpucache.so") ||
                         strstr(name, "/libprotobuf-c.so");
    for (size_t i = 0; is_ours && i < info->dlpi_phnum && range_count < LENGTH(ranges); i++) {
        const ElfW(Phdr) *header = &info->dlpi_phdr[i];
        if (header->p_type != PT_LOAD || !(header->p_flags & PF_X))
            continue;
        ranges[range_count].begin = info->dlpi_addr + header->p_vaddr;
        ranges[range_count].end = ranges[range_count].begin + header->p_memsz;
        range_count++;
    }
    return 0;
}

static void spare_child(void) {
    plan = NULL;
}

__attribute__((constructor)) static void begin(void) {
    dl_iterate_phdr(note_ranges, NULL);
    pthread_atfork(NULL, NULL, spare_child);
    if (!(plan = plan_map()))
        return;
    /* A daemon that replaces itself keeps its environment, and would fail once more each time. */
    if (plan->has_started && !plan->onwards)
        unsetenv("CUDASIM_FAIL");
    plan->has_started = true;
}

__attribute__((destructor)) static void count_cuda_calls(void) {
    const struct cudasim *simulator = cudasim();
    if (plan && simulator)
        plan->cuda_calls = simulator->calls("any") - simulator->calls("cudaGetLastError") -
                           simulator->calls("cudaPeekAtLastError");
}

static bool must_fail(uintptr_t caller) {
    bool is_ours = false;
    for (size_t i = 0; plan && i < range_count; i++)
        is_ours |= ranges[i].begin <= caller && caller < ranges[i].end;
    if (!is_ours)
        return false;
    const uint64_t number = ++plan->allocations, nth = plan->nth;
    if (nth == 0 || number < nth || (number > nth && !plan->onwards))
        return false;
    errno = ENOMEM;
    return true;
}

/* An older dlsym() allocates, and copes if it cannot. */
static void *find_next(const char *name, _Atomic(void *) *found) {
    static __thread bool is_finding __attribute__((tls_model("initial-exec")));
    if (!*found && !is_finding) {
        is_finding = true;
        *found = dlsym(RTLD_NEXT, name);
        is_finding = false;
    }
    return *found;
}

#define INTERPOSE(type, name, parameters, arguments, failure)                                      \
    __attribute__((visibility("default"))) type name parameters {                                  \
        static _Atomic(void *) found;                                                              \
        const union {                                                                              \
            void *address;                                                                         \
            __typeof__(name) *call;                                                                \
        } next = {find_next(#name, &found)};                                                       \
        return !next.call || must_fail((uintptr_t)__builtin_return_address(0))                     \
                   ? (failure)                                                                     \
                   : next.call arguments;                                                          \
    }

/* NOLINTBEGIN(bugprone-macro-parentheses) */
INTERPOSE(void *, malloc, (size_t size), (size), NULL)
INTERPOSE(void *, calloc, (size_t count, size_t size), (count, size), NULL)
INTERPOSE(void *, realloc, (void *old, size_t size), (old, size), NULL)
INTERPOSE(void *, aligned_alloc, (size_t alignment, size_t size), (alignment, size), NULL)
INTERPOSE(char *, strdup, (const char *text), (text), NULL)
INTERPOSE(FILE *, open_memstream, (char **text, size_t *size), (text, size), NULL)
INTERPOSE(void *, mmap64, (void *at, size_t size, int access, int flags, int fd, off64_t offset),
          (at, size, access, flags, fd, offset), MAP_FAILED)
INTERPOSE(int, pthread_create,
          (pthread_t * thread, const pthread_attr_t *how, void *(*run)(void *), void *argument),
          (thread, how, run, argument), EAGAIN)
/* NOLINTEND(bugprone-macro-parentheses) */
