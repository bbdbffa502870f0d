#include "client/shim/start.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "client/shim/callback.h"
#include "client/shim/real.h"
#include "client/shim/swap/pause.h"
#include "client/shim/tend.h"
#include "common/coverage.h"
#include "common/log.h"
#include "common/text.h"

struct own_calls cuda;
const struct shim_interface *library;

static _Atomic enum { UNTRIED, COUNTING, FORWARDING } phase;
static atomic_bool has_seen_device;

void *real_look_up(const char *name, int version, cuuint64_t flags) {
    void *symbol = dlsym(gpucache_real_library(), "cuGetProcAddress_v2"), *address = NULL;
    PFN_cuGetProcAddress_v12000 look_up;
    memcpy((void *)&look_up, (const void *)&symbol, sizeof look_up);
    return symbol && look_up(name, &address, version, flags, NULL) == CUDA_SUCCESS ? address : NULL;
}

static bool find(const char *name, int version, void *member) {
    void *address = real_look_up(name, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM);
    memcpy(member, (const void *)&address, sizeof address);
    if (!address)
        log_warning("this process's GPU memory is not counted: the driver lacks %s; upgrade it to "
                    "one for CUDA 12 or later",
                    name);
    return address;
}

static bool find_own_calls(struct own_calls *found) {
    bool is_complete = true;
#define FIND(member, name, version)                                                                \
    is_complete = is_complete && find(#name, version, (void *)&found->member);
    OWN_CALLS(FIND)
    return is_complete;
}

/* CUDA does not work in the child of a process that has started it, and the locks may be held. */
static void stop_in_child(void) {
    if (has_seen_device)
        phase = FORWARDING;
}

static void start(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct own_calls found;
    const struct shim_interface *loaded = library_load();
    const bool can_count = loaded && find_own_calls(&found);
    pthread_mutex_lock(&lock);
    if (phase == UNTRIED && can_count) {
        cuda = found;
        library = loaded;
        library->start(&(struct shim_setup){.may_start_daemon = shim_mode() >= SHIM_CACHE,
                                            .tend = tend,
                                            .enter_callback = callback_enter,
                                            .leave_callback = callback_leave});
        pthread_atfork(NULL, NULL, stop_in_child);
        if (shim_mode() == SHIM_SWAP)
            pause_start();
    }
    if (phase == UNTRIED)
        phase = can_count ? COUNTING : FORWARDING;
    pthread_mutex_unlock(&lock);
}

bool shim_start(void) {
    if (phase == UNTRIED)
        start();
    return phase == COUNTING;
}

bool device_exists(int device) {
    int count = 0;
    if (device < 0 || device >= DEVICES_MAX || cuda.device_count(&count) != CUDA_SUCCESS)
        return false;
    has_seen_device = true;
    return device < count;
}

/* For a process that is over before gpucachectl looks at it. */
__attribute__((destructor)) static void tell_if_bypassed(void) {
    const char *why = phase == UNTRIED && shim_mode() != SHIM_OFF ? coverage_gap(0, false) : NULL;
    if (why)
        log_warning("the GPU memory of %s was not counted: %s",
                    CLEAN(program_invocation_short_name), why);
}
