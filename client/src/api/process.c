/* The public calls on the library as a whole. */
#include "client/src/runtime/process.h"
#include "client/src/api/call.h"
#include "client/src/backing/mapping.h"
#include "client/src/base/deadline.h"
#include "client/src/pool/defaults.h"
#include "client/src/source/reach.h"

const char *gpucache_version(void) {
    return GPUCACHE_BUILD_VERSION;
}

int gpucache_set_default_options(const char *list) {
    API_CALL(call);
    struct options options;
    options_init(&options);
    const int r = options_parse(&options, SCOPE_POOL, list ? list : "", &call.error);
    if (r == 0)
        pool_set_default_options(&options);
    return api_result(&call, r);
}

int gpucache_set_interrupt(int (*should_stop)(void *context), void *context) {
    API_CALL(call);
    deadline_set_interrupt(should_stop, context);
    return 0;
}

int gpucache_has_address(const void *address) {
    process_init();
    return mappings_have(address);
}

void gpucache_expect_ranks(void) {
    reach_expect_ranks();
}
