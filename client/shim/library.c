#include "client/shim/library.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "client/shim/near.h"
#include "common/log.h"
#include "common/macros.h"
#include "common/shim.h"

enum { MODE_UNKNOWN = -1 };

static atomic_int first_mode = SHIM_COUNT;

static int read_mode(void) {
    const char *text = secure_getenv(SHIM_VARIABLE);
    if (!text)
        return first_mode;
    return strcmp(text, "off") == 0     ? SHIM_OFF
           : strcmp(text, "cache") == 0 ? SHIM_CACHE
           : strcmp(text, "swap") == 0  ? SHIM_SWAP
                                        : SHIM_COUNT;
}

__attribute__((constructor)) static void note_first_mode(void) {
    first_mode = read_mode();
}

enum shim_mode shim_mode(void) {
    static atomic_int mode = MODE_UNKNOWN;
    if (mode == MODE_UNKNOWN)
        mode = read_mode();
    return (enum shim_mode)mode;
}

static const struct shim_interface *interface_of(void *library) {
    void *symbol = library ? dlsym(library, "gpucache_shim_interface") : NULL;
    __typeof__(gpucache_shim_interface) *get;
    memcpy((void *)&get, (const void *)&symbol, sizeof get);
    return symbol ? get(SHIM_INTERFACE_VERSION) : NULL;
}

/* The program's own copy if it has one, so that the daemon sees one client. Several threads may
 * load at once: a lock would deadlock with a constructor that allocates. */
const struct shim_interface *library_load(void) {
    static const char *const places[] = {"../" LIBRARY_SONAME};
    static const struct shim_interface *_Atomic loaded;
    static atomic_bool has_failed;
    if (loaded || has_failed || shim_mode() == SHIM_OFF)
        return loaded;
    const struct shim_interface *found =
        interface_of(dlopen(LIBRARY_SONAME, RTLD_NOW | RTLD_NOLOAD));
    if (!found)
        found = interface_of(open_near(places, LENGTH(places), RTLD_NOW));
    const char *why = dlerror();
    const struct shim_interface *none = NULL;
    if (found)
        atomic_compare_exchange_strong(&loaded, &none, found);
    else if (!atomic_exchange(&has_failed, true))
        log_warning("this process's GPU memory is not counted: %s; install gpucache again",
                    why ? why : LIBRARY_SONAME " is missing, or of another release than the shim");
    return loaded;
}
