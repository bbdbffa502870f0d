#include "client/src/source/reach.h"

#include <fnmatch.h>
#include <link.h>
#include <string.h>

#include "client/src/backing/ipc.h"
#include "client/src/base/generation.h"
#include "client/src/base/name.h"
#include "client/src/base/state.h"
#include "client/src/stream/registry.h"

/* Naming them here makes a program that has them linked in statically export them. */
extern int MPI_Init(int *, char ***) __attribute__((weak, visibility("default")));
extern int ucp_init_version(void) __attribute__((weak, visibility("default")));

static atomic_bool is_wide, expects_ranks;

/* Under the lock. */
static struct {
    unsigned long long loads; /* of libraries, when they were last searched */
    bool has_mpi;
} libraries;

/* NCCL is not among them: every PyTorch loads it, and it does without an export that fails. */
static bool is_mpi(const char *path) {
    static const char *const patterns[] = {"libmpi[._-]*", "libmpich*", "libuc[pt][.-]*"};
    for (size_t i = 0; i < LENGTH(patterns); i++)
        if (fnmatch(patterns[i], basename(path), 0) == 0)
            return true;
    return false;
}

static int look_at(struct dl_phdr_info *library, size_t size, void *loads) {
    (void)size;
    *(unsigned long long *)loads = library->dlpi_adds;
    libraries.has_mpi |= is_mpi(library->dlpi_name);
    return libraries.has_mpi || library->dlpi_adds == libraries.loads;
}

bool reach_has_mpi(void) {
    unsigned long long loads = 0;
    state_lock(); /* a fork would leave the loader's own lock taken in the child */
    dl_iterate_phdr(look_at, &loads);
    libraries.loads = loads;
    const bool has_mpi = libraries.has_mpi;
    state_unlock();
    return has_mpi || MPI_Init || ucp_init_version;
}

static bool are_several(uint64_t devices) {
    return devices & (devices - 1);
}

static void reach_widen(void) {
    if (!atomic_exchange(&is_wide, true))
        tcache_invalidate();
}

void reach_expect_ranks(void) {
    expects_ranks = true;
    reach_widen();
}

bool reach_has_ranks(void) {
    return expects_ranks || process_has_ranks() || reach_has_mpi();
}

bool reach_is_wide(void) {
    return is_wide;
}

void reach_update(void) {
    const uint64_t devices = streams_find_devices();
    if (!is_wide && (are_several(devices) || reach_has_ranks()))
        reach_widen();
    if (are_several(devices))
        mappings_open_on_peers(devices);
}

void reach_watch(void) {
    const uint64_t devices = is_wide ? 0 : streams_find_devices();
    if (devices && (are_several(devices) || reach_has_mpi()))
        reach_widen();
}
