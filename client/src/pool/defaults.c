#include "client/src/pool/defaults.h"

#include <errno.h>
#include <stdlib.h>

#include "client/src/base/state.h"

/* Under the lock, which a fork leaves in order. */
static struct options programs_defaults;
static bool has_programs_defaults;

void pool_set_default_options(const struct options *options) {
    state_lock();
    programs_defaults = *options;
    has_programs_defaults = true;
    state_unlock();
}

int pool_default_options(struct options *options, struct error *error) {
    options_init(options);
    state_lock();
    if (has_programs_defaults)
        *options = programs_defaults;
    state_unlock();
    const char *from_environment = secure_getenv("GPUCACHE_OPTIONS");
    if (from_environment && options_parse(options, SCOPE_POOL, from_environment, error) < 0)
        return error_prefix(error, -EINVAL, "GPUCACHE_OPTIONS: ");
    return 0;
}
