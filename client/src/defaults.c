/* The options that a pool starts from. */
#include <stdlib.h>

#include "client/src/process.h"
#include "client/src/source/state.h"
#include "client/src/thread.h"

/* Under the source's lock, which a fork leaves in order. */
static struct options programs_defaults;
static bool has_programs_defaults;

int gpucache_set_default_options(const char *list) {
    API_CALL(call);
    struct options options;
    options_init(&options);
    int r = process_init(&call.error);
    if (r < 0 || (r = options_parse(&options, SCOPE_POOL, list ? list : "", &call.error)) < 0)
        return api_result(&call, r);
    source_lock();
    programs_defaults = options;
    has_programs_defaults = true;
    source_unlock();
    return 0;
}

int pool_default_options(struct options *options, struct error *error) {
    const int r = process_init(error);
    if (r < 0)
        return r;
    options_init(options);
    source_lock();
    if (has_programs_defaults)
        *options = programs_defaults;
    source_unlock();
    const char *from_environment = secure_getenv("GPUCACHE_OPTIONS");
    if (from_environment && options_parse(options, SCOPE_POOL, from_environment, error) < 0)
        return error_prefix(error, -EINVAL, "GPUCACHE_OPTIONS: ");
    return 0;
}
