/* libgpucache-preload.so, for whoever sets LD_PRELOAD by hand: it loads the shim, which then
 * caches.
 *
 * The shim itself must stay out of the loader's folders. There ldconfig would go by its SONAME, and
 * make it the driver of every program on the node. */
#include <dlfcn.h>
#include <stdlib.h>

#include "client/shim/near.h"
#include "common/log.h"
#include "common/shim.h"

__attribute__((constructor)) static void load_shim(void) {
    static const char *const places[] = {"gpucache/" SHIM_FILE, SHIM_FILE};
    setenv(SHIM_VARIABLE, "cache", 0);
    if (!open_near(places, LENGTH(places), RTLD_NOW | RTLD_GLOBAL))
        log_warning(SHIM_FILE " does not load, so nothing is counted; install gpucache again");
}
